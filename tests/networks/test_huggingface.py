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
    predictions = extractor.fit_transform(TEXTS, Y).source.predictions
    found = torch.tensor(extractor.activations(TEXTS))
    assert len(list_layers(model)) == 3
    assert model.config.to_json_string() == before

    read, expected = [], []
    model.get_submodule(head).register_forward_pre_hook(lambda _, args: read.append(args[0]))
    with torch.no_grad():
        for text in TEXTS:  # one at a time, so that padding plays no part
            inputs = tokenizer(text, return_tensors="pt", return_token_type_ids=kind == "gpt2")
            expected.append(int(model(**inputs).logits.argmax()))
        found = model.get_submodule(norm)(found) if norm else found
    heads = torch.stack([one.reshape(-1, 16)[-1] for one in read])
    torch.testing.assert_close(found, heads, atol=1e-4, rtol=1e-4)
    assert predictions.tolist() == expected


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
    processor = transformers.ViTImageProcessorPil(size={"height": 16, "width": 16})
    processor.save_pretrained(tmp_path)
    noise = np.random.default_rng(0).integers(256, size=(16, 20, 20, 3), dtype=np.uint8)
    pictures = list(map(Image.fromarray, noise))
    pixels = processor(pictures, return_tensors="pt")["pixel_values"]
    last = model(pixels, output_hidden_states=True).hidden_states[-1]
    expected = last[:, 0] if kind == "vit" else last.mean((2, 3))
    for rows in (pixels, pictures):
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
