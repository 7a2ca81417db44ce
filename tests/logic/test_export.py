import math
import sqlite3
from contextlib import closing

import pandas as pd
import pytest
from sample_rules import KINDS, WORD_RULES, halve, rows_for

from neurologic.logic import Clause, OneOf, RuleSet

TABLE_KINDS = pytest.mark.parametrize("kind", ["table", "formulas", "neurons"])


def run_sql(expression, frame):
    with closing(sqlite3.connect(":memory:")) as database:
        # SQLite may be built without its mathematical functions.
        for name, function in {
            "ln": math.log,
            "sqrt": math.sqrt,
            "sin": math.sin,
            "cos": math.cos,
            "halve": halve,
        }.items():
            database.create_function(name, 1, lambda x, f=function: None if x is None else f(x))
        frame.to_sql("my rows", database, index=False)
        return [row[0] for row in database.execute(f'SELECT {expression} FROM "my rows"')]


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
def test_sql_predicts_the_same(kind, table):
    rules, frame = KINDS[kind], rows_for(kind)
    assert run_sql(rules.to_sql(table), frame) == rules.predict(frame).tolist()


def test_a_constant_is_still_valid_sql():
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
