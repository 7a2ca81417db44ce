"""Effects of concepts, on networks whose answers can be worked out by hand."""

import pickle
import re

import numpy as np
import pytest
import torch
from scipy.linalg import hadamard
from sklearn.pipeline import make_pipeline
from torch import nn
from toys import Parsed, mlp, sentences, word_tokenizer

import neurologic as nl
from neurologic.models.dictionaries import Neurons
from neurologic.models.interventions.ablation import control_for, insert, insertions
from neurologic.models.layouts import Arranged
from neurologic.predicates.concepts.showing import firing_pixels

WIDTH = 64
DIRECTIONS = hadamard(WIDTH)[1:4] / 8  # orthonormal, without rounding
CAUSES = np.float32(np.random.default_rng(1).random((600, 3)) < [0.4, 0.4, 0.2])
BOTH, THIRD = CAUSES[:, :2].all(1), CAUSES[:, 2] > 0


def linear(weight, bias):
    weight = torch.tensor(np.float32(weight))
    layer = nn.Linear(*weight.T.shape)
    layer.weight.data, layer.bias.data = weight, torch.tensor(np.float32(bias))
    return layer


def fitted(model, X, **options):
    extractor = nl.PredicateExtractor(model, random_state=0, **options)
    return make_pipeline(extractor, nl.DNFRuleLearner(random_state=0)).fit(X)


def report(pipe, X, folder, **options):
    page = nl.write_report(pipe, X, folder / "report.html", **options).read_text("utf-8")
    return page.partition("</style>")[2]


def section(page, name):
    return re.search(rf'<section id="{name}">.*?</section>', page, re.DOTALL)[0]


@pytest.fixture(scope="module")
def causes():
    """Class 1 is (0 and 1) or 2, of three causes that are mixed over the neurons."""
    gates = linear([DIRECTIONS[0] + DIRECTIONS[1], DIRECTIONS[2]], [-1.2, -0.2])
    head = linear([[0, 0], [10, 10]], [3, 0])
    network = nn.Sequential(linear(DIRECTIONS.T, np.zeros(WIDTH)), gates, nn.ReLU(), head)
    return fitted(network, CAUSES, layer="0", concepts=dict(zip("abc", DIRECTIONS, strict=True)))


def test_hand_worked_causes(causes):
    effects = nl.predicate_effects(causes, CAUSES, random_state=0).query("`class` == 1")
    first, third = (effects[effects["name"] == name].iloc[0] for name in "ac")
    is_one = BOTH | THIRD
    assert (third["concept"], third["rows"], third["gained"]) == (2, THIRD.sum(), 1)
    assert third["lost"] == pytest.approx(np.mean(~BOTH[THIRD]))
    assert third["lost_low"] < third["lost"] < third["lost_high"]
    assert (third["holds"], third["holds_elsewhere"]) == (THIRD[is_one].mean(), 0)
    assert first["lost"] == pytest.approx(np.mean(~THIRD[is_one & (CAUSES[:, 0] > 0)]))
    assert first["gained_low"] < CAUSES[~is_one, 1].mean() < first["gained_high"]
    assert (effects["class_lost"] == 1).all()
    assert effects.filter(regex="(lost|gained)_random$").max(axis=None) < 0.15
    assert "masked" not in effects


def test_a_seed_a_limit_and_rows_of_one_class(causes):
    twice = [nl.predicate_effects(causes, CAUSES, max_rows=9, random_state=1) for _ in range(2)]
    assert twice[0].equals(twice[1])
    assert twice[0]["rows"].max() == 9
    alone = nl.predicate_effects(causes, CAUSES[THIRD & ~BOTH]).query("name == 'c'").iloc[0]
    assert alone["lost"] == 1
    assert np.isnan(alone["gained"])
    with pytest.raises(ValueError, match="No predicate holds"):
        nl.predicate_effects(causes, 0 * CAUSES)


def test_neurons_are_removed_as_by_a_zero_weight():
    network, X = mlp(3, 6, 2), torch.randn(300, 3)
    network[2].bias.data -= network(X).mean(0).data
    extractor = nl.PredicateExtractor(network, top_k=2).fit(X)
    effects, truth = nl.predicate_effects(extractor, X), extractor.transform(X)
    hidden, before = network[:2](X), network(X).argmax(1).numpy()
    for name, row in effects.iterrows():
        after = network[2](hidden * (torch.arange(6) != row["neuron"])).argmax(1).numpy()
        holders = truth[name] & (before == row["class"])
        assert row["lost"] == pytest.approx(np.mean(after[holders] != row["class"]))
    assert effects["lost"].max() > 0
    assert "Without these 2 neurons" in effects._repr_html_()


def test_an_insertion_keeps_the_peak_and_its_control_the_size():
    is_pooled = torch.tensor([[False, True, True, False]])
    activations = Arranged(torch.ones(1, 4, 8), "max", is_pooled)
    settings = insertions(np.array([[3]]), [np.c_[[np.nan, 0, 0, 0, 7, 2, 0]]])
    inserted = insert(activations, Neurons(), torch.from_numpy(settings))
    assert inserted[0, :, 3].tolist() == [1, 0, 7, 1]
    turned, settings = control_for(insert, settings, np.random.default_rng(0))
    control = turned(activations, Neurons(), torch.from_numpy(settings))
    assert (control - 1).norm(dim=2).tolist() == (inserted - 1).norm(dim=2).tolist()
    assert not control.equal(inserted)


@pytest.mark.parametrize(("extra", "grid"), [(0, (4, 4)), (1, (7, 7)), (5, (4, 8)), (0, (14, 30))])
def test_codes_are_laid_over_the_image(extra, grid):
    cells = np.zeros(grid)
    cells[0, -1] = 1
    mask = firing_pixels(np.r_[[9.0] * extra, cells.ravel()], (4 * grid[0], 4 * grid[1]))
    assert mask[0, -1]
    assert mask.sum() == mask[:4, -4:].sum()


class Strongest(nn.Module):
    """Class 1 where the first neuron is high at some token or pixel."""

    def __init__(self, body):
        super().__init__()
        self.body, self.head = body, linear([np.zeros(WIDTH), np.eye(WIDTH)[0]], [0.9, 0])

    def forward(self, x):
        h = self.body(x)
        return self.head(h.amax(1) if h.ndim == 3 else h.amax((2, 3)))


def test_a_word_is_highlighted_masked_and_kept_private(tmp_path):
    tokenizer, texts = word_tokenizer(), [f"<b> {text}" for text in sentences(90)]
    body = nn.Embedding(len(tokenizer), WIDTH)
    body.weight.data = torch.zeros_like(body.weight)
    body.weight.data[tokenizer.convert_tokens_to_ids("##ful"), 0] = 1
    options = {"layer": "body", "pooling": "max", "concepts": np.eye(WIDTH)[:1]}
    pipe = fitted(Strongest(body), texts, tokenizer=tokenizer, **options)
    effects = nl.predicate_effects(pipe, texts, random_state=0)
    figures = effects[["rows", "lost", "gained", "masked", "confirmed"]]
    assert figures.to_numpy().tolist() == [[30, 1, 1, 1, 1]]
    assert effects["masked_random"].iloc[0] < 0.4  # one word in about six is the trigger
    assert effects["extent"].iloc[0] == np.median([1 / len(text.split()) for text in texts[::3]])
    page = report(pipe, texts, tmp_path)
    for html in (pickle.loads(pickle.dumps(effects))._repr_html_(), section(page, "concepts")):
        assert re.findall("<mark>(.*?)</mark>", html) == ["awful"] * 3
        assert "&lt;b&gt; " in html
    assert "awful (100% become \u201c1\u201d). Is any a shortcut?" in section(page, "model")
    assert "No concept speaks for 0" in page
    assert "neuron" not in Parsed(page).text.lower()
    assert "&lt;b&gt;" not in report(pipe, texts, tmp_path, max_rows=0)


@pytest.mark.parametrize(("side", "is_shortcut"), [(3, True), (12, False)])
def test_a_small_mark_is_a_shortcut(side, is_shortcut, tmp_path):
    X = 0.1 * torch.rand(40, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    X[::2, 0, 2 : 2 + side, 3 : 3 + side] = 1
    body = nn.Conv2d(3, WIDTH, 1, bias=False)
    body.weight.data = torch.eye(WIDTH, 3)[:, :, None, None]
    pipe = fitted(Strongest(body), X, layer="body", pooling="max", concepts=np.eye(WIDTH)[:1])
    effects = nl.predicate_effects(pipe, X, random_state=0).iloc[0]
    assert effects[["lost", "gained", "masked"]].tolist() == [1, 1, 1]
    assert effects["masked_random"] == 0  # some of the mark is always left
    assert effects["extent"] == side**2 / 16**2
    findings = section(report(pipe, X, tmp_path), "model")
    assert ("shortcut" in findings) == ("<img" in findings) == is_shortcut
    assert "<img" not in report(pipe, X, tmp_path, max_rows=0)


def test_a_mark_that_is_split_over_concepts_is_tested_as_one(tmp_path):
    """Each of three squares adds 1 to class 1, which needs 1.5. So none matters by itself."""
    X = 0.1 * torch.rand(60, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    for part in range(3):
        X[::2, part, 2:4, 2 * part : 2 * part + 2] = 1
    body = nn.Conv2d(3, WIDTH, 1, bias=False)
    body.weight.data = torch.eye(WIDTH, 3)[:, :, None, None]
    head = linear([np.zeros(WIDTH), np.ones(WIDTH)], [1.5, 0])
    network = nn.Sequential(body, nn.AdaptiveMaxPool2d(1), nn.Flatten(), head)
    pipe = fitted(network, X, layer="0", concepts=np.eye(WIDTH)[:3], top_k=2)
    effects = nl.predicate_effects(pipe, X, random_state=0)
    assert effects["cluster"].tolist() == [(0, 1, 2)] * 2  # one of which has no predicate
    assert (effects[["lost", "gained"]] == 0).all(axis=None)
    assert (effects[["cluster_lost", "cluster_gained", "cluster_masked"]] == 1).all(axis=None)
    assert (effects["cluster_extent"] == 12 / 16**2).all()
    assert effects["cluster_gained_random"].max() < 0.5
    page = report(pipe, X, tmp_path, random_state=0)
    assert section(page, "model").count("A possible shortcut") == 1
    assert "erase(pipeline, [0, 1, 2])" in section(page, "model")
    assert not nl.erase(pipe, effects["cluster"].iloc[0])(X).argmax(1).any()
    for html in (effects._repr_html_(), section(page, "concepts")):
        assert "Without these 2 concepts" in html
        assert html.count("cluster of concept") == 1


def test_a_table_s_report_quotes_rows_only_if_it_may(causes, tmp_path):
    shown = section(report(causes, CAUSES, tmp_path, effects=False), "concepts")
    assert "<th>x2</th>" in shown
    assert "removed" not in shown
    hidden = section(report(causes, CAUSES, tmp_path, max_rows=0), "concepts")
    assert "x2" not in hidden
    assert "removed" in hidden
