import math
import sqlite3
from contextlib import closing
from itertools import product

import duckdb
import numpy as np
import pandas as pd
import pytest
from sample_rules import KINDS, WORD_RULES, halve, rows_for

from neurologic.logic import (
    Call,
    Clause,
    Column,
    Compare,
    IsTrue,
    MostPoints,
    OneOf,
    Points,
    RuleSet,
    Sum,
)

TABLE_KINDS = pytest.mark.parametrize("kind", ["table", "formulas", "neurons", "votes"])


def on_sqlite(expression, frame):
    with closing(sqlite3.connect(":memory:")) as database:
        # SQLite may be built without its mathematical functions.
        functions = {"ln": math.log, "sqrt": math.sqrt, "sin": math.sin, "cos": math.cos}
        for name, function in functions.items():
            database.create_function(name, 1, lambda x, f=function: None if x is None else f(x))
        database.create_function("halve", 1, halve)
        frame.to_sql("my rows", database, index=False)
        return [row[0] for row in database.execute(f'SELECT {expression} FROM "my rows"')]


def on_duckdb(expression, frame):
    with duckdb.connect() as database:
        database.execute("CREATE MACRO halve(x) AS x / 2")
        database.register("my rows", frame)
        found = database.execute(f'SELECT {expression} FROM "my rows"').fetchall()
        return [row[0] for row in found]


def in_python(rules, frame):
    exec(rules.to_python(), namespace := {})
    extra = [{"halve": halve}] if "halve" in str(rules) else []
    return [namespace["predict"](row, *extra) for row in frame.to_dict("records")]


def one_rule(condition, **options):
    return RuleSet([Clause((condition,), 1), Clause((), 0)], **options)


DATABASES = pytest.mark.parametrize("run_sql", [on_sqlite, on_duckdb])


@TABLE_KINDS
def test_python_predicts_the_same(kind):
    rules, frame, namespace = KINDS[kind], rows_for(kind), {}
    exec(rules.to_python("decide"), namespace)
    extra = [{"halve": halve}] if kind == "formulas" else []
    assert len(set(rules.decide(frame))) == rules.n_clauses
    for rows in (frame.to_dict("records"), [row for _, row in frame.iterrows()]):
        assert [namespace["decide"](row, *extra) for row in rows] == rules.predict(frame).tolist()


@TABLE_KINDS
@pytest.mark.parametrize("table", [None, "my rows"])
@DATABASES
def test_sql_predicts_the_same(kind, table, run_sql):
    rules, frame = KINDS[kind], rows_for(kind)
    assert run_sql(rules.to_sql(table), frame) == rules.predict(frame).tolist()


def points_rules(n_classes):
    """Each class gets points for two of four flags, so that ties are common."""
    flags = [IsTrue(name) for name in ("place", "total", "c", "d")]  # two clash with the SQL's own
    rng = np.random.default_rng(0)
    awards = {
        f"k{n}": {flags[at]: int(rng.integers(-2, 4)) for at in rng.permutation(4)[:2]}
        for n in range(n_classes)
    }
    points = Points(awards, {"k1": 1})
    clauses = [Clause((MostPoints(name, points),), name) for name in points.names[:-1]]
    return RuleSet([*clauses, Clause((), points.names[-1])])


@pytest.mark.parametrize("table", [None, "my rows"])
@DATABASES
def test_points_export_with_their_ties(run_sql, table):
    frame = pd.DataFrame(product([False, True], repeat=4), columns=["place", "total", "c", "d"])
    few, many = points_rules(5), points_rules(600)
    both = (~few.clauses[1].conditions[0], IsTrue("c"), ~many.clauses[0].conditions[0])
    for rules in (few, many, RuleSet([Clause(both, "both"), *few.clauses])):
        expected = rules.predict(frame).tolist()
        assert len(set(expected)) > 2
        assert in_python(rules, frame) == run_sql(rules.to_sql(table), frame) == expected


@pytest.mark.parametrize("export", [RuleSet.to_python, RuleSet.to_sql])
def test_exported_points_grow_only_as_the_classes_do(export):
    assert len(export(points_rules(200))) < 2.1 * len(export(points_rules(100)))


@DATABASES
def test_a_constant_is_still_valid_sql(run_sql):
    assert run_sql(RuleSet([Clause((), "x")]).to_sql(), rows_for("table", 2)) == ["x", "x"]


def test_refusals():
    with pytest.raises(ValueError, match="Only rules over a table"):
        WORD_RULES.to_sql()
    with pytest.raises(ValueError, match="valid name"):
        KINDS["table"].to_python("f(): pass #")


def test_python_reads_categories_of_any_type_as_the_rules_do():
    frame = pd.DataFrame({"band": pd.cut([10, 70], [0, 60, 90])})
    rules, namespace = RuleSet([Clause((OneOf("band", ("(60, 90]",)),), 1), Clause((), 0)]), {}
    exec(rules.to_python(), namespace)
    records = frame.to_dict("records")
    assert list(map(namespace["predict"], records)) == rules.predict(records).tolist() == [0, 1]


A, B = Column("a"), Column("b")
EXTREMES = [np.nan, -np.inf, -1e308, -2.0, 0.0, 1e-320, 3.0, 1e160, 1e308, np.inf]
FORMULAS = [
    A,
    Sum(((1.0, A), (2.0, B))),
    Sum(((1.0, A), (-1.0, B)), 1e308),
    *(Call(name, (A, B)) for name in ("product", "ratio")),
    *(Call(name, (A,)) for name in ("square", "cube", "sqrt", "abs", "log", "sin", "cos")),
    Call("ratio", (B, Call("square", (A,)))),
    Call("halve", (A,), halve),
]


@pytest.mark.parametrize("formula", FORMULAS, ids=str)
def test_exports_agree_on_infinity_and_overflow(formula):
    frame = pd.DataFrame(product(EXTREMES, EXTREMES), columns=["a", "b"])
    for operator, or_missing in product(["<=", ">"], [False, True]):
        rules = one_rule(Compare(formula, operator, 0.5, or_missing))
        expected = rules.predict(frame).tolist()
        assert in_python(rules, frame) == expected
        assert on_sqlite(rules.to_sql(), frame) == on_duckdb(rules.to_sql(), frame) == expected


@DATABASES
def test_a_threshold_keeps_all_its_digits(run_sql):
    values = np.sort(np.random.default_rng(0).uniform(0, 100, 200))
    clauses = [Clause((Compare(A, "<=", value),), index) for index, value in enumerate(values)]
    rules = RuleSet([*clauses, Clause((), -1)])
    frame = pd.DataFrame({"a": [*values, *np.nextafter(values, np.inf)]})
    assert run_sql(rules.to_sql(), frame) == [*range(200), *range(1, 200), -1]


@pytest.mark.parametrize(
    ("condition", "row"),
    [
        (OneOf("a", (1, 2)), {"a": "1"}),
        (OneOf("a", ("1",), negated=True), {"a": 1}),
        (OneOf("a", ("x",)), {"a": ["x"]}),
        (OneOf("a", ("x",)), {"b": "x"}),
        (Compare(A, ">", 0), {"a": "many"}),
        (Compare(A, ">", 0), {"a": 10**400}),
        (Compare(A, ">", 0), {"a": np.datetime64(5, "ns")}),
        (IsTrue("a"), {"a": "False"}),
        (IsTrue("a"), {"a": np.nan}),
    ],
    ids=lambda value: str(value)[:30],
)
def test_python_refuses_what_predict_refuses(condition, row):
    rules = one_rule(condition)
    exec(rules.to_python(), namespace := {})
    with pytest.raises(ValueError, match="'a'"):
        rules.predict(pd.DataFrame([row], dtype=object))
    with pytest.raises(ValueError, match="'a'"):
        namespace["predict"](row)


def test_integer_column_names_and_an_infinite_category():
    frame = pd.DataFrame([[1.0, 5], [np.inf, 3], [np.inf, 9]])
    rules = one_rule(Compare(Column("1"), ">", 4))
    assert in_python(rules, frame) == on_sqlite(rules.to_sql("my rows"), frame) == [1, 0, 1]
    rules = one_rule(OneOf("0", (np.inf,)))
    assert in_python(rules, frame) == [0, 1, 1]
    with pytest.raises(ValueError, match="no way to write inf"):
        rules.to_sql()


def test_sql_refuses_names_that_differ_only_in_case():
    with pytest.raises(ValueError, match=r"\['A', 'a'\] differ only in case"):
        one_rule(Compare(A, ">", 0), columns=["A", "a"]).to_sql()
    assert '"a"' in one_rule(Compare(A, ">", 0), columns=["a", "b", "B"]).to_sql()


def test_with_the_table_named_an_absent_column_is_an_error():
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        on_sqlite(one_rule(Compare(A, ">", 0)).to_sql("my rows"), pd.DataFrame({"b": [1]}))
