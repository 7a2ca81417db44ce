"""One call, on networks whose rule is known."""

import html
import pickle
import re
import time

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.neural_network import MLPRegressor
from torch import nn
from torch.utils.data import TensorDataset
from toys import (
    FILLER,
    Parsed,
    Planted,
    a_and_b,
    identity_network,
    mlp,
    sentences,
    uniform_table,
    word_tokenizer,
)

import neurologic as nl
from neurologic._utils import progress
from neurologic.audit.context import AuditContext, some_of
from neurologic.explanation import recipes

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ODD_NAME = "<script>alert(1)</script>"


def nearly_a_and_b(rows):
    """Rules cannot follow the rare exceptions, so the report has disagreements to quote."""
    return a_and_b(rows) ^ (np.sin(1e4 * rows["a"]) > 0.995)


def page_of(result, folder, **options):
    return result.save(folder / "report.html", **options).read_text("utf-8")


def rebuilt(result, **names):
    exec(result.code, names)
    return names["pipe"]


@pytest.fixture(scope="module")
def table():
    X = uniform_table(600, "abc")
    X = X.set_axis(np.arange(600)[::-1]).assign(email=[f"user{i}@mail.test" for i in range(600)])
    y = np.where(a_and_b(X), ODD_NAME, "0 plain")
    with pytest.warns(UserWarning, match="identifiers"):
        return nl.explain(identity_network(), X, y, preprocessor=Planted(nearly_a_and_b)), X


def test_a_planted_rule_gets_a_decision_list(table):
    result, _ = table
    fresh = uniform_table(2000, "abc", seed=1).assign(email="")
    assert isinstance(result.pipeline[-1], nl.DecisionTreeGrounder)
    assert np.mean((result.rules.predict(fresh) == ODD_NAME) == a_and_b(fresh)) > 0.98


def test_fidelity_is_that_of_rows_that_no_step_saw(table):
    result, X = table
    assert sorted([*result.train_rows, *result.test_rows]) == list(range(600))
    held_out = X.iloc[result.test_rows]
    agrees = (result.rules.predict(held_out) == ODD_NAME) == nearly_a_and_b(held_out)
    assert result.fidelity == agrees.mean() < 1
    assert f"{agrees.mean():.1%} of 150 held-out rows" in str(result)


def test_the_printed_code_gives_the_same_rules(table):
    result, X = table
    pipe = rebuilt(result, model=identity_network(), preprocessor=Planted(nearly_a_and_b))
    assert result.code in str(result)
    with pytest.warns(UserWarning, match="identifiers"):
        pipe.fit(X.iloc[result.train_rows])
    assert pipe[-1].rules_ == result.rules


def test_the_report_cites_positions_in_all_of_x(table, tmp_path):
    result, X = table
    held_out = X.iloc[result.test_rows]
    differs = (result.rules.predict(held_out) == ODD_NAME) != nearly_a_and_b(held_out)
    failures = Parsed(page_of(result, tmp_path).partition('id="failures"')[2]).text
    assert {str(row) for row in result.test_rows[differs]} <= set(failures.split())


def test_the_notebook_shows_the_saved_page_and_names_stay_text(table, tmp_path):
    result, _ = table
    view, page = result._repr_html_(), page_of(result, tmp_path)
    framed = html.unescape(re.search(r'srcdoc="([^"]*)"', view)[1])
    assert framed.replace('<base href="about:srcdoc">', "") == page
    assert Parsed(view).tags == {"iframe"}
    assert "script" not in Parsed(page).tags
    assert ODD_NAME in Parsed(page).text


def test_no_identifier_is_shown_or_stored(table, tmp_path):
    result, _ = table
    assert "mail.test" not in page_of(result, tmp_path) + str(result)
    assert b"mail.test" not in pickle.dumps(result)


def test_only_a_page_is_saved_and_only_the_pipeline_is_audited(table, tmp_path):
    result, X = table
    with pytest.raises(ValueError, match=r"result\.rules\.save"):
        result.save(tmp_path / "rules.json")
    with pytest.raises(TypeError, match=r"pass result\.pipeline"):
        nl.evaluate(result, X)


def test_a_sum_of_many_columns_gets_a_scorecard():
    network = nn.Sequential(nn.Linear(8, 1, bias=False), identity_network())
    nn.init.ones_(network[0].weight)
    result = nl.explain(network, uniform_table(1000, "abcdefgh"), random_state=0)
    assert isinstance(result.pipeline[-1], nl.ScorecardGrounder)
    assert result.fidelity > 0.85


def test_a_regressor_is_told_a_target_that_works():
    X = uniform_table(200, "ab")
    y = 1000 + X["a"]
    model = MLPRegressor(hidden_layer_sizes=(4,), solver="lbfgs", random_state=0).fit(X, y)
    with pytest.raises(ValueError, match="regressor") as error:
        nl.explain(model, X, y)
    line = re.search(r"explain\(model, X, target=(.*)\)\.", str(error.value))[1]
    target = eval(line, {"neurologic": nl})
    assert 0.4 < np.mean(model.predict(X) > target.edges[0]) < 0.6
    result = nl.explain(model, X, y, target=target, random_state=0)
    assert result.fidelity > 0.9
    assert rebuilt(result, model=model)[0].target == target
    accuracy = np.mean((model.predict(X) >= target.edges[0]) == (y >= target.edges[0]))
    for truth in y, np.digitize(y, target.edges):
        assert nl.evaluate(result.pipeline, X, truth)["accuracy"]["network"] == accuracy


@pytest.mark.parametrize("y", [None, np.linspace(49, 51, 100)], ids=["without y", "with y"])
def test_a_plain_module_with_one_output_is_told_a_target_too(y):
    network = mlp(2, 4, 1)
    nn.init.constant_(network[-1].bias, 50)
    with pytest.raises(ValueError, match=r"Bands\(\[(49|50)\.\d+\]\)"):
        nl.explain(network, uniform_table(100, "ab"), y)


class WordNet(nn.Module):
    """Class 1 where one token occurs. Each token has a neuron of its own."""

    def __init__(self, size, trigger):
        super().__init__()
        self.embedding = nn.Embedding.from_pretrained(torch.eye(size))
        self.head = nn.Linear(size, 2)
        self.head.weight.data = 8 * torch.eye(size)[[trigger]] * torch.tensor([[0.0], [1.0]])
        self.head.bias.data = torch.tensor([4.0, 0.0])

    def forward(self, input_ids):
        return self.head(self.embedding(input_ids)).amax(1)


@pytest.fixture(scope="module")
def texts():
    tokenizer = word_tokenizer()
    network = WordNet(len(tokenizer), tokenizer.convert_tokens_to_ids("##ful"))
    X = [f"{text} person{i}x" for i, text in enumerate(sentences(200))]
    options = {"tokenizer": tokenizer, "class_names": ["fine", "bad"], "random_state": 0}
    return nl.explain(network, X, **options)


def test_texts_get_concepts_and_word_rules(texts):
    assert texts.rules.predict([f"{FILLER[0]} awful", FILLER[0]]).tolist() == ["bad", "fine"]
    assert texts.fidelity == 1
    assert "- bad (100%): awful" in str(texts)


def test_texts_are_quoted_only_where_that_is_asked_for(texts, tmp_path):
    assert "person" in page_of(texts, tmp_path)
    quiet = page_of(texts, tmp_path, quote_rows=False)
    assert not re.search(r"person\d", quiet)
    assert not re.search(rb"person\d", stored := pickle.dumps(texts))
    assert page_of(pickle.loads(stored), tmp_path) == quiet


def test_token_ids_are_not_taken_for_a_table():
    ids = np.random.default_rng(0).integers(20, size=(200, 10))
    result = nl.explain(WordNet(20, 7), ids, random_state=0)
    assert isinstance(result.pipeline[-1], nl.DNFRuleLearner)
    assert result.fidelity == 1
    assert result.pipeline[0].concepts_["name"].str.startswith("concept").all()


def test_signals_are_drawn(tmp_path):
    signals = torch.rand(80, 3, 16) / 4
    signals[::2, 0, 5] = 1
    network = nn.Sequential(nn.Unflatten(2, (1, 16)), spot_detector())
    page = page_of(nl.explain(network, signals, random_state=0), tmp_path)
    peak = re.findall(r'<polyline points="(?:\S+ ){5}(\S+)', page)
    assert "5,0" in peak  # the top of the plot


def spot_detector():
    """Class 1 where a pixel is very red."""
    network = nn.Sequential(
        nn.Conv2d(3, 3, 1), nn.ReLU(), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(3, 2)
    )
    network[0].weight.data = torch.eye(3)[:, :, None, None]
    network[0].bias.data = torch.tensor([-0.5, 0, 0])
    network[4].weight.data = torch.tensor([[0.0, 0, 0], [20, 0, 0]])
    network[4].bias.data = torch.tensor([5.0, 0])
    return network


def test_images_are_sampled_and_get_concepts_with_crops(tmp_path, monkeypatch):
    monkeypatch.setattr(recipes, "_MOST_ROWS", 200)
    images = torch.rand(300, 3, 8, 8) / 4
    images[::2, 0, 2:4, 2:4] = 1
    result = nl.explain(spot_detector(), TensorDataset(images), concepts=4, random_state=0)
    page = page_of(result, tmp_path)
    assert result.fidelity == 1
    assert len(result.pipeline[0].concepts_) == 4
    assert len(result.train_rows) + len(result.test_rows) == 200
    assert "200 of 300" in " ".join(str(result).split())
    assert "200 of 300" in page
    assert "A possible shortcut to \u201c1\u201d" in page
    assert "<img" in page
    assert "<img" not in page_of(result, tmp_path, quote_rows=False)


def test_the_audits_share_one_pass_over_the_held_out_rows():
    images = torch.rand(80, 3, 8, 8) / 4
    images[::2, 0, 2:4, 2:4] = 1
    pipe = nl.explain(spot_detector(), images, concepts=4, random_state=0).pipeline
    context = AuditContext.of(pipe, images, "test")
    whole = context.response
    pipe[0].model.register_forward_pre_hook(lambda *_: pytest.fail("It ran again."))
    sample = context.sample(10, 0).response
    rows = some_of(80, 10, 0)
    assert np.array_equal(sample.table, whole.table.iloc[rows])
    assert sample.outputs.predictions.tolist() == (rows % 2 == 0).tolist()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"X": uniform_table(39)}, ValueError, "at least 40 rows.*X has 39"),
        ({"X": pd.DataFrame({"text": sentences()})}, ValueError, "Pass that column itself"),
        ({"y": np.ones((100, 3))}, ValueError, "3 columns.*Threshold"),
        ({"y": "label"}, TypeError, "Pass the column itself"),
        ({"model": None}, TypeError, "needs a model"),
        ({"layers": 1}, TypeError, "Did you mean 'layer'"),
        ({"y": [0, 1]}, ValueError, "100 rows but y has 2"),
        ({"y": ["x", "y", "z", "x"] * 25}, ValueError, "do not match the network's classes"),
        ({"y": pd.Series([0, 1] * 50)[::-1]}, ValueError, "another order"),
        ({"model": nn.Sequential(mlp(5, 4, 4), nn.Unflatten(1, (2, 2)))}, ValueError, "target="),
    ],
)
def test_bad_input_is_refused_before_the_fit(options, error, message, monkeypatch):
    monkeypatch.setattr(nl.DNFRuleLearner, "fit", lambda *_: pytest.fail("It got this far."))
    with pytest.raises(error, match=message):
        nl.explain(**{"model": mlp(5, 4, 2), "X": uniform_table(100)} | options)


def test_a_class_for_each_row_is_told_to_group_them():
    warns = pytest.warns(UserWarning, match="none of the classes")
    with warns, pytest.raises(ValueError, match=r"75 classes on 75 rows.*Groups"):
        nl.explain(nn.Sequential(nn.ReLU(), nn.Identity()), np.eye(100) * 9, layer="0")


def test_inner_bars_show_only_inside_the_one_display(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", 0)
    with progress.stages(2) as start:
        start("Reading")
        with progress.progress_bar("Counting", 3, "step") as bar:
            time.sleep(0.15)  # a bar redraws at most ten times a second
            bar.update()
    drawn = [line for line in re.split("[\r\n]", capsys.readouterr().err) if "ounting" in line]
    assert "counting 1/3" in drawn[-1]
    assert all(line.startswith("Reading") for line in drawn)
