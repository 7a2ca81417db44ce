import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.pipeline import make_pipeline
from toys import a_and_b, planted_pipeline, sentences, trigger_pipeline, uniform_table

import neurologic as nl
from neurologic import DNFRuleLearner, PredicateExtractor, RuleSet


def clusters(n_classes, per_class=20, seed=0):
    y = np.arange(n_classes * per_class) % n_classes
    centres = np.random.default_rng(0).normal(size=(n_classes, 200))
    return centres[y] + np.random.default_rng(seed + 1).normal(size=(len(y), 200)), y


@pytest.fixture(scope="module")
def many():
    return make_pipeline(PredicateExtractor(), DNFRuleLearner(method="points")).fit(*clusters(60))


def test_points_are_the_log_odds_worked_out_by_hand():
    table = pd.DataFrame({"wings": [1] * 10 + [0] * 10, "fur": [0] * 10 + [1] * 10})
    rules = DNFRuleLearner(method="points").fit(table, ["bird"] * 10 + ["cat"] * 10).rules_
    # With two more rows on each side, the odds are 12 to 2: 4 * 2 * ln 6 and 4 * ln 6.
    assert "where [bird] starts at -7 and gets +14 for wings" in str(rules)
    assert rules.n_clauses == 2


def test_the_class_with_the_most_points_wins_and_the_rules_save(many, tmp_path):
    X, y = clusters(60, seed=1)
    table, rules = many[0].transform(X), many[-1].rules_
    points = rules.clauses[0].conditions[0].points
    totals = [
        points.start[name] + sum(n * table[member.column] for member, n in own.items())
        for name, own in points.awards.items()
    ]
    assert many.predict(X).tolist() == np.argmax(totals, axis=0).tolist()
    assert many.score(X, y) > 0.97
    rules.save(tmp_path / "rules.json")
    assert RuleSet.load(tmp_path / "rules.json") == rules


def test_many_classes_stay_readable(many, tmp_path):
    X, y = clusters(60, 5, seed=1)
    assert len(str(many[-1].rules_).splitlines()) < 50
    assert "54 such clauses before the last are not shown" in many[-1]._repr_html_()
    assert len(many[-1].rules_.to_frame()) == 60
    for row in many[-1].explain(many[0].transform(X[55:60])).itertuples():
        assert {name.split("_")[1] for name in row.values} == {str(row.prediction)}
    assert len(nl.report.plot_neuron(many[0], X, y, ax=Figure().subplots()).containers) == 2
    assert "56 more" in nl.write_report(many, X, tmp_path / "r.html", y=y).read_text("utf-8")


def test_one_slip_among_many_classes_is_no_worry_and_no_perfect_score(many, tmp_path):
    X, y = clusters(60, 40)
    right = np.flatnonzero(many.predict(X) == y)
    at = np.concatenate([right[y[right] != 7], right[y[right] == 7][:1], right[:1]])
    labels = np.append(y[at][:-1], 7)  # one of class 7's two rows is missed
    page = nl.write_report(many, X[at], tmp_path / "r.html", y=labels).read_text("utf-8")
    assert "often miss" not in page
    assert "<b>&gt;99.9%</b>" in page


def test_near_copies_do_not_outvote_a_class_being_rare():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10_000, 30))
    X[:, 1:8] = X[:, :1] + 0.3 * rng.normal(size=(10_000, 7))
    y = X[:, 0] > 2.3
    pipe = make_pipeline(PredicateExtractor(), DNFRuleLearner(method="points"))
    errors = pipe.fit(X[::2], y[::2]).predict(X[1::2]) != y[1::2]
    assert errors.sum() < y[1::2].sum() / 2


def test_a_method_that_does_far_worse_is_told_of_points(recwarn):
    table = PredicateExtractor().fit_transform(*clusters(60))
    with pytest.warns(UserWarning, match="method='points', they would"):
        DNFRuleLearner(random_state=0).fit(table, clusters(60)[1])
    DNFRuleLearner(random_state=0).fit(
        PredicateExtractor().fit_transform(*clusters(3)), clusters(3)[1]
    )
    assert not recwarn
    with pytest.raises(ValueError, match="a clause for each of 60 classes"):
        DNFRuleLearner(method="points", max_clauses=9).fit(table, clusters(60)[1])


def test_grounders_take_points_or_say_why_not():
    points = {"dnfrulelearner__method": "points"}
    for grounder in (
        nl.CausalTokenGrounder(templates=["exists"]),
        nl.LexiconGrounder(random_state=0),
    ):
        trigger_pipeline(grounder).set_params(**points).fit(sentences())
        assert grounder.top_words("bad", 1) == ["awful"]
    with pytest.raises(ValueError, match="cannot ground rules that count points"):
        planted_pipeline(a_and_b, nl.DecisionTreeGrounder()).set_params(**points).fit(
            uniform_table()
        )
