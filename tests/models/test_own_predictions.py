"""The network that is explained is the one that its owner runs. Its own method gives the answer."""

import pickle

import numpy as np
import pandas as pd
import peft
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch import NeuralNetBinaryClassifier
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch import nn
from toys import FILLER, identity_network, mlp, sentences, tiny_bert, uniform_table, word_tokenizer

from neurologic import PredicateExtractor, neuron_effects
from neurologic.targets import Bands, Threshold, Tokens

TEXTS = sentences(40)
PAIRS = list(zip(TEXTS, sentences(40, seed=1), strict=True))
HALVES = np.arange(40) % 2
TABLE = uniform_table(300, "ab")
NOISY = np.where(TABLE["a"] + np.random.default_rng(0).normal(0, 0.5, 300) > 0, "yes", "no")
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 32}
SIZES |= {"intermediate_size": 16, "initializer_range": 0.5}

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def predictions(model, rows, **options):
    extractor = PredicateExtractor(model, **options).fit(rows)
    reopened = pickle.loads(pickle.dumps(extractor))
    assert (reopened.network_predictions(rows) == extractor.network_predictions(rows)).all()
    return extractor.network_predictions(rows).tolist()


def one_by_one(model, tokenizer, pairs):
    with torch.no_grad():
        return torch.cat([model(**tokenizer(*pair, return_tensors="pt")).logits for pair in pairs])


def bert_for_pairs(tokenizer):
    model = tiny_bert(tokenizer, TEXTS)
    logits = one_by_one(model, tokenizer, PAIRS)
    model.classifier.bias.data[1] -= (logits[:, 1] - logits[:, 0]).quantile(0.51)
    return model


# -- Wrappers of torch modules


class HandsOn(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, **inputs):
        return self.inner(**inputs)


class TakesDict(HandsOn):
    def forward(self, batch):
        return self.inner(**batch)


class OwnNames(HandsOn):
    def forward(self, ids, mask, segment_ids=None):
        return self.inner(ids, mask, segment_ids)


def with_adapters(model):
    return peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS")).eval()


@pytest.mark.parametrize("wrap", [with_adapters, nn.DataParallel, HandsOn, TakesDict, OwnNames])
def test_a_wrapper_keeps_the_sides_of_a_pair(wrap):
    tokenizer = word_tokenizer()
    model = bert_for_pairs(tokenizer)
    expected = one_by_one(model, tokenizer, PAIRS).argmax(1).tolist()
    extractor = PredicateExtractor(wrap(model), tokenizer=tokenizer, class_names=[0, 1])
    assert extractor.fit(PAIRS).network_predictions(PAIRS).tolist() == expected


@pytest.mark.parametrize("name", ["1", "module.1"])
def test_a_layer_is_named_with_or_without_the_wrapper(name):
    extractor = PredicateExtractor(nn.DataParallel(identity_network()), layer=name)
    assert extractor.fit([[1.0], [-2.0]]).activations([[-3.0]]).tolist() == [[0, 3]]


class Masked(HandsOn):
    def forward(self, x, hidden):
        return self.inner(x * ~hidden)


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_a_boolean_mask_stays_boolean(convert):
    def split(rows):
        return rows[["a"]].to_numpy(), convert(rows[["b"]].to_numpy() > 0)

    found = PredicateExtractor(Masked(identity_network()), preprocessor=split).fit(TABLE)
    expected = (TABLE["a"] > 0) & (TABLE["b"] <= 0)
    assert found.network_predictions(TABLE).tolist() == expected.tolist()


class ScalesBytes(HandsOn):
    def forward(self, x):
        return self.inner(x / 255 - 0.5 if x.dtype == torch.uint8 else x - 0.5)


def test_a_tensor_keeps_its_integer_type_only_if_the_module_takes_it():
    levels = torch.arange(0, 256, 5, dtype=torch.uint8)[:, None]
    assert predictions(ScalesBytes(identity_network()), levels) == (levels[:, 0] > 127).tolist()
    assert predictions(identity_network(), levels) == (levels[:, 0] > 0).tolist()


def test_weights_that_were_made_under_inference_mode():
    with torch.inference_mode():
        network = identity_network()
    assert predictions(network, TABLE[["a"]]) == (TABLE["a"] > 0).tolist()
    assert network.training


# -- Chats and pipelines


def chat_tokenizer(template):
    words = ["<unk>", "<s>", "</s>", "<user>", *FILLER]
    core = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def tiny_llama():
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES)).eval()


def ids_read(extractor, model, text):
    seen = []
    with model.get_input_embeddings().register_forward_pre_hook(lambda _, x: seen.append(x[0])):
        extractor.activations([text])
    return seen[0][0].tolist()


@pytest.mark.parametrize("opening", ["{{ bos_token }} <user>", "<user>"])
def test_a_rendered_chat_gets_no_more_special_tokens(opening):
    tokenizer = chat_tokenizer(opening + "{% for m in messages %} {{ m.content }}{% endfor %}")
    model, chat = tiny_llama(), [{"role": "user", "content": "good plot"}]
    extractor = PredicateExtractor(model, tokenizer=tokenizer, target=Tokens(["good", "plot"]))
    extractor.fit(TEXTS, HALVES)
    rendered = tokenizer.apply_chat_template(chat, tokenize=False)
    assert ids_read(extractor, model, rendered) == tokenizer.apply_chat_template(chat)["input_ids"]
    assert ids_read(extractor, model, "good plot") == tokenizer("good plot")["input_ids"]


def test_a_generation_pipeline_adds_its_prefix():
    tokenizer, model = chat_tokenizer(None), tiny_llama()
    served = transformers.pipeline("text-generation", model, tokenizer=tokenizer, prefix="we saw ")
    extractor = PredicateExtractor(served, target=Tokens(["good", "plot"])).fit(TEXTS, HALVES)
    assert ids_read(extractor, model, "it") == tokenizer("we saw it")["input_ids"]


@pytest.mark.parametrize(
    "settings",
    [
        {"truncation": True, "max_length": 5},
        {"add_special_tokens": False},
        {"padding": "max_length", "max_length": 30},
    ],
)
@pytest.mark.parametrize("are_pairs", [False, True])
def test_a_pipeline_tokenises_with_its_own_settings(settings, are_pairs):
    tokenizer = word_tokenizer()
    model = bert_for_pairs(tokenizer)
    served = transformers.pipeline("text-classification", model, tokenizer=tokenizer, **settings)
    rows = [{"text": first, "text_pair": second} for first, second in PAIRS] if are_pairs else TEXTS
    extractor = PredicateExtractor(served).fit(rows, HALVES)
    found = extractor._predicate_set.query(rows).probabilities
    own = served(rows)
    assert np.array(["down", "up"])[found.argmax(1)].tolist() == [row["label"] for row in own]
    np.testing.assert_allclose(found.max(1), [row["score"] for row in own], atol=1e-5)


@pytest.mark.parametrize("function", [None, "sigmoid"])
def test_a_threshold_uses_the_pipelines_own_function(function):
    tokenizer = word_tokenizer()
    settings = {"tokenizer": tokenizer, "top_k": None, "function_to_apply": function}
    served = transformers.pipeline("text-classification", tiny_bert(tokenizer, TEXTS), **settings)
    scores = [next(x["score"] for x in row if x["label"] == "up") for row in served(TEXTS)]
    target = Threshold(float(np.quantile(scores, 0.7)), output="up")
    assert predictions(served, TEXTS, target=target) == [x > target.probability for x in scores]


def test_a_pipeline_with_a_step_of_its_own_after_the_model_is_refused():
    class Contrary(transformers.TextClassificationPipeline):
        def postprocess(self, outputs, **settings):
            return super().postprocess({"logits": -outputs["logits"]}, **settings)

    tokenizer = word_tokenizer()
    served = Contrary(
        model=tiny_bert(tokenizer, TEXTS), tokenizer=tokenizer, task="text-classification"
    )
    with pytest.raises(ValueError, match=r"Contrary.__call__ gives other results.*target="):
        PredicateExtractor(served).fit(TEXTS)


@pytest.mark.parametrize("text", ["the film was good", "the film [SEP] was good"])
def test_t5gemma_is_read_where_its_head_reads(text):
    torch.manual_seed(0)
    part = SIZES | {"num_key_value_heads": 2, "head_dim": 8, "eos_token_id": 3}
    config = transformers.T5GemmaConfig(encoder=part, decoder=dict(part), vocab_size=32)
    config.eos_token_id, config.pad_token_id = 3, 0
    model, tokenizer = (
        transformers.T5GemmaForSequenceClassification(config).eval(),
        word_tokenizer(),
    )
    ids = torch.tensor([[*tokenizer(text)["input_ids"][:-1], 0, 0]])
    rows = torch.cat([ids.roll(0), ids.flip(1), ids.clamp(min=9)])
    extractor = PredicateExtractor(model, layer="score:input").fit(rows, [0, 1, 0])
    pooled = torch.tensor(extractor.activations(rows))
    torch.testing.assert_close(model.score(pooled), model(rows).logits)
    extractor.set_params(tokenizer=tokenizer).fit(TEXTS, HALVES)
    logits = model(tokenizer(text, return_tensors="pt")["input_ids"]).logits
    torch.testing.assert_close(model.score(torch.tensor(extractor.activations([text]))), logits)


# -- sentence-transformers


def sentence_model(folder, chat_template=None, include_prompt=True, **settings):
    tokenizer = word_tokenizer()
    tokenizer.chat_template = chat_template
    for part in tiny_bert(tokenizer, TEXTS).bert, tokenizer:
        part.save_pretrained(folder)
    model = SentenceTransformer(str(folder), device="cpu", **settings)
    model.set_pooling_include_prompt(include_prompt)
    return model


PROMPT = {"prompts": {"query": "good plot "}, "default_prompt_name": "query"}
TEMPLATE = {"chat_template": "we saw {% for m in messages %}{{ m.content }}{% endfor %} today"}


@pytest.mark.parametrize("settings", [PROMPT, PROMPT | {"include_prompt": False}, TEMPLATE])
def test_a_sentence_transformer_is_read_as_it_encodes(settings, tmp_path):
    model = sentence_model(tmp_path / "bert", **settings)
    model.save(str(tmp_path / "saved"))
    for given in model, tmp_path / "saved":
        extractor = PredicateExtractor(given, layer="encoder.layer.1").fit(TEXTS, HALVES)
        np.testing.assert_allclose(extractor.activations(TEXTS), model.encode(TEXTS), atol=1e-5)


@pytest.mark.parametrize("settings", [PROMPT, TEMPLATE])
def test_words_of_the_prompt_are_not_taken_for_the_texts(settings, tmp_path):
    extractor = PredicateExtractor(sentence_model(tmp_path, **settings)).fit(TEXTS, HALVES)
    network, text = extractor._predicate_set.network(), "we saw awful good plot today"
    ((fields, offsets),) = network.encode_with_offsets([text])
    pieces = [text[start:end] for start, end in offsets if end]
    assert pieces == ["we", "saw", "aw", "ful", "good", "plot", "today"]
    assert network.tokenizer.decode(fields[0][offsets[:, 1] > 0]) == text


def last_is_positive(output):
    return output["sentence_embedding"][:, -1] > output["sentence_embedding"][:, -2]


def test_concepts_of_a_sentence_transformer_are_pooled_by_their_maximum(tmp_path):
    model = sentence_model(tmp_path)

    def codes(**options):
        extractor = PredicateExtractor(model, concepts=np.eye(16)[:3], random_state=0, **options)
        return extractor.fit(TEXTS, HALVES).activations(TEXTS)

    np.testing.assert_array_equal(codes(), codes(pooling="max"))
    assert (codes() > codes(pooling="mean")).any()


def test_a_target_gets_the_truncated_embedding(tmp_path):
    model = sentence_model(tmp_path, truncate_dim=5)
    extractor = PredicateExtractor(model, target=last_is_positive).fit(TEXTS, HALVES == 1)
    embeddings = model.encode(TEXTS)
    assert (extractor.network_predictions(TEXTS) == (embeddings[:, 4] > embeddings[:, 3])).all()


def test_a_sentence_transformer_with_its_own_encode_is_refused(tmp_path):
    model = sentence_model(tmp_path)

    class Reversing(SentenceTransformer):
        def encode(self, texts, **settings):
            return super().encode([" ".join(text.split()[::-1]) for text in texts], **settings)

    model.__class__ = Reversing
    with pytest.raises(ValueError, match=r"Reversing\.encode gives other results"):
        PredicateExtractor(model).fit(TEXTS, HALVES)


@pytest.mark.parametrize("n_labels", [1, 3])
def test_a_cross_encoder(n_labels, tmp_path):
    torch.manual_seed(0)
    tokenizer, config = word_tokenizer(), transformers.BertConfig(num_labels=n_labels, **SIZES)
    bert = transformers.BertForSequenceClassification(config).eval()
    bert.classifier.bias.data -= one_by_one(bert, tokenizer, PAIRS).mean(0)
    for part in bert, tokenizer:
        part.save_pretrained(tmp_path)
    model = CrossEncoder(str(tmp_path), device="cpu")
    scores = model.predict(PAIRS)
    expected = scores > 0.5 if n_labels == 1 else scores.argmax(1)
    model.save(str(tmp_path / "saved"))
    for given in model, tmp_path / "saved":
        assert predictions(given, PAIRS, class_names=range(max(n_labels, 2))) == expected.tolist()


# -- scikit-learn

NETWORK = MLPClassifier((6,), solver="lbfgs", max_iter=30, random_state=0)
SCALED = make_pipeline(StandardScaler(), NETWORK)
ISOTONIC = CalibratedClassifierCV(SCALED, method="isotonic", ensemble=False, cv=2)


@pytest.mark.parametrize(
    "wrapper",
    [
        FixedThresholdClassifier(NETWORK, threshold=0.2),
        FixedThresholdClassifier(SCALED, threshold=0.2, pos_label="no"),
        FixedThresholdClassifier(ISOTONIC, threshold=0.7),
        TunedThresholdClassifierCV(SCALED, cv=2),
        make_pipeline(StandardScaler(), CalibratedClassifierCV(NETWORK, ensemble=False, cv=2)),
        CalibratedClassifierCV(NETWORK, method="temperature", ensemble=False, cv=2),
        ISOTONIC,
    ],
)
def test_a_wrapped_classifier_gives_the_wrappers_predictions(wrapper):
    model = wrapper.fit(TABLE, NOISY)
    assert predictions(model, TABLE) == model.predict(TABLE).tolist()
    expected = model.classes_[1 * (model.predict_proba(TABLE)[:, 1] > 0.31)]
    assert predictions(model, TABLE, target=Threshold(0.31)) == expected.tolist()


def test_wrappers_of_trained_networks():
    three = np.digitize(TABLE["a"] + TABLE["b"] ** 3, [-0.3, 0.6])
    frozen = FrozenEstimator(MLPClassifier(**NETWORK.get_params()).fit(TABLE, three))
    model = CalibratedClassifierCV(frozen).fit(TABLE, np.where(NOISY == "yes", three, 0))
    assert predictions(model, TABLE) == model.predict(TABLE).tolist()

    rows, labels = TABLE.to_numpy("float32"), np.float32(NOISY == "yes")
    net = NeuralNetBinaryClassifier(mlp(2, 6, 1), lr=0.3, max_epochs=5, verbose=0).fit(rows, labels)
    model = FixedThresholdClassifier(
        net, threshold=float(np.quantile(net.predict_proba(rows)[:, 1], 0.3))
    )
    assert predictions(model, rows) == model.predict(rows).tolist()
    assert not neuron_effects(PredicateExtractor(model).fit(rows), rows).empty


@pytest.mark.parametrize("pos_label", ["yes", "no"])
def test_a_probability_that_equals_the_threshold_goes_to_the_positive_class(pos_label):
    calibrated = clone(ISOTONIC).fit(TABLE, NOISY)
    probabilities = calibrated.predict_proba(TABLE)[:, 1 * (pos_label == "yes")]
    levels, counts = np.unique(probabilities, return_counts=True)
    # A plateau is exact. Between two, a row's probability depends on the processor's rounding.
    plateau = levels[1:-1][counts[1:-1].argmax()]
    model = FixedThresholdClassifier(calibrated, threshold=plateau, pos_label=pos_label)
    assert predictions(model, TABLE) == model.predict(TABLE).tolist()


def test_a_calibrated_ensemble_is_refused():
    with pytest.raises(ValueError, match=r"averages 2 networks.*ensemble=False"):
        PredicateExtractor(CalibratedClassifierCV(NETWORK, cv=2).fit(TABLE, NOISY)).fit(TABLE)


@pytest.mark.parametrize(
    "transform", [{"transformer": StandardScaler()}, {"func": np.log, "inverse_func": np.exp}]
)
def test_a_regressors_bands_are_in_the_units_of_its_target(transform):
    network = MLPRegressor(hidden_layer_sizes=(6,), solver="lbfgs", random_state=0)
    model = TransformedTargetRegressor(network, **transform).fit(TABLE, 500 + 200 * TABLE["a"])
    expected = np.digitize(model.predict(TABLE), [450, 600]).tolist()
    assert predictions(model, TABLE, target=Bands([450, 600])) == expected


class Cautious(MLPClassifier):
    def predict(self, X):
        return self.classes_[1 * (self.predict_proba(X)[:, 1] > 0.9)]


class WithPredict(HandsOn):
    def __init__(self, shift):
        super().__init__(identity_network())
        self.shift = shift

    def forward(self, x):
        return self.inner(x)

    def predict(self, x):
        return self(x - self.shift).argmax(1)


def test_a_predict_method_that_does_more_is_refused_until_a_target_says_what():
    model = Cautious(**NETWORK.get_params()).fit(TABLE, NOISY)
    with pytest.raises(ValueError, match=r"Cautious\.predict gives other results"):
        PredicateExtractor(model).fit(TABLE)
    assert predictions(model, TABLE, target=Threshold(0.9)) == model.predict(TABLE).tolist()

    column = pd.DataFrame(TABLE["a"])
    assert predictions(WithPredict(0), column) == (TABLE["a"] > 0).tolist()
    with pytest.raises(ValueError, match=r"WithPredict\.predict gives other results"):
        PredicateExtractor(WithPredict(0.5)).fit(column)


class Serving(WithPredict):
    def __init__(self, shift, finish):
        super().__init__(shift)
        self.finish = finish

    def predict(self, x):
        self.double().train()
        return self.finish(self(x.double() - self.shift))


@pytest.mark.parametrize(
    "finish", [lambda z: np.array(["ham", "spam"])[z.argmax(1)], lambda z: z.softmax(1)[:, 1]]
)
def test_predict_is_checked_on_a_copy_whatever_it_returns(finish):
    model, column = Serving(0, finish).eval(), pd.DataFrame(TABLE["a"])
    PredicateExtractor(model, class_names=["ham", "spam"]).fit(column)
    assert (model.training, model.inner[0].weight.dtype) == (False, torch.float32)
    with pytest.raises(ValueError, match="gives other results"):
        PredicateExtractor(Serving(0.5, finish), class_names=["ham", "spam"]).fit(column)


class Returning(HandsOn):
    def __init__(self, pack):
        super().__init__(identity_network())
        self.pack = pack

    def forward(self, x):
        return self.pack(hidden := self.inner[:2](x), self.inner[2](hidden))


@pytest.mark.parametrize(
    ("pack", "problem", "target"),
    [
        (lambda h, z: (h, z[:, None]), "several things", lambda output: output[1][:, 0]),
        (lambda h, z: {"embedding": -h}, "no class scores", lambda output: output["embedding"]),
        (lambda h, z: 2 * z.argmax(1), "class numbers", lambda output: output // 2),
        (lambda h, z: (z.sum(), z), "no class scores", lambda output: output[1]),
    ],
)
def test_other_outputs_are_refused_and_a_function_reads_them(pack, problem, target):
    column = pd.DataFrame(TABLE["a"])
    with pytest.raises(ValueError, match=problem):
        PredicateExtractor(Returning(pack)).fit(column)
    found = PredicateExtractor(Returning(pack), target=target).fit(column)
    assert found.network_predictions(column).tolist() == (TABLE["a"] > 0).tolist()


def test_a_wrapped_multilabel_model_is_refused_and_the_advice_works():
    tokenizer = word_tokenizer()
    model = tiny_bert(tokenizer, TEXTS)
    expected = one_by_one(model, tokenizer, zip(TEXTS)).argmax(1).tolist()
    model.config.problem_type = "multi_label_classification"
    extractor = PredicateExtractor(HandsOn(model), tokenizer=tokenizer)
    with pytest.raises(ValueError, match=r"multilabel.*target=lambda output: output"):
        extractor.fit(TEXTS)
    extractor.set_params(target=lambda output: output).fit(TEXTS)
    assert extractor.network_predictions(TEXTS).tolist() == expected


def without_film(texts):
    return [text.replace("film", "") for text in texts]


def test_a_preprocessor_may_clean_texts_for_a_pipeline():
    tokenizer = word_tokenizer()
    served = transformers.pipeline(
        "text-classification", tiny_bert(tokenizer, TEXTS), tokenizer=tokenizer
    )
    expected = [row["label"] for row in served(without_film(TEXTS))]
    assert predictions(served, TEXTS, preprocessor=without_film) == expected


def test_positions_in_another_order_than_a_models_own_names_are_refused():
    tokenizer = word_tokenizer()
    model = tiny_bert(tokenizer, TEXTS)
    y = one_by_one(model, tokenizer, zip(TEXTS)).argmin(1).numpy()
    with pytest.raises(ValueError, match=r"another order on 100%.*class_names"):
        PredicateExtractor(model, tokenizer=tokenizer).fit(TEXTS, y)
    extractor = PredicateExtractor(model, tokenizer=tokenizer, class_names=[1, 0]).fit(TEXTS, y)
    assert (extractor.network_predictions(TEXTS) == y).all()
