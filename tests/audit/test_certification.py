import json
import pickle
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import binomtest
from sklearn.pipeline import make_pipeline
from toys import Adding, Parsed, identity_network, planted_pipeline, sentences, uniform_table

import neurologic as nl
from neurologic.logic import Clause, Column, Compare, RuleSet
from neurologic.targets import Bands

pytestmark = pytest.mark.filterwarnings("ignore")


def people(count, seed):
    rng = np.random.default_rng(seed)
    return uniform_table(count, "abc", seed).assign(
        kind=rng.choice(["x", "y"], count),
        gaps=rng.choice([np.nan, 0, 1], count),
        town=rng.choice(["Ayr", "Ely"], count),  # which the network does not read
        customer_id=rng.permutation(count) * 7 + 91_000_001,
    )


def total(rows):
    small = 0.1 * rows["gaps"].fillna(0) + 0.01 * (rows["customer_id"] % 2)
    return rows["a"] + 0.6 * rows["b"] + 0.3 * rows["c"] + 0.2 * (rows["kind"] == "y") + small


def verdict(rows):
    return total(rows) > 0


def fitted(*grounder):
    train = people(800, 0)
    train.loc[0, "kind"] = "Ann Onym"
    return planted_pipeline(verdict, *grounder).fit(train)


@pytest.fixture(scope="module")
def card():
    return fitted(nl.ScorecardGrounder(max_lines=6, synthetic_rows=0, random_state=0))


@pytest.fixture(scope="module")
def rules(card):
    return nl.certify(card, people(1500, 1), precision=0.97)


def precision_of(rules, rows, expected):
    given = rules.predict(rows)
    return np.mean((given == np.asarray(expected))[pd.notna(given)])


def test_the_guarantee_holds_where_choosing_by_measured_precision_fails(card):
    """The uncertified card falls just short of the target, which is the hardest case."""
    world = people(60_000, 2)
    target = precision_of(card[-1].rules_, world, verdict(world)) + 0.003
    misses = naive_misses = 0
    for seed in range(10, 50):
        X = people(500, seed)
        rules = nl.certify(card, X, precision=target, confidence=0.9)
        misses += precision_of(rules, world[:15_000], verdict(world[:15_000])) < target
        naive_misses += nl.fidelity(card, X) >= target
    assert misses <= 4 < naive_misses


def test_the_certificate_matches_a_count_by_hand(rules):
    X = people(1500, 1)
    answered, expected = pd.notna(rules.predict(X)), verdict(X).to_numpy()
    certificate = rules.certificate
    assert 0.4 < certificate.answered == answered.mean() < 1
    assert dict(certificate.by_class) == {k: answered[expected == k].mean() for k in (0, 1)}
    hits = int(np.sum(rules.predict(X) == expected))
    assert binomtest(hits, int(answered.sum()), 0.97, "greater").pvalue < 0.05 / 10
    for shown in (str(rules), Parsed(rules._repr_html_()).text):
        assert "at least 97% of the answers agree with the network, with 95% confidence" in shown
        assert f"Answered {answered.mean():.1%} of 1,500 test rows" in shown


def test_rows_unlike_the_training_rows_get_no_answer(rules):
    X = people(200, 3)
    usual = X[pd.notna(rules.predict(X)) & X["gaps"].isna()]
    for change in ({"kind": "z"}, {"kind": "Ann Onym"}, {"a": 9}, {"b": -np.inf}, {"c": np.nan}):
        assert rules.predict(usual.assign(**change)).tolist() == [None] * len(usual)
    assert len(usual)
    assert pd.notna(rules.predict(usual.assign(town="Rye"))).all()


def test_no_private_value_is_stored(card, rules, tmp_path):
    familiar = card[-1].familiar_conditions()
    rules.save(tmp_path / "rules.json")
    for stored in ((tmp_path / "rules.json").read_bytes(), pickle.dumps(familiar)):
        assert not any(word in stored for word in (b"Ann Onym", b"Ayr", b"9100"))
    assert "customer_id" not in rules.used_columns


def test_an_edit_drops_the_certificate(rules, tmp_path):
    rules.save(path := tmp_path / "rules.json")
    text = path.read_text()
    assert RuleSet.load(path).certificate == pickle.loads(pickle.dumps(rules)).certificate
    assert rules.measured(people(50, 3), np.zeros(50)).certificate == rules.certificate is not None
    assert replace(rules, clauses=rules.clauses[1:]).certificate is None
    edits = [
        lambda file: file["clauses"].pop(0),
        lambda file: file["clauses"][-1].update(then=None),
        lambda file: file["clauses"][1]["if"][0].update(limit=12345),
        lambda file: file["points"][0]["scores"][1].update(start=12345),
        lambda file: file["certificate"].update(precision=0.999),
    ]
    for edit in edits:
        edit(file := json.loads(text))
        path.write_text(json.dumps(file))
        assert RuleSet.load(path).certificate is None


def test_refusals_say_what_would_pass(card):
    with pytest.raises(ValueError, match="199 of the 1,199 rows of X equal training rows"):
        nl.certify(card, pd.concat([people(1000, 1), people(800, 0)[1:200]]))
    with pytest.raises(ValueError, match=r"needs at least \d\d\d rows.* X has 100"):
        nl.certify(card, people(100, 1))
    for bad in ({"precision": 99}, {"precision": 1}, {"confidence": 0}):
        with pytest.raises(ValueError, match=f"{next(iter(bad))} must be"):
            nl.certify(card, people(100, 1), **bad)


def test_a_list_keeps_its_best_clauses_and_names_the_best_precision():
    pipe = fitted(
        nl.DecisionTreeGrounder(max_clauses=4, synthetic_rows=0, effort=0.1, random_state=0)
    )
    X, world = people(900, 1), people(20_000, 2)
    with pytest.raises(ValueError, match="The most that can be certified") as refusal:
        nl.certify(pipe, X, precision=0.994)
    best = float(str(refusal.value).split("precision=")[2].split(",")[0])
    rules = nl.certify(pipe, X, precision=best)
    assert precision_of(rules, world, verdict(world)) >= best
    assert rules.certificate.answered < 0.9
    with pytest.raises(ValueError, match="The most that can be certified"):
        nl.certify(pipe, X, precision=best + 1e-4)


def test_hidden_rules_and_rows_that_repeat_by_chance():
    train, X = (uniform_table(600, "ab", seed).round() for seed in (0, 1))
    pipe = planted_pipeline(lambda rows: rows["a"] > 0).fit(train)
    assert (nl.certify(pipe, X, precision=0.95).predict(pipe[0].transform(X)) == (X["a"] > 0)).all()
    with pytest.raises(ValueError, match="equal training rows"):
        nl.certify(pipe, train[:500], precision=0.95)


def test_a_regressor_abstains_near_the_edge_of_a_band():
    def inputs(rows):
        return np.c_[rows["a"] + 0.5 * rows["b"] + 2]

    network = identity_network()
    network[2] = type(network[2])(2, 1)
    network[2].weight.data[:], network[2].bias.data[:] = 1, -2
    pipe = make_pipeline(
        nl.PredicateExtractor(network, preprocessor=inputs, target=Bands([-0.5, 0.5])),
        nl.DNFRuleLearner(random_state=0),
        nl.ScorecardGrounder(max_lines=10, synthetic_rows=0, random_state=0),
    ).fit(uniform_table(500, "ab"))
    rules = nl.certify(pipe, X := uniform_table(1500, "ab", 1), precision=0.97)
    distance = (rules.totals(X)["value"].abs() - 0.5).abs()
    answered = pd.notna(rules.predict(X))
    assert 0 < distance[~answered].max() <= distance[answered].min() + 1e-9
    assert set(map(repr, rules.explain(X)["prediction"])) >= {"None", "[-0.5, 0.5)"}


@pytest.mark.parametrize("form", ["sets", "points"])
def test_word_rules(form, tmp_path):
    network = Adding({"awful": 3, "plot": 1, "long": 1, "good": -1, "we": -1}, start=-0.5)
    pipe = make_pipeline(
        nl.PredicateExtractor(network, preprocessor=network.count),
        nl.DNFRuleLearner(random_state=0),
        nl.LexiconGrounder(form=form, random_state=0),
    ).fit(sentences(200))
    rules, fresh = nl.certify(pipe, sentences(400, 1), precision=0.9), sentences(1000, 2)
    assert precision_of(rules, fresh, network.count(fresh) @ network.weights.numpy() > 0.5) >= 0.9
    rules.save(tmp_path / "rules.json")
    assert RuleSet.load(tmp_path / "rules.json") == rules
    path = nl.write_report(pipe, fresh[:100], tmp_path / "report.html", rules=rules)
    assert "Certified: at least 90%" in path.read_text()


def test_evaluate_counts_abstentions_apart_from_errors(card):
    X = people(400, 3)
    low, high = Compare(Column("a"), "<=", -0.3), Compare(Column("a"), ">", 0.3)
    edited = RuleSet([Clause((low,), 0), Clause((high,), 1), Clause((), None)])
    scores = nl.evaluate(card, X, y=verdict(X).astype(int), rules=edited)
    given, sure = scores.loc["given rules"], X["a"].abs() > 0.3
    assert given["answered"] == sure.mean()
    assert given["fidelity"] == given["accuracy"] == ((X["a"] > 0) == verdict(X))[sure].mean()
    assert scores.loc["scorecard", "answered"] == 1
    with pytest.raises(ValueError, match="rules predict labels such as 'yes'"):
        nl.evaluate(card, X, rules=RuleSet([Clause((), "yes")]))
    with pytest.raises(TypeError, match="rules must be a RuleSet"):
        nl.evaluate(card, X, rules="rules.json")


def test_a_report_is_about_the_rows_that_get_an_answer(card, rules, tmp_path):
    X = people(400, 3)
    path = nl.write_report(card, X, tmp_path / "report.html", rules=rules, by="kind")
    text, answered = " ".join(Parsed(path.read_text()).text.split()), pd.notna(rules.predict(X))
    assert f"{answered.mean():.1%} of 400 rows" in text
    assert f"on {precision_of(rules, X, verdict(X)):.1%} of {answered.sum()} " in text
    assert "Certified: at least 97%" in text
    assert "could not be checked" not in text
    assert card[-1].rules_.certificate is None
    with pytest.raises(ValueError, match="answer none"):
        nl.write_report(card, X.assign(a=9), path, rules=rules)


def test_the_plot_shows_what_certify_returns(card, rules):
    plt.switch_backend("agg")
    bounds, answered = nl.report.plot_coverage(card, people(1500, 1)).lines[0].get_data()
    assert answered[bounds >= 0.97].max() == rules.certificate.answered
    plt.close("all")


def test_rows_that_cannot_be_checked_for_training_rows_are_refused():
    values = torch.linspace(-1, 1, 600)[:, None]
    data = torch.utils.data.TensorDataset(values)
    extractor = nl.PredicateExtractor(identity_network())
    pipe = make_pipeline(extractor, nl.DNFRuleLearner(random_state=0)).fit(data)
    with pytest.raises(ValueError, match="cannot be checked for training rows"):
        nl.certify(pipe, data, precision=0.9)
