"""Concepts, on networks whose causes are planted."""

import pickle
import re

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from torch import nn
from toys import FILLER, sentences, word_tokenizer

from neurologic import DNFRuleLearner, PredicateExtractor, RuleSet
from neurologic.models.dictionaries import Directions, SparseDictionary
from neurologic.predicates.concepts.clusters import clusters_of
from neurologic.targets import Bands, Tokens

RNG = np.random.default_rng(0)
AXES = np.float32(np.linalg.qr(RNG.normal(size=(12, 5)))[0].T)
# Class 1 is (cause 0 and cause 1) or cause 2. Cause 3 goes with it, but the network never reads it.
CAUSES = RNG.random((900, 5)) < [0.25, 0.25, 0.15, 0, 0.2]
LABELS = CAUSES[:, 0] & CAUSES[:, 1] | CAUSES[:, 2]
CAUSES[:, 3] = RNG.random(900) < np.where(LABELS, 0.7, 0.1)
X = np.float32(CAUSES + RNG.normal(0, 0.02, CAUSES.shape))


def linear(weight, bias):
    layer = nn.Linear(*np.shape(weight)[::-1])
    layer.weight.data, layer.bias.data = (torch.tensor(np.float32(x)) for x in (weight, bias))
    return layer


def mixing_network():
    gates = linear([AXES[0] + AXES[1], AXES[2]], [-1.2, -0.2])
    head = linear([[0, 0], [10, 10]], [3, 0])
    return nn.Sequential(linear(AXES.T, np.zeros(12)), gates, nn.ReLU(), head)


def fitted(concepts, **options):
    options = {"layer": "0", "random_state": 0} | options
    return PredicateExtractor(mixing_network(), concepts=concepts, **options).fit(X)


class Autoencoder(nn.Module):
    def __init__(self, matrix=AXES):
        super().__init__()
        self.matrix = nn.Parameter(torch.tensor(matrix))
        self.dropout = nn.Dropout(0.5)

    def encode(self, activations):
        return self.dropout((activations @ self.matrix.T).relu())

    def decode(self, codes):
        return codes @ self.matrix


class ReturnsPair(Autoencoder):
    def encode(self, activations):
        return activations, super().encode(activations)


class WordNet(nn.Module):
    """Class 1 where "awful" occurs. Each token has a random vector, and special tokens are huge."""

    def __init__(self, tokenizer):
        super().__init__()
        vectors = torch.randn(len(tokenizer), 24, generator=torch.Generator().manual_seed(0))
        vectors[:, 0] = 0
        vectors[tokenizer.convert_tokens_to_ids("##ful"), 0] = 8
        vectors[tokenizer.all_special_ids, 1] = 100
        self.embed = nn.Embedding.from_pretrained(vectors)

    def forward(self, input_ids):
        score = self.embed(input_ids)[:, :, 0].amax(1) - 4
        return torch.stack([-score, score], 1)


def word_concepts(texts, **options):
    tokenizer = word_tokenizer()
    options = {"concepts": len(FILLER) + 2, "random_state": 0, "layer": "embed"} | options
    return PredicateExtractor(WordNet(tokenizer), tokenizer=tokenizer, **options).fit(texts)


def test_learned_concepts_are_the_causes_and_a_bystander_gets_no_predicate():
    extractor = fitted(5)
    correlations = np.corrcoef(X.T, extractor.activations(X).T)[:5, 5:]
    assert correlations.max(1).min() > 0.98
    assert set(extractor.predicates_["concept"]) == set(correlations.argmax(1)[:3])
    assert_array_equal(fitted(5).activations(X), extractor.activations(X))


@pytest.mark.parametrize("concepts", [AXES, torch.tensor(AXES), Autoencoder()], ids=type)
def test_given_concepts_keep_their_order(concepts):
    extractor = fitted(concepts)
    assert_allclose(extractor.activations(X), CAUSES, atol=0.15)
    assert set(extractor.predicates_["concept"]) == {0, 1, 2}
    assert getattr(concepts, "training", True)  # the autoencoder is only borrowed
    assert_array_equal(pickle.loads(pickle.dumps(extractor)).transform(X), extractor.transform(X))


def test_rules_print_and_save_the_given_names(tmp_path):
    names = dict(zip(["wings", "beak", "feathers", "sky", "grass"], AXES, strict=True))
    extractor = PredicateExtractor(mixing_network(), layer="0", concepts=names)
    pipe = make_pipeline(extractor, DNFRuleLearner(random_state=0)).fit(X)
    assert np.mean(pipe.predict(X) == LABELS) > 0.99
    assert [name for name in names if name in str(pipe[-1].rules_)] == ["wings", "beak", "feathers"]
    pipe[-1].rules_.save(tmp_path / "rules.json")
    assert RuleSet.load(tmp_path / "rules.json") == pipe[-1].rules_


@pytest.mark.parametrize(
    ("concepts", "message"),
    [
        (np.eye(7), "7 values each, but layer '0' has 12 neurons"),
        (AXES.T, "Transpose"),
        (AXES[0], r"pass \[direction\]"),
        (0 * AXES, "Direction 0 is zero"),
        ("many", "must be a number"),
        (0, "at least 1"),
        (True, "at least 1"),
        (1000, "too few to learn 1000"),
        (5000, "At most 2,048"),
        (ReturnsPair(), r"(?s)returned a tuple.*encode\(activations\)\[1\]"),
        (Autoencoder(np.eye(7, dtype="float32")), "which has 12 neurons"),
        (AXES[3:], "No concept both goes with a class and changes"),
    ],
)
def test_wrong_concepts_are_refused_with_the_fix(concepts, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fitted(concepts)


def test_a_used_concept_is_found_behind_many_purer_bystanders():
    rows = X.copy()
    rows[:, 3] = LABELS
    extractor = PredicateExtractor(
        mixing_network(), layer="0", concepts=AXES[[3] * 6 + [2]], top_k=1
    )
    assert set(extractor.fit(rows).predicates_["concept"]) == {6}


def test_rounding_noise_wins_no_threshold():
    exact = np.float32(CAUSES)
    extractor = PredicateExtractor(mixing_network(), layer="0", concepts=AXES).fit(exact)
    assert_array_equal(extractor.transform(exact), CAUSES[:, extractor.predicates_["concept"]])


def test_concepts_need_a_model():
    with pytest.raises(ValueError, match="need a model"):
        PredicateExtractor(concepts=3).fit(X, LABELS)


def test_codes_solve_the_non_negative_lasso():
    directions = nn.functional.normalize(torch.tensor(AXES + 0.2 * AXES[0]))
    step = 1 / float(torch.linalg.matrix_norm(directions, 2) ** 2)
    dictionary = SparseDictionary(directions, torch.zeros(12), 0.1, step)
    points, matrix = X[:20] @ AXES, directions.numpy().T
    # With independent directions, the penalty is a shift of the target.
    shift = 0.1 * np.linalg.pinv(matrix).T @ np.ones(5)
    expected = [nnls(matrix, point - shift)[0] for point in points]
    assert_allclose(dictionary.encode(torch.tensor(points)), expected, atol=1e-3)


def test_removing_correlated_or_opposite_directions_projects_them_out():
    dictionary = Directions(torch.tensor([[1.0, 0, 0], [-1, 0, 0], [1, 1, 0]]), torch.zeros(3))
    points = torch.tensor([[2.0, 4, 5]] * 3)
    is_removed = torch.tensor([[1, 0, 0], [0, 0, 1], [1, 1, 1]]).bool()
    codes = dictionary.encode(points)
    edited = dictionary.edited(points, codes, codes.masked_fill(is_removed, 0))
    assert_allclose(edited, [[0, 4, 5], [-1, 1, 5], [0, 0, 5]], atol=1e-5)


def test_a_text_concept_is_named_by_whole_words_and_special_tokens_are_left_out():
    texts = sentences(90)
    extractor = word_concepts(texts)
    (predicate,) = extractor.predicates_.query("`class` == 1").head(1).itertuples()
    assert predicate.meaning.split(" #")[0] == "awful"
    assert predicate.name_precision == 1
    assert extractor.activations(texts).max() < 20


def test_a_word_of_one_text_is_in_no_name_or_pickle():
    # The tokenizer knows neither name, and copies of a text count once.
    texts = [*sentences(60), *["awful awful quentin"] * 30]
    assert b"quentin" not in pickle.dumps(word_concepts(texts))


def test_a_higher_threshold_carries_a_name_that_the_purest_does_not():
    """The concept is weak on many words, and strong on one."""
    strengths = {"furious": 5.0} | {f"w{i}": 1.0 for i in range(40)}
    texts = ["furious"] * 30 + list(strengths)[1:] * 2 + ["calm"] * 100
    texts = [f"{text} {FILLER[i % 7]}" for i, text in enumerate(texts)]

    def encode(batch):
        return np.float32([[strengths.get(text.split()[0], 0)] for text in batch])

    network = nn.Sequential(nn.Identity(), linear([[0], [1]], [0.5, 0]))
    options = {"layer": "0", "concepts": [[1]], "preprocessor": encode}
    predicates = PredicateExtractor(network, **options).fit(texts).predicates_
    assert predicates["meaning"].tolist() == ["like furious", "furious"]
    assert predicates["name_precision"][0] == pytest.approx(30 / 110)
    assert predicates["name_precision"][1] == 1


@pytest.mark.parametrize(
    ("head", "layer", "pooling"),
    [
        ([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 6)], "2:input", "mean"),
        ([nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(4, 6)], "2:input", "max"),
        ([nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 6)], "3:input", "mean"),
    ],
    ids=["mean", "max", "flattened"],
)
def test_a_cnn_is_read_at_its_last_map_and_pooled_as_it_pools(head, layer, pooling):
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), *head, nn.ReLU(), nn.Linear(6, 2))
    images = torch.randn(60, 3, 8, 8)
    network[-1].bias.data[1] -= network(images).diff().median().item()
    default, asked = (
        PredicateExtractor(network, concepts=3, random_state=0, **options).fit(images)
        for options in ({}, {"layer": layer, "pooling": pooling})
    )
    assert default.layer_ == layer
    assert (default.activations(images) == asked.activations(images)).all()


class WithHead(nn.Module):
    """A user's own module around a backbone, which also returns what the head does not read."""

    def __init__(self, body):
        super().__init__()
        self.body, self.head = body, nn.Linear(16, 2)

    def forward(self, x):
        return self.head(self.body(x).pooler_output.flatten(1))


def backbone(kind):
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    configs = {
        "resnet": transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1]),
        "vit": transformers.ViTConfig(num_hidden_layers=3, image_size=16, patch_size=4, **sizes),
        "bert": transformers.BertConfig(vocab_size=64, num_hidden_layers=3, **sizes),
        "one block": transformers.BertConfig(vocab_size=64, num_hidden_layers=1, **sizes),
    }
    return transformers.AutoModel.from_config(configs[kind])


@pytest.mark.parametrize(
    ("kind", "layer"),
    [
        ("resnet", r"body\.pooler:input"),
        ("vit", r"body\..*layers?\.1"),
        ("bert", r"body\..*layers?\.1"),
        ("one block", r"body\..*layers?\.0:input"),
    ],
)
def test_a_backbone_in_a_plain_module_is_read_where_the_whole_signal_passes(kind, layer):
    network = WithHead(backbone(kind)).eval()
    X = torch.randn(40, 3, 16, 16) if kind in ("resnet", "vit") else torch.randint(1, 64, (40, 6))
    network.head.bias.data[1] -= network(X).diff().mean().item()
    extractor = PredicateExtractor(network, concepts=4, random_state=0).fit(X)
    assert re.fullmatch(layer, extractor.layer_)


def test_an_mlp_on_images_is_not_read_at_its_pixels():
    network = nn.Sequential(nn.Flatten(), nn.Linear(48, 6), nn.ReLU(), nn.Linear(6, 2))
    images = torch.randn(60, 3, 4, 4)
    network[-1].bias.data[1] -= network(images).diff().median().item()
    assert PredicateExtractor(network, concepts=3, random_state=0).fit(images).layer_ == "2"


def test_concepts_that_fire_in_the_same_rows_share_a_cluster():
    first, second, noise = np.random.default_rng(0).random((3, 500))
    values = np.column_stack([first, second, 9 * first + noise, np.ones(500), -first, first])
    assert clusters_of(values, [0, 1, 2, 3, 4]) == [(0, 2), (1,), (0, 2), (3,), (4,), (5,)]
    assert clusters_of(values[:, 2:4], [0, 1]) == [(0,), (1,)]


def test_a_transformer_is_read_at_two_thirds_and_its_attention_sink_fires_nothing():
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=32, n_embd=16, n_layer=3, n_head=2)
    model = transformers.GPT2LMHeadModel(config).eval()
    model.transformer.wpe.weight.data[0] = 30 * torch.randn(16)
    options = {"tokenizer": word_tokenizer(), "target": Tokens(["good", "plot"]), "concepts": 6}
    options["tokenizer"].backend_tokenizer.post_processor = None
    texts = sentences(60)
    extractor = PredicateExtractor(model, random_state=0, **options).fit(texts, np.arange(60) % 2)
    assert extractor.layer_ == "transformer.h.1"
    assert extractor.activations(texts).max() < 5


def test_a_scikit_learn_regressor_has_concepts():
    model = MLPRegressor(hidden_layer_sizes=16, solver="lbfgs", random_state=0).fit(X, X[:, 2])
    extractor = PredicateExtractor(model, target=Bands([0.5]), concepts=5, random_state=0)
    pipe = make_pipeline(extractor, DNFRuleLearner(random_state=0)).fit(X)
    assert np.mean(pipe.predict(X) == CAUSES[:, 2]) > 0.99
