import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from sklearn.pipeline import make_pipeline
from toys import (
    Parsed,
    a_and_b,
    identity_network,
    kind_or_gap,
    mlp,
    planted_pipeline,
    uniform_table,
)

import neurologic as nl
from neurologic import DNFRuleLearner, PredicateExtractor, ScorecardGrounder

X, NEW = uniform_table(800), uniform_table(500, seed=1)
WEIGHTS = np.array([3, -2.5, 2, 1.5, 0])


def card(**options):
    return ScorecardGrounder(**{"max_lines": 4, "synthetic_rows": 800, "random_state": 0} | options)


def weighted_sum(rows):
    return (rows[list("abcde")].to_numpy() @ WEIGHTS)[:, None]


def additive(grounder, method="vote"):
    extractor = PredicateExtractor(identity_network(), preprocessor=weighted_sum)
    return make_pipeline(extractor, DNFRuleLearner(method=method, random_state=0), grounder)


@pytest.fixture(scope="module")
def pipe():
    return additive(card(max_lines=16), "points").fit(X)


@pytest.mark.parametrize("y", [None, a_and_b(X).astype(int)])
def test_a_planted_rule_takes_one_line(y):
    fitted = planted_pipeline(a_and_b, card()).fit(X, y)[-1]
    assert sorted(fitted.scorecard_["line"].item().split(" and ")) == ["a > 0", "b > -0.5"]
    assert fitted.size_curve_.query("chosen")["lines"].item() == 1
    assert ((fitted.decision_function(NEW) > 0) == a_and_b(NEW)).all()


def test_columns_that_matter_only_together():
    fitted = planted_pipeline(lambda rows: rows["a"] * rows["b"] > 0, card()).fit(X)
    assert fitted.score(NEW) > 0.98


def test_missing_values_and_categories_but_no_rare_one():
    table = X.assign(kind=np.resize(["x", "y", "z", None], len(X)), d=X["d"].where(X["e"] < 0.5))
    table.loc[:1, "kind"] = "Ada"
    fitted = planted_pipeline(lambda rows: kind_or_gap(rows) | (rows["kind"] == "Ada"), card())
    rules = fitted.fit(table)[-1].rules_
    assert (rules.predict(table[2:]) == kind_or_gap(table[2:])).all()
    assert sorted(rules.used_columns) == ["d", "kind"]
    assert "Ada" not in str(rules)


def test_many_classes():
    network = mlp(4, 4, 4)
    identity = {"weight": torch.eye(4), "bias": torch.zeros(4)}
    network.load_state_dict({f"{i}.{key}": identity[key] for i in (0, 2) for key in identity})

    def quadrant(rows):
        return np.eye(4)[2 * (rows["a"] > 0) + (rows["b"] > 0.3)]

    extractor = PredicateExtractor(network, preprocessor=quadrant, class_names=list("wxyz"))
    fitted = make_pipeline(extractor, DNFRuleLearner(), card()).fit(X)[-1]
    assert fitted.score(NEW) > 0.99
    assert (fitted.classes_[fitted.decision_function(NEW).argmax(1)] == fitted.predict(NEW)).all()
    assert {tuple(sorted(names)) for names in fitted.explain(NEW)["reasons"]} <= {("a", "b"), ()}
    with pytest.raises(ValueError, match="cls must be one of"):
        nl.report.plot_scorecard(fitted)


def test_a_regressor_in_its_own_units():
    def price(rows):
        return (200_000 + 50_000.0 * (rows["a"] > 0.5) - 20_000 * (rows["b"] > 0)).to_frame()

    network = mlp(1, 2, 1)
    weights = {
        "0.weight": [[1.0], [-1]],
        "0.bias": [0.0, 0],
        "2.weight": [[1.0, 0]],
        "2.bias": [0.0],
    }
    network.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    bands = nl.targets.Bands([190_000, 240_000, 900_000])
    extractor = PredicateExtractor(network, preprocessor=price, target=bands)
    pipe = make_pipeline(extractor, DNFRuleLearner(), card()).fit(X)
    errors = pipe.decision_function(NEW) - price(NEW).squeeze()
    assert errors.abs().quantile(0.99) <= 200
    assert pipe[-1].scorecard_["points"].abs().tolist() == pytest.approx([50_000, 20_000], abs=100)
    assert pipe.predict_proba(NEW).shape == (len(NEW), 4)
    r_squared = 1 - (errors**2).mean() / price(NEW).squeeze().var(ddof=0)
    for scores in (pipe[-1].evaluate(NEW), nl.evaluate(pipe, NEW)):
        assert scores["r_squared"]["scorecard"] == pytest.approx(r_squared)


def test_reasons_are_the_networks_or_none(pipe):
    explained = pipe[-1].explain(NEW)
    assert (explained["network"] == (NEW @ WEIGHTS > 0)).all()
    differs = explained["prediction"] != explained["network"]
    assert 0 < differs.mean() < 0.1
    assert (differs == (explained["note"] != "")).all()
    assert not any(explained["reasons"][differs])
    sure = NEW @ WEIGHTS < -2
    assert np.mean(explained["reasons"][sure].str[0] == (NEW * WEIGHTS)[sure].idxmin(axis=1)) > 0.7
    earned = explained["lines"].map(lambda lines: sum(lines.values()))
    assert (pipe.decision_function(NEW) - earned).nunique() == 1  # the start


def test_the_card_in_print_plots_audits_and_the_report(pipe, tmp_path):
    assert pipe[-1].rules_.used_columns[0] == "a"
    assert "e" not in pipe[-1].rules_.used_columns
    assert len(nl.report.plot_scorecard(pipe[-1], ax=Figure().subplots()).patches) > 16
    assert nl.report.plot_size_curve(pipe[-1], ax=Figure().subplots()).get_xlabel() == "lines"
    text = Parsed(nl.write_report(pipe, NEW, tmp_path / "r.html", effects=False).read_text()).text
    assert "every row" in text
    assert "Try ScorecardGrounder" not in text
    assert nl.counterfactuals(pipe, NEW[:3])["changes"].map(len).min() > 0
    assert pickle.loads(pickle.dumps(pipe))[-1].rules_ == pipe[-1].rules_


def test_weights_choose_the_rows_to_follow():
    fitted = planted_pipeline(a_and_b, card(synthetic_rows=0))
    fitted.fit(X, scorecardgrounder__sample_weight=(X["b"] > -0.5) * 2.0)
    assert fitted[-1].rules_.used_columns == ["a"]


@pytest.mark.parametrize("cls", [ScorecardGrounder, nl.DecisionTreeGrounder])
def test_exclude(cls):
    size = {"max_lines": 3} if cls is ScorecardGrounder else {"effort": 0}
    pipe = additive(cls(exclude=["a"], synthetic_rows=300, random_state=0, **size)).fit(X)
    assert pipe[-1].n_synthetic_ == 300
    assert "a" not in pipe[-1].rules_.used_columns
    for baseline, rows in pipe[-1].baselines(NEW.drop(columns="a")).values():
        assert np.mean(baseline.predict(rows) == (NEW @ WEIGHTS > 0)) > 0.6
    with pytest.raises(ValueError, match="not columns of the table"):
        pipe.set_params(**{f"{cls.__name__.lower()}__exclude": "aa"}).fit(X)
    with pytest.raises(ValueError, match="leaves no column"):
        additive(cls(exclude=list("abcd"))).fit(X)


def test_a_linear_model_that_beats_a_list_is_named(tmp_path):
    pipe = additive(nl.DecisionTreeGrounder(max_clauses=3, effort=0, synthetic_rows=0)).fit(X)
    with pytest.warns(UserWarning, match="Try ScorecardGrounder"):
        assert nl.evaluate(pipe, NEW)["fidelity"]["linear model"] > 0.98
    page = nl.write_report(pipe, NEW, tmp_path / "r.html", effects=False).read_text()
    assert "Try ScorecardGrounder" in page
    assert "linear model" not in pipe[-1].evaluate(NEW).index


def test_no_value_of_an_identifier_is_kept():
    numbers = np.random.default_rng(0).choice(10**8, len(X), replace=False) + 10**8
    table = pd.DataFrame({"account": numbers, "a": X["a"]})
    pipe = planted_pipeline(lambda rows: (rows["account"] > 1.5e8) & (rows["a"] > 0), card())
    stored = pickle.dumps(vars(pipe.fit(table)[-1]) | {"_predicate_set": None})
    assert not any(np.float64(n).tobytes() in stored or n.tobytes() in stored for n in numbers)
    assert not any(str(n) in str(pipe[-1].rules_) for n in numbers)
