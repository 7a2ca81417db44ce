from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.pipeline import make_pipeline
from toys import a_and_b, planted_pipeline, sentences, trigger_pipeline, uniform_table

import neurologic as nl
from neurologic import DNFRuleLearner, PredicateExtractor, RuleSet
from neurologic.logic import Clause, Concept, MostPoints, Points


def clusters(n_classes, per_class=20, seed=0):
    y = np.arange(n_classes * per_class) % n_classes
    centres = np.random.default_rng(0).normal(size=(n_classes, 200))
    return centres[y] + np.random.default_rng(seed + 1).normal(size=(len(y), 200)), y


@pytest.fixture(scope="module")
def many():
    return make_pipeline(PredicateExtractor(), DNFRuleLearner(method="points")).fit(*clusters(60))


def points_of(table, y, **options):
    learner = DNFRuleLearner(method="points").fit(table, y, **options)
    return learner.rules_.clauses[0].conditions[0].points


def by_column(points):
    return {name: {p.column: n for p, n in own.items()} for name, own in points.awards.items()}


def planted(n_rows):
    """Three classes, drawn from known logits. One predicate has a copy, and one is noise."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((n_rows, 5)) < 0.3, columns=[*"abcd", "noise"])
    logits = np.column_stack([3 * table.a + table.b, 2 * table.c, 2 * table.d + 1])
    return table.assign(copy=table.a), (logits + rng.gumbel(size=logits.shape)).argmax(1)


@pytest.mark.parametrize("n_rows", [12_000, 40_000])  # the longer table is sampled
def test_joint_points_are_the_planted_logits_and_count_a_copy_once(n_rows):
    points = points_of(*planted(n_rows))
    first, *others = by_column(points).values()
    assert list(first.values()) == [12, 4]
    assert list(first) in (["a", "b"], ["copy", "b"])
    assert others == [{"c": 8}, {"d": 8}]
    assert points.start == {"0": 0, "1": 0, "2": 4}


def test_joint_points_are_few_and_only_for_evidence():
    X, y = clusters(4, 300)
    table = pd.DataFrame(X + np.random.default_rng(5).normal(0, 4, X.shape) > 0).add_prefix("p")
    for name, own in by_column(points_of(table, y)).items():
        assert 8 <= len(own) <= 15
        assert list(own.values()) == sorted(own.values(), reverse=True)
        assert min(own.values()) > 0
        assert (table[y == int(name)].mean() > table[y != int(name)].mean())[list(own)].all()


def test_joint_points_follow_the_weights():
    table = pd.DataFrame({"p": [1, 0] * 100, "q": [0, 1] * 100})
    y = np.array([1, 0] * 50 + [0, 1] * 50)
    for weights, evidence in (([9, 1], ["p"]), ([1, 9], ["q"])):
        points = points_of(table, y, sample_weight=np.repeat(weights, 100))
        assert list(by_column(points)["1"]) == evidence


def test_many_classes_get_the_log_odds_worked_out_by_hand():
    y = np.arange(400) % 40
    points = points_of(pd.get_dummies(y, prefix="is"), y)
    # With two more rows on each side, the odds are 12 to 2 in the class, and 2 to 392 outside.
    assert by_column(points)["7"] == {"is_7": round(4 * np.log(12 / 2 * 392 / 2))}


def test_a_score_over_concepts_prints_as_a_list_with_its_start_last():
    awards = {
        "anger": {Concept("p", 0, 1, "damn/<b>"): 9, Concept("q", 1, 2, "a, b"): 7},
        "joy": {},
    }
    points = Points(awards, {"joy": 4})
    rules = RuleSet([Clause((MostPoints("anger", points),), "anger"), Clause((), "joy")])
    assert str(rules).splitlines()[2:4] == [
        "anger: damn/<b> +9, 'a, b' +7, starts at 0",
        "joy: starts at 4",
    ]
    assert "anger: damn/&lt;b&gt; +9, " in rules._repr_html_()


def test_a_concept_is_one_entry_of_a_score_whose_steps_add_up():
    low, high = Concept("p", 2, 1, "like ire (weak)", 0.2), Concept("q", 2, 9, "ire", 0.9)
    points = Points(
        {"anger": {Concept("r", 3, 4, "like oaths", 0.5): 8, high: 6, low: 3}, "joy": {}}
    )
    rules = RuleSet([Clause((MostPoints("anger", points),), "anger"), Clause((), "joy")])
    lines = str(rules).splitlines()
    assert lines[2] == "anger: ire +3 to +9, like oaths +8, starts at 0"
    assert lines[-2:] == [
        "  anger, ire (c2): +3 from 1 (20%), +9 from 9 (90%)",
        "  anger, like oaths (c3): +8 from 4 (50%)",
    ]


def test_the_legend_gives_each_concept_once_with_how_often_its_name_is_true():
    weak, strong = Concept("p", 2, 3.1, "ire (weak)", 0.8), Concept("q", 2, 10, "ire (strong)", 1)
    mark = Concept("r", 3, 1, "a mark")
    rules = RuleSet(
        [Clause((~strong, mark), 0), Clause((strong,), 1), Clause((weak,), 2), Clause((), 3)]
    )
    assert " ".join(str(rules).split()).endswith(
        "otherwise 3 where (with how often each name is true) "
        "ire is c2 >= 3.1 (weak, 80%) or 10 (strong, 100%), a mark is c3 >= 1"
    )


@pytest.mark.parametrize("method", ["tree", "vote", "points", "patterns", "positive"])
def test_a_class_may_have_no_predicates(method):
    y = np.arange(300) % 3
    X = np.eye(3)[y] + np.random.default_rng(0).normal(0, 0.1, (300, 3))
    X[1] = 0  # so that a pattern of class 1 is "none holds"
    whole = PredicateExtractor(top_k=1).fit_transform(X, y).provenance.predicate_set
    kept = whole.predicates[whole.predicates["class"] != 0]
    conditions = {name: whole.conditions[name] for name in kept["name"]}
    table = replace(whole, predicates=kept, conditions=conditions).transform(X)
    learner = DNFRuleLearner(method=method, min_length=1, random_state=0).fit(table, y)
    assert learner.score(table, y) > 0.99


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
