import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from sample_rules import FORMULA_RULES, KINDS, ODD, TABLE_RULES, WORD_RULES, halve, rows_for

from neurologic.logic import Call, Clause, Column, Compare, HasWord, IsTrue, RuleSet, Sum
from neurologic.logic.rounding import shortest_between
from neurologic.logic.rows import Rows

HAND_WORKED = pd.DataFrame(
    [
        (2.5, 9, "x", False, 0, "one"),  # the first clause that holds decides
        (1.0, 0, "x", False, 0, "none"),
        (np.nan, 0, None, False, 0, "it's two"),
        (np.nan, 0, "unseen", False, 0, "it's two"),
        (np.nan, np.nan, "x", False, 0, "three"),
        (0.0, np.nan, None, True, 2, "one"),
    ],
    columns=[*TABLE_RULES.columns, "expected"],
    index=list("uvwxyz"),
)


def test_hand_worked_rows():
    expected = HAND_WORKED["expected"].tolist()
    assert TABLE_RULES.predict(HAND_WORKED).tolist() == expected
    assert TABLE_RULES.predict(HAND_WORKED.iloc[:, ::-1]).tolist() == expected
    assert TABLE_RULES.predict(HAND_WORKED.iloc[:, :-1].to_numpy()).tolist() == expected
    assert TABLE_RULES.predict(HAND_WORKED[:0]).tolist() == []
    assert WORD_RULES.predict(rows_for("words")).tolist() == [
        "opening",
        "loud",
        "other",
        "tears",
        "other",
    ]


def test_print_and_size():
    assert str(TABLE_RULES).splitlines()[:2] == [
        """if 1 < a <= 2.5 and kind in {'x', "o'clock"} then one"""
        "  [covers 25.0%, precision 100.0%]",
        "else if a is missing and (kind is not 'x' or is missing) then it's two",
    ]
    assert str(FORMULA_RULES).endswith("\notherwise nothing")
    assert (TABLE_RULES.n_clauses, TABLE_RULES.n_conditions, TABLE_RULES.mean_length) == (
        5,
        9,
        2.25,
    )


def test_explain():
    explained = TABLE_RULES.explain(HAND_WORKED)
    assert explained["clause"].to_dict() == dict(zip("uvwxyz", [0, 4, 1, 1, 2, 3], strict=True))
    assert explained.loc["u", "values"] == {"a": 2.5, "kind": "x"}
    assert explained.loc["v", "rule"] == "otherwise"


@pytest.mark.parametrize("kind", KINDS)
def test_negation_is_exact(kind):
    rows = Rows(rows_for(kind))
    for condition in (one for clause in KINDS[kind].clauses for one in clause.conditions):
        assert ((~condition).holds(rows) != condition.holds(rows)).all()


def test_the_printed_formula_is_what_is_evaluated():
    frame = pd.DataFrame(np.random.default_rng(0).uniform(0.1, 3, (50, 2)), columns=["a", ODD])
    names = vars(np) | {"a": frame["a"], "b": frame[ODD], "halve": halve}
    for condition in (one for clause in FORMULA_RULES.clauses for one in clause.conditions):
        text = re.sub("`.*?`", "b", str(condition.formula)).replace("^", "**")
        np.testing.assert_allclose(eval(text, names), condition.formula.values(Rows(frame)))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("ratio", [1, 0]),
        ("log", [-1]),
        ("log", [0]),
        ("sqrt", [-1]),
        ("square", [1e200]),
        ("abs", [np.nan]),
    ],
)
def test_an_undefined_formula_fails_either_comparison(name, values):
    rows = Rows(np.array([values], dtype=float))
    formula = Call(name, tuple(map(Column, rows.columns)))
    assert not any(Compare(formula, operator, 0).holds(rows)[0] for operator in ("<=", ">"))
    assert Compare(formula, ">", 0, or_missing=True).holds(rows)[0]


@given(st.floats(allow_nan=False), st.floats(allow_nan=False), st.booleans())
def test_rounding_selects_the_same_rows(one, other, or_low):
    low, high = sorted([one, other])
    if low < high and max(abs(x) for x in (low, high, 0) if np.isfinite(x)) < 1e300:
        assert low <= shortest_between(low, high, or_low=or_low) < high


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(0.123, 0.138, 0.13), (-0.2, 7, 0), (1234, 2766, 2000), (1.2e-9, 1.4e-9, 1.3e-9)],
)
def test_rounding_is_short(low, high, expected):
    assert shortest_between(low, high) == expected


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (HAND_WORKED.rename(columns={"kind": "Kind"}), "Is 'Kind' meant to be 'kind'"),
        (HAND_WORKED.assign(a="many"), "'a' must hold numbers"),
        (HAND_WORKED.assign(a=pd.Timestamp("2020-01-01")), "'a' must hold numbers"),
        (HAND_WORKED.assign(grade="1"), "Convert it to the type used in fit"),
        (np.zeros((2, 3)), "has 3 features"),
        (HAND_WORKED.iloc[0], "a single row is a table of one row"),
    ],
)
def test_bad_rows(rows, message):
    with pytest.raises(ValueError, match=message):
        TABLE_RULES.predict(rows)


def test_needs_one_default():
    with pytest.raises(ValueError, match="only the last"):
        RuleSet([Clause((), "a"), Clause((), "b")])


def test_measuring_refuses_labels_of_another_kind():
    rules = RuleSet([Clause((IsTrue("a"),), "yes"), Clause((), "no")])
    with pytest.raises(ValueError, match="labels such as 1, but the rules predict"):
        rules.measured(pd.DataFrame({"a": [True, False]}), [1, 0])


@pytest.mark.parametrize("word", ["", " sad", "so sad"])
def test_a_word_that_could_never_match_is_refused(word):
    with pytest.raises(ValueError, match="Expected one word"):
        HasWord(word)


def test_a_long_sum_prints_a_term_to_a_line():
    terms = [(1, "a"), (-0.9, "<b>"), *((0.5, name) for name in "cdefg")]
    total = Sum(tuple((weight, Column(name)) for weight, name in terms))
    rules = RuleSet(
        [Clause((Compare(total, ">", 2), Compare(Column("h"), ">", 0)), 1), Clause((), 0)]
    )
    lines = [line.strip() for line in str(rules).splitlines()]
    assert lines[:3] == ["if a", "- 0.9 * `<b>`", "+ 0.5 * c"]
    assert lines[6:] == ["+ 0.5 * g", "> 2", "and h > 0", "then 1", "otherwise 0"]
    assert "<code>a\n- 0.9 * `&lt;b&gt;`\n+ 0.5 * c\n" in rules._repr_html_()
    assert "\n" not in rules.to_frame()["rule"][0]
