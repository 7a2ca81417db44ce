import pickle

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image
from sklearn.pipeline import make_pipeline
from toys import sentences, tiny_bert, word_tokenizer
from transformers import (
    AutoConfig,
    AutoModelForImageClassification,
    AutoModelForSequenceClassification,
)

from neurologic import DNFRuleLearner, PredicateExtractor, list_layers

pytestmark = pytest.mark.filterwarnings("ignore:.*sorted order")
TEXTS = [*sentences(15), ""]
Y = np.arange(16) % 2
PIXELS = torch.randn(16, 3, 16, 16, generator=torch.Generator().manual_seed(0))
POOLINGS = [None, "first", "last", "mean"]
SIZES = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
DENSE = SIZES | {"intermediate_size": 16}
SEQ2SEQ = {"d_model": 16, "eos_token_id": 3, "pad_token_id": 0, "decoder_start_token_id": 2}
# model type: (configuration, the module whose input is what the head reads, the norm before it)
TEXT_MODELS = {
    "bert": (DENSE, "bert.pooler.dense", None),
    "distilbert": (SIZES | {"hidden_dim": 16}, "pre_classifier", None),
    "roberta": (DENSE | {"pad_token_id": 0}, "classifier.dense", None),
    "albert": (DENSE | {"embedding_size": 8}, "albert.pooler", None),
    "modernbert": (
        DENSE | dict.fromkeys(["pad_token_id", "cls_token_id", "sep_token_id"], 0),
        "head",
        "model.final_norm",
    ),
    "xlnet": (
        {"d_model": 16, "n_layer": 3, "n_head": 2, "d_inner": 16},
        "sequence_summary.summary",
        None,
    ),
    "gpt2": (SIZES, "score", "transformer.ln_f"),
    "llama": (DENSE, "score", "model.norm"),
    "bart": (
        SEQ2SEQ
        | {"encoder_layers": 1, "decoder_layers": 3, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8},
        "classification_head.dense",
        None,
    ),
    "t5": (
        SEQ2SEQ | {"num_layers": 3, "d_ff": 8, "d_kv": 4},
        "classification_head.dense",
        "transformer.decoder.final_layer_norm",
    ),
}


@pytest.fixture(scope="module")
def tokenizer():
    return word_tokenizer()


@pytest.mark.parametrize("kind", TEXT_MODELS)
def test_pools_where_the_head_reads(kind, tokenizer):
    settings, head, norm = TEXT_MODELS[kind]
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, vocab_size=len(tokenizer), **settings)
    model = AutoModelForSequenceClassification.from_config(config).eval()
    before = config.to_json_string()
    extractor = PredicateExtractor(model, tokenizer=tokenizer)
    predictions = extractor.fit_transform(TEXTS, Y).provenance.predictions
    found = torch.tensor(extractor.activations(TEXTS))
    assert len(list_layers(model)) == 3
    assert model.config.to_json_string() == before

    heard, expected = [], []
    model.get_submodule(head).register_forward_pre_hook(lambda _, args: heard.append(args[0]))
    with torch.no_grad():
        for text in TEXTS:  # one at a time, so that padding plays no part
            inputs = tokenizer(text, return_tensors="pt", return_token_type_ids=kind == "gpt2")
            expected.append(int(model(**inputs).logits.argmax()))
        found = model.get_submodule(norm)(found) if norm else found
    heads = torch.stack([one.reshape(-1, 16)[-1] for one in heard])
    torch.testing.assert_close(found, heads, atol=1e-4, rtol=1e-4)
    assert predictions.tolist() == expected


def small(kind, auto=AutoModelForSequenceClassification, **settings):
    if kind not in transformers.CONFIG_MAPPING:
        pytest.skip(f"this release of transformers has no {kind}")
    torch.manual_seed(0)
    return auto.from_config(AutoConfig.for_model(kind, **settings)).eval()


def read(model, rows, **options):
    return PredicateExtractor(model, **options).fit(rows, Y).activations(rows)


XLNET, MODERN = TEXT_MODELS["xlnet"][0], TEXT_MODELS["modernbert"][0]
GROUPED = DENSE | {"num_key_value_heads": 2, "pad_token_id": 0}


@pytest.mark.parametrize(
    ("kind", "settings", "pooling"),
    [
        ("xlnet", XLNET | {"summary_type": "first"}, "first"),
        ("xlnet", XLNET | {"summary_type": "mean"}, "mean"),
        ("xlm", SIZES | {"summary_type": "last"}, "last"),
        ("modernbert", MODERN | {"classifier_pooling": "mean"}, "mean"),
        ("eurobert", GROUPED, "mean"),
        ("eurobert", GROUPED | {"classifier_pooling": "bos"}, "first"),
        ("squeezebert", DENSE | {"embedding_size": 16}, "first"),
    ],
)
def test_pooling_follows_the_head_and_not_the_family(kind, settings, pooling, tokenizer):
    model = small(kind, vocab_size=len(tokenizer), **settings)
    model = model.bfloat16() if kind in ("eurobert", "modernbert") else model
    found = {how: read(model, TEXTS, tokenizer=tokenizer, pooling=how) for how in POOLINGS}
    assert [how for how in POOLINGS[1:] if np.array_equal(found[how], found[None])] == [pooling]


def test_a_head_that_takes_the_maximum(tokenizer):
    model = tiny_bert(tokenizer, TEXTS)
    model.bert.pooler.register_forward_pre_hook(lambda _, args: args[0].amax(1, keepdim=True))
    expected = read(model, TEXTS, tokenizer=tokenizer, pooling="max")
    np.testing.assert_array_equal(read(model, TEXTS, tokenizer=tokenizer), expected)


@pytest.mark.parametrize("pooling", [None, "last"])
def test_a_soft_prompt_moves_the_last_token(tokenizer, pooling):
    def prompted(_, args, kwargs):
        embedded = model.transformer.wte(kwargs["input_ids"])
        prompt = torch.ones(len(embedded), 4, 16)
        return args, {"inputs_embeds": torch.cat([prompt, embedded], 1)}

    model, seen = small("gpt2", vocab_size=len(tokenizer), pad_token_id=0, **SIZES), []
    model.register_forward_pre_hook(prompted, with_kwargs=True)
    found = read(model, TEXTS, tokenizer=tokenizer, pooling=pooling)
    model.transformer.ln_f.register_forward_pre_hook(lambda _, args: seen.append(args[0]))
    model(input_ids=torch.tensor([tokenizer(TEXTS[0]).input_ids]))
    torch.testing.assert_close(torch.tensor(found[0]), seen[0][0, -1])


def test_a_head_that_reads_elsewhere_is_refused(tokenizer):
    model = tiny_bert(tokenizer, TEXTS)
    model.bert.pooler.register_forward_pre_hook(lambda _, args: args[0][:, 1:])
    with pytest.raises(ValueError, match="Pass pooling="):
        PredicateExtractor(model, tokenizer=tokenizer).fit(TEXTS, Y)


@pytest.mark.parametrize(
    ("kind", "settings", "pooling"),
    [("dinov2", {}, "first"), ("beit", {}, "mean"), ("beit", {"use_mean_pooling": False}, "first")],
)
def test_pooling_of_patches(kind, settings, pooling):
    sizes = DENSE | {"image_size": 16, "patch_size": 4}
    model, pixels = small(kind, AutoModelForImageClassification, **sizes, **settings), PIXELS
    np.testing.assert_array_equal(read(model, pixels), read(model, pixels, pooling=pooling))


@pytest.mark.parametrize(
    ("kind", "count", "last"),
    [
        ("mobilenet_v2", 16, "mobilenet_v2.layer.15"),
        ("efficientnet", 55, "efficientnet.encoder.blocks.54"),
        ("poolformer", 4, "poolformer.encoder.block.3.1"),
        ("pvt", 4, "pvt.encoder.block.3.1"),
        ("swiftformer", 7, "swiftformer.encoder.network.6"),
    ],
)
def test_blocks_of_other_families(kind, count, last):
    with torch.device("meta"):
        names = list_layers(small(kind, AutoModelForImageClassification))["name"]
    assert (len(names), names.iloc[-1]) == (count, last)


def test_a_block_whose_parts_are_listed_apart(tokenizer):
    model = small("xlm", vocab_size=len(tokenizer), pad_index=0, **SIZES)
    states = model(torch.tensor([tokenizer(TEXTS[0]).input_ids]), output_hidden_states=True)
    found = read(model, TEXTS, tokenizer=tokenizer, layer=2)
    torch.testing.assert_close(torch.tensor(found[0]), states.hidden_states[2][0, 0])


def test_channels_last_inside_a_convolutional_model():
    sizes = {"num_stages": 2, "depths": [1, 1], "hidden_sizes": [2, 4], "patch_size": 2}
    model, seen = small("convnext", AutoModelForImageClassification, **sizes), []
    name = [name for name, _ in model.named_modules() if name.endswith("pwconv2")][-1]
    found = read(model, PIXELS, layer=name)
    model.get_submodule(name).register_forward_hook(lambda *passed: seen.append(passed[-1]))
    model(PIXELS)
    assert seen[0].shape == (16, 4, 4, 4)
    torch.testing.assert_close(torch.tensor(found), seen[0].mean((1, 2)))


def test_a_model_of_text_and_images_reads_its_text_blocks(tokenizer):
    text = GROUPED | {"vocab_size": len(tokenizer), "head_dim": 8, "pad_token_id": None}
    vision = DENSE | {"intermediate_size": 512, "image_size": 16, "patch_size": 8}
    model = small("gemma3", text_config=text, vision_config=vision, mm_tokens_per_image=4)
    before = model.config.to_json_string()
    assert list_layers(model)["name"].iloc[-1] == "model.language_model.layers.2"
    found = read(model, TEXTS, tokenizer=tokenizer)
    np.testing.assert_array_equal(found, read(model, TEXTS, tokenizer=tokenizer, pooling="last"))
    assert model.config.to_json_string() == before


def test_a_compiled_model_keeps_its_names_and_labels(tokenizer):
    model = tiny_bert(tokenizer, TEXTS)
    extractor = PredicateExtractor(torch.compile(model, backend="eager"), tokenizer=tokenizer)
    expected = PredicateExtractor(model, tokenizer=tokenizer).fit(TEXTS).predicates_
    for layer in (-1, "bert.encoder.layer.1", "_orig_mod.bert.encoder.layer.1"):
        assert extractor.set_params(layer=layer).fit(TEXTS).predicates_.equals(expected)


def test_albert_gives_each_run_of_its_block(tokenizer):
    config = AutoConfig.for_model("albert", vocab_size=len(tokenizer), **TEXT_MODELS["albert"][0])
    model = AutoModelForSequenceClassification.from_config(config).eval()
    found = (
        PredicateExtractor(model, tokenizer=tokenizer, layer=2).fit(TEXTS, Y).activations(TEXTS[:1])
    )
    states = model(**tokenizer(TEXTS[:1], return_tensors="pt"), output_hidden_states=True)
    torch.testing.assert_close(torch.tensor(found), states.hidden_states[2][:, 0])


def test_model_and_tokenizer_are_left_as_found():
    tokenizer = word_tokenizer(max_length=6)
    model = tiny_bert(tokenizer, TEXTS).train()
    state = tokenizer.backend_tokenizer.to_str()
    with pytest.warns(UserWarning, match="exceed the model's 6 tokens") as caught:
        PredicateExtractor(model, tokenizer=tokenizer).fit(TEXTS, Y)
    assert len(caught) == 1
    assert tokenizer.backend_tokenizer.to_str() == state
    assert pickle.loads(pickle.dumps(model)).training


def test_an_unset_length_limit_falls_back_on_the_models_positions():
    tokenizer = word_tokenizer(max_length=int(1e30))
    settings = DENSE | {"max_position_embeddings": 10, "pad_token_id": 1}
    config = AutoConfig.for_model("roberta", vocab_size=len(tokenizer), **settings)
    model = AutoModelForSequenceClassification.from_config(config)
    with pytest.warns(UserWarning, match="the model's 8 tokens"):
        PredicateExtractor(model, tokenizer=tokenizer).fit(TEXTS, Y)


def test_loads_a_folder_and_keeps_a_series_index(tokenizer, tmp_path):
    tiny_bert(tokenizer, TEXTS).save_pretrained(tmp_path)
    texts = pd.Series(TEXTS, index=[7] * len(TEXTS))
    with pytest.raises(ValueError, match="as tokenizer="):
        PredicateExtractor(tmp_path).fit(texts)
    tokenizer.save_pretrained(tmp_path)
    extractor = PredicateExtractor(tmp_path)
    assert extractor.fit_transform(texts).index.equals(texts.index)
    assert set(extractor.predicates_["class"]) == {"down", "up"}
    with pytest.raises(ValueError, match="Row 1 is None, not a text"):
        extractor.transform(["fine", None])
    with pytest.raises(TypeError, match="Wrap it in a list"):
        extractor.transform("fine")


def test_a_checkpoint_with_no_head_needs_labels(tokenizer, tmp_path):
    tiny_bert(tokenizer, TEXTS).bert.save_pretrained(tmp_path)
    extractor = PredicateExtractor(tmp_path, tokenizer=tokenizer)
    with pytest.raises(ValueError, match="no predictions to explain"):
        extractor.fit(TEXTS)
    assert extractor.fit_transform(TEXTS, Y).shape == (16, 30)


@pytest.mark.parametrize("kind", ["vit", "resnet"])
def test_image_models(kind, tmp_path):
    settings = {
        "vit": DENSE | {"image_size": 16, "patch_size": 8},
        "resnet": {"embedding_size": 4, "hidden_sizes": [4, 8], "depths": [1, 1]},
    }
    model = AutoModelForImageClassification.from_config(
        AutoConfig.for_model(kind, **settings[kind])
    )
    model.eval().save_pretrained(tmp_path)
    # Later releases of transformers keep the plain name for the one that needs torchvision.
    kind_of = getattr(transformers, "ViTImageProcessorPil", None) or transformers.ViTImageProcessor
    processor = kind_of(size={"height": 16, "width": 16})
    processor.save_pretrained(tmp_path)
    noise = np.random.default_rng(0).integers(256, size=(16, 20, 20, 3), dtype=np.uint8)
    images = list(map(Image.fromarray, noise))
    pixels = processor(images, return_tensors="pt")["pixel_values"]
    last = model(pixels, output_hidden_states=True).hidden_states[-1]
    expected = last[:, 0] if kind == "vit" else last.mean((2, 3))
    for rows in (pixels, images):
        found = PredicateExtractor(tmp_path).fit(rows, Y).activations(rows)
        torch.testing.assert_close(torch.tensor(found), expected, atol=1e-5, rtol=1e-4)


def test_sst2_distilbert(from_hub):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    from_hub(AutoModelForSequenceClassification, name)
    words = ["great", "dull", "lovely", "awful", "superb", "boring"]
    pipe = make_pipeline(PredicateExtractor(name), DNFRuleLearner(method="vote", random_state=0))
    texts = [f"The {noun} was {word}." for noun in ("film", "cast") for word in words]
    assert pipe.fit(texts).predict(texts).tolist() == ["POSITIVE", "NEGATIVE"] * 6
    assert pipe.score(["The story was wonderful.", "The story was terrible."]) == 1


def test_tokenised_input_is_refused(tokenizer):
    names = {1: "high", 0: "low"}
    extractor = PredicateExtractor(tiny_bert(tokenizer, TEXTS), tokenizer=tokenizer)
    extractor.set_params(class_names=names).fit(TEXTS)
    assert set(extractor.predicates_["class"]) == {"low", "high"}
    for call in (extractor.transform, extractor.fit):
        with pytest.raises(TypeError, match="not tokenised"):
            call(tokenizer(TEXTS))
