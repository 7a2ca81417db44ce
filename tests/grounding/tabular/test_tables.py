import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.pipeline import make_pipeline
from toys import a_and_b, mlp, planted_pipeline, uniform_table

from neurologic import (
    DecisionTreeGrounder,
    DNFRuleLearner,
    PredicateExtractor,
    RuleSet,
    SynthesisGrounder,
    TableGrounder,
)
from neurologic.grounding.tabular.substitution import as_formula, substitute, true_cases
from neurologic.grounding.tabular.synthetic import with_new_rows
from neurologic.logic import AtLeast, Call, Clause, Column, Compare, IsTrue, Sum
from neurologic.logic.rows import Rows
from neurologic.logic.simplify import RowSets

QUICK = {"synthetic_rows": 3000, "effort": 0.2, "random_state": 0}
TRAIN, TEST = uniform_table(1000), uniform_table(2000, seed=1)
BOTH = pytest.mark.parametrize("cls", [DecisionTreeGrounder, SynthesisGrounder])


def fit(rule, grounder, train=TRAIN):
    return planted_pipeline(rule, grounder).fit(train)[-1]


def columns_of(rules):
    return {name for clause in rules.clauses for name in clause.columns}


def people(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age (years)": rng.integers(18, 80, n_rows),
            "job": rng.choice(["cook", "clerk", "pilot", "nurse"], n_rows),
            "income": rng.normal(30_000, 5000, n_rows),
            "member": rng.random(n_rows) < 0.5,
        },
        index=np.zeros(n_rows, dtype=int),
    )
    return frame.assign(income=frame["income"].mask(rng.random(n_rows) < 0.2))


@BOTH
@pytest.mark.parametrize("n_columns", [5, 200])
def test_recovers_xor(cls, n_columns):
    names = [f"x{index}" for index in range(n_columns)]
    train, test = uniform_table(1000, names), uniform_table(1000, names, seed=1)
    grounder = fit(lambda t: (t.x1 > 0) ^ (t.x3 > 0), cls(max_clauses=3, **QUICK), train)
    assert grounder.score(test) > 0.98
    assert columns_of(grounder.rules_) == {"x1", "x3"}


@pytest.mark.parametrize(
    ("rule", "shown"),
    [
        (lambda t: t.a**2 + t.b**2 < 0.5, "^2"),
        (lambda t: (t.a - 0.3) ** 2 + (t.b + 0.2) ** 2 < 0.4, "(a - 0.3)^2"),
        (lambda t: t.a - 0.5 * t.b > 0.1, "a - 0.5 * b"),
        (lambda t: t.b > 0.5 * np.sin(6 * t.a), "sin("),
        (lambda t: t.a * t.b > 0.1, " * "),
    ],
    ids=["disc", "shifted disc", "diagonal", "sine", "product"],
)
def test_synthesis_recovers_a_boundary_in_one_condition(rule, shown):
    grounder = fit(rule, SynthesisGrounder(random_state=0))
    assert grounder.score(TEST) > 0.98
    assert grounder.rules_.n_conditions == 1
    assert columns_of(grounder.rules_) == {"a", "b"}
    assert shown in str(grounder.rules_)


@BOTH
@pytest.mark.parametrize("refine", [True, False])
def test_recovers_a_category_with_a_threshold(cls, refine):
    def rule(t):
        return (t["job"] == "pilot") & (t["age (years)"] > 40)

    grounder = fit(rule, cls(refine=refine, **QUICK), people(800))
    assert grounder.score(people(1000, seed=1)) == 1
    assert grounder.groundings_["agreement"].tolist() == pytest.approx([1])
    assert grounder.rules_.n_conditions == 2
    assert "'pilot'" in str(grounder.rules_)
    assert any(f"`age (years)` {sign} 40 " in str(grounder.rules_) for sign in (">", "<="))


@BOTH
@pytest.mark.parametrize("refine", [True, False])
def test_missing_values(cls, refine):
    grounder = fit(
        lambda t: t["income"].isna() & t["member"], cls(refine=refine, **QUICK), people(600)
    )
    assert grounder.score(people(500, seed=1)) == 1
    assert "missing" in str(grounder.rules_)
    assert grounder.rules_.n_conditions == 2


def test_synthesis_prefers_a_plain_column_and_uses_own_functions():
    assert fit(lambda t: t.a > 0.25, SynthesisGrounder(**QUICK)).rules_.clauses[0].conditions[
        0
    ].formula == Column("a")

    def stripes(x):
        return np.floor(x * 7) % 2

    grounder = fit(lambda t: stripes(t.c) > 0, SynthesisGrounder(functions=[stripes], **QUICK))
    assert grounder.score(TEST) == 1
    assert "stripes(c)" in str(grounder.rules_)


@pytest.mark.parametrize("max_columns", [1, 2, 4])
def test_max_columns_holds(max_columns):
    grounder = fit(
        lambda t: t.sum(axis=1) > 0,
        SynthesisGrounder(max_columns=max_columns, max_clauses=3, **QUICK),
    )
    widths = [len(c.columns) for clause in grounder.rules_.clauses for c in clause.conditions]
    assert max(widths) == max_columns


@BOTH
@pytest.mark.parametrize("refine", [True, False])
def test_caps_hold_and_the_seed_decides(cls, refine):
    def run():
        return fit(
            lambda t: t.abs().sum(axis=1) > 2.5,
            cls(max_clauses=3, max_length=2, refine=refine, **QUICK),
        )

    rules = run().rules_
    assert rules.n_clauses <= 3
    assert rules.to_frame()["length"].max() <= 2
    assert run().rules_ == rules


def test_size_is_chosen_from_the_curve():
    def three_boxes(t):
        return (
            ((t.a > 0.3) & (t.b > 0.3)) | ((t.c > 0.4) & (t.d > 0.3)) | ((t.e > 0.5) & (t.a < -0.2))
        )

    grounder = fit(three_boxes, DecisionTreeGrounder(**QUICK))
    assert (
        grounder.size_curve_.query("chosen")["clauses"].tolist()
        == [4]
        == [grounder.rules_.n_clauses]
    )
    assert grounder.size_curve_["fidelity"].iloc[0] < 0.9 < 0.99 < grounder.score(TEST)


def test_a_rare_class_survives_sampling(monkeypatch):
    monkeypatch.setattr("neurologic.grounding.tabular.sample._MAX_ROWS", 2000)

    def corner(t):
        return (t.a > 0.85) & (t.b > 0.85)

    grounder = fit(corner, DecisionTreeGrounder(**QUICK), uniform_table(20_000))
    assert (
        grounder.evaluate(uniform_table(20_000, seed=1)).loc["refined rules", "balanced_fidelity"]
        > 0.95
    )


def test_many_classes_from_ready_activations():
    y = (TRAIN.a > 0) * 3 + np.digitize(TRAIN.b, [-0.3, 0.3])
    pipe = make_pipeline(
        PredicateExtractor(), DNFRuleLearner(random_state=0), DecisionTreeGrounder(**QUICK)
    )
    assert pipe.fit(TRAIN, y).score(TRAIN, y) == 1
    assert (pipe[-1].rules_.n_clauses, pipe[-1].n_synthetic_) == (6, 0)


@pytest.mark.parametrize(
    "convert", [np.asarray, lambda t: torch.tensor(t.to_numpy()), lambda t: t.set_axis([7], axis=1)]
)
def test_a_single_unnamed_feature(convert):
    rows = convert(TRAIN[["a"]])
    grounder = fit(lambda t: np.asarray(t)[:, 0] > 0.5, DecisionTreeGrounder(**QUICK), rows)
    assert grounder.score(rows) == 1
    assert grounder.n_synthetic_ == 3000


def test_scope_class_grounds_on_the_predicates_own_class():
    grounder = fit(a_and_b, DecisionTreeGrounder(scope="all", refine=False))
    assert columns_of(grounder.groundings_["rules"][0]) == {"a", "b"}
    with pytest.warns(UserWarning, match="only a constant"):  # a pure predicate always holds there
        grounder = fit(a_and_b, DecisionTreeGrounder(scope="class", refine=False))
    assert grounder.groundings_["formula"].tolist() == ["true"]


def test_substitution_equals_running_one_stage_after_the_other():
    def above(name, threshold):
        return Compare(Column(name), ">", threshold)

    groundings = {
        "p": RuleSet([Clause((above("a", 0), above("b", 0)), True), Clause((), False)]),
        "q": RuleSet(
            [
                Clause((above("c", 0.5),), False),
                Clause((above("a", -0.5),), True),
                Clause((), False),
            ]
        ),
        "r": RuleSet([Clause((above("d", 0), above("e", 0)), False), Clause((), True)]),
    }
    p, q, r = map(IsTrue, "pqr")
    vote = AtLeast(2, (p, q, r), "all")
    hidden = RuleSet(
        [Clause((p, ~q), "x"), Clause((~vote, r), "y"), Clause((vote,), "z"), Clause((), "w")]
    )
    truth = pd.DataFrame({name: rules.predict(TRAIN) for name, rules in groundings.items()})
    substituted = RuleSet(substitute(hidden, groundings, RowSets(Rows(TRAIN))))
    assert substituted.predict(TRAIN).tolist() == hidden.predict(truth).tolist()
    cases = [RuleSet(true_cases(rules, RowSets(Rows(TRAIN)))) for rules in groundings.values()]
    assert [rules.predict(TRAIN).tolist() for rules in cases] == truth.T.to_numpy().tolist()
    formulas = ["a > 0 and b > 0", "c <= 0.5 and a > -0.5", "d <= 0 or e <= 0"]
    assert [*map(as_formula, cases)] == formulas


def test_synthetic_rows_are_valid_and_keep_correlations():
    frame = people(1500).astype({"job": "category"}).reset_index(drop=True)
    frame["twin"] = frame["age (years)"] + np.random.default_rng(1).normal(0, 8, len(frame))
    near = with_new_rows(Rows(frame), 7500, list(frame), np.random.default_rng(0))[0][1500:4500]
    assert near.dtypes.equals(frame.dtypes)
    assert all(near[name].isin(frame[name]).all() for name in frame)
    pd.testing.assert_frame_equal(
        near.corr(numeric_only=True), frame.corr(numeric_only=True), atol=0.05
    )
    assert len(near.merge(frame)) < 100


def test_a_grounder_of_ones_own():
    wave = Compare(Call("sin", (Sum(((9.0, Column("a")),)),)), ">", 0)  # no column could do as well

    class Waves(TableGrounder):
        def ground(self, X, holds, rng):
            label = holds[np.sin(9 * X["a"]) > 0].mean() > 0.5
            return RuleSet([Clause((wave,), label), Clause((), not label)])

    def rule(t):
        return np.sin(9 * t.a) > 0

    for refine in (False, True):
        grounder = fit(rule, Waves(max_clauses=2, refine=refine, **QUICK))
        assert [one.formula for one in grounder.rules_.clauses[0].conditions] == [wave.formula]
        assert grounder.score(TEST) > 0.99
    assert fit(rule, DecisionTreeGrounder(max_clauses=2, **QUICK)).score(TEST) < 0.8


def test_a_grounder_that_returns_something_else_is_refused():
    class Wrong(TableGrounder):
        def ground(self, X, holds, rng):
            return RuleSet([Clause((), "yes")])

    with pytest.raises(TypeError, match="a RuleSet of True and False"):
        fit(a_and_b, Wrong())


def test_bad_input():
    with pytest.raises(
        ValueError, match=r"make_pipeline\(PredicateExtractor\(model\), DNFRuleLearner"
    ):
        DecisionTreeGrounder().fit(TRAIN, a_and_b(TRAIN))
    with pytest.raises(ValueError, match="max_clauses must be an integer"):
        fit(a_and_b, DecisionTreeGrounder(max_clauses=0))
    with pytest.raises(ValueError, match="needs a name of its own"):
        fit(a_and_b, SynthesisGrounder(functions=[lambda x: x]))
    with pytest.raises(ValueError, match="A function takes one numpy array per column"):
        fit(a_and_b, SynthesisGrounder(functions={"broken": lambda x: x[:3]}))
    images, network = torch.randn(20, 2, 2), torch.nn.Sequential(torch.nn.Flatten(), *mlp(4, 4, 2))
    pipe = make_pipeline(PredicateExtractor(network), DNFRuleLearner(), DecisionTreeGrounder())
    with pytest.raises(ValueError, match="needs rows of a table"):
        pipe.fit(images, images[:, 0, 0] > 0)


def test_float32_thresholds_keep_clear_of_the_values():
    tenths = pd.DataFrame({"x": np.arange(-30, 30).repeat(5) / 10})
    grounder = fit(lambda t: t.x > 0.35, DecisionTreeGrounder(**QUICK), tenths.astype("float32"))
    assert grounder.rules_.predict(tenths).tolist() == (tenths.x > 0.35).tolist()


def test_evaluate_warns_where_the_network_gives_one_class():
    grounder = fit(a_and_b, DecisionTreeGrounder(**QUICK))
    with pytest.warns(UserWarning, match=r"pass pipe\[:-1\].transform"):
        grounder.evaluate(TEST + 100)
