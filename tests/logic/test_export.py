import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, IntEnum
from itertools import product
from random import Random

import duckdb
import numpy as np
import pandas as pd
import psycopg
import pytest
from sample_rules import KINDS, WORD_RULES, halve, rows_for

from neurologic.logic import (
    AtLeast,
    Call,
    Clause,
    Column,
    Compare,
    Fires,
    IsMissing,
    IsTrue,
    MostPoints,
    OneOf,
    Points,
    RuleSet,
    Sum,
)
from neurologic.logic.formulas import OPERATIONS
from neurologic.logic.rows import Rows

TABLE_KINDS = pytest.mark.parametrize(
    "kind", ["table", "formulas", "neurons", "votes", "card", "value", "certified", "abstaining"]
)


SQL_TYPES = {"f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN"}
ERRORS = (sqlite3.Error, duckdb.Error, psycopg.Error)


class Database:
    """One table, "my rows", which keeps NaN as NaN wherever the engine can."""

    def __init__(self, connection):
        self.connection = connection
        self.is_sqlite = isinstance(connection, sqlite3.Connection)
        self.is_postgresql = isinstance(connection, psycopg.Connection)

    def store(self, frame, **types):
        columns = ["row_number INTEGER"]
        for name, column in frame.items():
            sql_type = types.get(name, SQL_TYPES.get(column.dtype.kind, "TEXT"))
            columns.append('"{}" {}'.format(str(name).replace('"', '""'), sql_type))
        self.connection.execute('DROP TABLE IF EXISTS "my rows"')
        self.connection.execute(f'CREATE TABLE "my rows" ({", ".join(columns)})')
        cells = [[self.cell(value, c.dtype) for value in c.tolist()] for _, c in frame.items()]
        rows = list(zip(range(len(frame)), *cells, strict=True))
        marks = "({})".format(", ".join(["%s" if self.is_postgresql else "?"] * len(columns)))
        insert = 'INSERT INTO "my rows" VALUES ' + ", ".join([marks] * len(rows))
        self.connection.execute(insert, [cell for row in rows for cell in row])
        return self

    def cell(self, value, dtype):
        if dtype.kind == "f" and value is not pd.NA:
            return value if self.is_sqlite else repr(value)  # DuckDB binds NaN as NULL
        return None if pd.isna(value) else value

    def predict(self, rules, table="my rows", **options):
        query = f'SELECT {rules.to_sql(table, **options)} FROM "my rows" ORDER BY row_number'
        return [label for (label,) in self.connection.execute(query).fetchall()]


@pytest.fixture(params=["sqlite", "duck", "postgresql"])
def database(request):
    return Database(request.getfixturevalue(request.param))


def in_python(rules, frame):
    exec(rules.to_python(), namespace := {})
    extra = [{"halve": halve}] if "halve" in str(rules) else []
    return [namespace["predict"](row, *extra) for row in frame.to_dict("records")]


def one_rule(condition, **options):
    return RuleSet([Clause((condition,), 1), Clause((), 0)], **options)


def assert_exports_agree(rules, frame, database):
    """The frame must be stored already."""
    expected = rules.predict(frame).tolist()
    assert database.predict(rules) == expected, str(rules)[:500]
    assert in_python(rules, frame) == expected, str(rules)[:500]
    return expected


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
def test_sql_predicts_the_same(kind, table, database):
    rules, frame = KINDS[kind], rows_for(kind, 200)
    assert database.store(frame).predict(rules, table) == rules.predict(frame).tolist()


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
def test_points_export_with_their_ties(database, table):
    frame = pd.DataFrame(product([False, True], repeat=4), columns=["place", "total", "c", "d"])
    few, many = points_rules(5), points_rules(600)
    both = (~few.clauses[1].conditions[0], IsTrue("c"), ~many.clauses[0].conditions[0])
    for rules in (few, many, RuleSet([Clause(both, "both"), *few.clauses])):
        expected = rules.predict(frame).tolist()
        assert len(set(expected)) > 2
        assert in_python(rules, frame) == database.store(frame).predict(rules, table) == expected


@pytest.mark.parametrize("export", [RuleSet.to_python, RuleSet.to_sql])
def test_exported_points_grow_only_as_the_classes_do(export):
    assert len(export(points_rules(200))) < 2.1 * len(export(points_rules(100)))


def test_a_constant_is_still_valid_sql(database):
    assert database.store(rows_for("table", 2)).predict(RuleSet([Clause((), "x")])) == ["x", "x"]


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
EXTREMES = [np.nan, -np.inf, -1e308, -2.0, 0.0, 5e-324, 1e-170, 0.5, 3.0, 1e160, 1e308, np.inf]
FORMULAS = [
    A,
    Sum(((1.0, A), (2.0, B))),
    Sum(((0.25, A), (0.0, B))),
    Sum(((1.0, A), (-1.0, B)), 1e308),
    *(Call(name, (A, B)) for name in ("product", "ratio")),
    *(Call(name, (A,)) for name in ("square", "cube", "sqrt", "abs", "log", "sin", "cos")),
    Call("ratio", (B, Call("square", (A,)))),
    Call("halve", (Call("square", (A,)),), halve),
]


@pytest.mark.parametrize("formula", FORMULAS, ids=str)
def test_exports_agree_on_infinity_and_overflow(formula, database):
    frame = pd.DataFrame(product(EXTREMES, EXTREMES), columns=["a", "b"])
    database.store(frame)
    for operator, or_missing, threshold in product(["<=", ">"], [False, True], [0, 0.5]):
        rules = one_rule(Compare(formula, operator, threshold, or_missing))
        assert_exports_agree(rules, frame, database)


def test_a_threshold_keeps_all_its_digits(database):
    rng = np.random.default_rng(0)
    ordinary = rng.uniform(0, 100, 100)
    extreme = 10 ** np.linspace(-323, 308, 200)
    values = np.unique([*ordinary, *extreme, *nearly_halfway(10)])
    clauses = [Clause((Compare(A, "<=", value),), index) for index, value in enumerate(values)]
    rules = RuleSet([*clauses, Clause((), -1)])
    frame = pd.DataFrame({"a": [*values, *np.nextafter(values, np.inf)]})
    count = len(values)
    assert database.store(frame).predict(rules) == [*range(count), *range(1, count), -1]


def nearly_halfway(count):
    """Short decimals that end on another float if they are first rounded to 64 binary digits."""
    numerators = np.arange(1, 100_000)
    twice = (numerators.astype(np.longdouble) / 10**7).astype(float)
    return (numerators / 10**7)[twice != numerators / 10**7][:count]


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
        (Compare(A, ">", 0), {"a": "1_000"}),
        (Compare(A, ">", 0), {"a": "nan"}),
        (IsTrue("a"), {"a": "False"}),
        (IsTrue("a"), {"a": np.nan}),
    ],
    ids=lambda value: str(value)[:30],
)
def test_python_refuses_what_predict_refuses(condition, row):
    rules = RuleSet([Clause((IsMissing("first"),), 2), *one_rule(condition).clauses])
    row = row | {"first": None}  # so that an earlier clause decides
    exec(rules.to_python(), namespace := {})
    with pytest.raises(ValueError, match="'a'"):
        rules.predict(pd.DataFrame([row], dtype=object))
    with pytest.raises(ValueError, match="'a'"):
        namespace["predict"](row)


def test_integer_column_names_and_an_infinite_category(database):
    frame = pd.DataFrame([[1.0, 5], [np.inf, 3], [np.inf, 9]])
    rules = one_rule(Compare(Column("1"), ">", 4))
    assert in_python(rules, frame) == database.store(frame).predict(rules) == [1, 0, 1]
    rules = one_rule(OneOf("0", (np.inf,)))
    assert in_python(rules, frame) == [0, 1, 1]
    with pytest.raises(ValueError, match="no way to write inf"):
        rules.to_sql()


def test_sql_refuses_names_that_differ_only_in_case():
    with pytest.raises(ValueError, match=r"\['A', 'a'\] differ only in case"):
        one_rule(Compare(A, ">", 0), columns=["A", "a"]).to_sql()
    assert '"a"' in one_rule(Compare(A, ">", 0), columns=["a", "b", "B"]).to_sql()


@pytest.mark.parametrize("table", [None, "my rows"])
@pytest.mark.parametrize(
    "condition", [Compare(A, ">", 0), OneOf("a", ("x",)), IsMissing("a"), IsTrue("a")], ids=str
)
def test_an_absent_column_is_an_error(condition, table, database):
    database.store(pd.DataFrame({"b": [1]}))
    with pytest.raises(ERRORS, match=r"(?i)column.*\ba\b"):
        database.predict(one_rule(condition), table)


def test_a_value_may_be_its_columns_name(database):
    database.store(pd.DataFrame({"smoker": ["smoker", "never"]}))
    assert database.predict(one_rule(OneOf("smoker", ("smoker",))), None) == [1, 0]


@pytest.mark.parametrize(
    ("condition", "value", "message"),
    [
        (OneOf("a", (1, 2)), "1", "must hold numbers"),
        (OneOf("a", (True,)), "1", "must hold numbers or booleans"),
        (OneOf("a", ("1",)), 1, "must hold text"),
        (OneOf("a", ("x",), negated=True), 1.5, "must hold text"),
        (OneOf("a", ("True",)), True, "must hold text"),
        (Compare(A, "<=", 0), "many", "must hold numbers|many"),
        (IsTrue("a"), 2, "must be true or false"),
        (IsTrue("a"), "yes", "must be true or false"),
        (IsTrue("a"), np.nan, "must be true or false"),
    ],
    ids=str,
)
def test_sql_stops_where_predict_refuses(condition, value, message, database):
    rules, frame = one_rule(condition), pd.DataFrame({"a": [value]})
    with pytest.raises(ValueError, match="'a'"):
        rules.predict(frame)
    with pytest.raises(ERRORS, match=message):
        database.store(frame).predict(rules)


def test_numbers_stored_as_text_are_read_to_the_last_digit(database):
    numbers = np.random.default_rng(0).uniform(0, 1e-3, 40).tolist()
    frame = pd.DataFrame({"a": [f"{number:.22f}" for number in numbers]})
    clauses = [Clause((Compare(A, "<=", number),), number) for number in sorted(numbers)]
    rules = RuleSet([*clauses, Clause((), 1.0)])
    assert assert_exports_agree(rules, frame, database.store(frame)) == numbers


@pytest.mark.parametrize("dtype", [bool, int, float])
def test_booleans_and_numbers_stand_for_each_other(dtype, database):
    frame = pd.DataFrame({"a": [1, 0], "true": [0, 0]}, dtype=dtype)
    database.store(frame)
    for condition in (IsTrue("a"), OneOf("a", (True,)), ~OneOf("a", (0,))):
        rules = RuleSet([Clause((condition,), True), Clause((), False)])
        assert assert_exports_agree(rules, frame, database) == [True, False]


@pytest.mark.parametrize(
    ("values", "sql_type"),
    [
        ([date(2024, 2, 29), date(2024, 3, 1)], "DATE"),
        ([datetime(2024, 2, 29, 8), datetime(2024, 2, 29, 9)], "TIMESTAMP"),
        (list(pd.cut([10, 70], [0, 60, 90])), "TEXT"),
        ([(1, "x"), (2, "y")], "TEXT"),
        ([Decimal("1.50"), Decimal("1.5")], "TEXT"),
    ],
    ids=lambda value: type(value[0]).__name__,
)
def test_other_categories_match_as_they_print(values, sql_type, database):
    frame = pd.DataFrame({"a": values}, dtype=object)
    database.store(frame.map(str), a=sql_type)
    assert assert_exports_agree(one_rule(OneOf("a", (str(values[0]),))), frame, database) == [1, 0]


@pytest.mark.parametrize(
    ("value", "sql_type"),
    [
        (datetime(2024, 2, 29, tzinfo=UTC), "TIMESTAMPTZ"),
        (datetime(2024, 2, 29, microsecond=500_000), "TIMESTAMP"),
        (timedelta(hours=2), "INTERVAL"),
    ],
    ids=str,
)
def test_a_category_that_the_database_prints_otherwise_stops_the_query(value, sql_type, database):
    rules = one_rule(OneOf("a", (str(value),)))
    database.store(pd.DataFrame({"a": [str(value)]}), a=sql_type)
    if database.is_sqlite:  # which keeps the text
        assert database.predict(rules) == [1]
    else:
        with pytest.raises(ERRORS, match="as Python prints them"):
            database.predict(rules)


def test_times_match_as_pandas_stores_them_in_sqlite():
    frame = pd.DataFrame({"a": [time(8), time(9)]})
    with closing(sqlite3.connect(":memory:")) as connection:
        frame.to_sql("my rows", connection, index_label="row_number")
        rules = one_rule(OneOf("a", ("08:00:00",)))
        assert assert_exports_agree(rules, frame, Database(connection)) == [1, 0]


def nested(name, depth):
    formula = A
    for _ in range(depth):
        formula = Call(name, (formula, formula) if name in ("product", "ratio") else (formula,))
    return formula


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (one_rule(OneOf("a", (b"x",))), r"bytes.*str\.decode"),
        (one_rule(OneOf("a", ("x", 1))), "both text and numbers"),
        (one_rule(OneOf("a", ("x\0",))), "NUL"),
        (one_rule(IsMissing("$$")), "table="),
        (one_rule(IsMissing("")), "cannot be empty"),
        (one_rule(IsMissing("a */ b")), "Rename it"),
        (one_rule(IsMissing("é" * 32), columns=["é" * 33]), "after 63 bytes"),
        (one_rule(Compare(nested("cube", 15), ">", 1)), "too deep"),
        (one_rule(Compare(nested("ratio", 5), ">", 1)), "too large"),
        (one_rule(Compare(Sum(((1.0, nested("cube", 4)),) * 2000), ">", 1)), "too large"),
        (RuleSet([Clause((IsTrue("a"),), "x"), Clause((), 1)]), "both text and numbers"),
        (RuleSet([Clause((), 2**70)]), "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_sql_refuses_what_it_cannot_write(rules, message):
    with pytest.raises(ValueError, match=message):
        rules.to_sql()


@pytest.mark.parametrize(
    ("wrap", "depth"),
    [
        (lambda inner: Call("sin", (inner,)), 5),
        (lambda inner: Call("cube", (inner,)), 4),
        (lambda inner: Call("ratio", (A, inner)), 3),
        (lambda inner: Sum(((0.75, A), (3.0, inner)), 1.0), 3),
    ],
    ids=["sin", "cube", "ratio", "sum"],
)
def test_the_deepest_formula_that_is_written_also_runs(wrap, depth, database):
    frame = pd.DataFrame({"a": [0.1, 2.0, np.nan]})
    formula = A
    for _ in range(depth):
        formula = wrap(formula)
    rules = one_rule(Compare(formula, ">", 0.5, or_missing=True))
    assert_exports_agree(rules, frame, database.store(frame))
    with pytest.raises(ValueError, match="nested"):
        one_rule(Compare(wrap(formula), ">", 0.5)).to_sql("my rows")


def test_python_nests_deeper_than_any_rule_file():
    rules = one_rule(Compare(nested("cube", 32), ">", 0.5))
    assert in_python(rules, pd.DataFrame({"a": [1.0, 0.9, 2.0]})) == [1, 0, 0]
    with pytest.raises(ValueError, match="too deep"):
        one_rule(Compare(nested("abs", 300), ">", 0)).to_python()


def test_huge_integers_are_compared_exactly(database):
    edge = 2**60
    frame = pd.DataFrame({"a": [edge - 1, edge, edge + 1], "b": [0.0, float(edge), np.nan]})
    database.store(frame)
    for condition, expected in [
        (Compare(A, ">", edge), [0, 0, 1]),
        (Compare(A, "<=", edge, or_missing=True), [1, 1, 0]),
        (Compare(B, "<=", edge), [1, 1, 0]),
        (OneOf("a", (edge + 1,)), [0, 0, 1]),
        (OneOf("a", (float(edge), 0.5)), [0, 1, 0]),
        (OneOf("b", (edge + 1,)), [0, 0, 0]),
        (OneOf("b", (edge,)), [0, 1, 0]),
    ]:
        rules = one_rule(condition)
        assert database.predict(rules) == in_python(rules, frame) == expected, condition


def test_a_long_sum_rounds_as_in_predict(database):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=30), "b": rng.normal(size=30)})
    weights = rng.uniform(0.6, 1, 1100)
    total = Sum(tuple(zip(weights, [A, B] * 550, strict=True)), 0.1)
    exact = frame.a * weights[::2].sum() + frame.b * weights[1::2].sum() + 0.1
    values = total.values(Rows(frame))
    np.testing.assert_allclose(values, exact)
    # Rows that differ by a rounding error, on both sides of the threshold.
    close = pd.DataFrame({"a": frame.a[0] * (1 + np.arange(-15, 15) * 2**-52), "b": frame.b[0]})
    rules = one_rule(Compare(total, ">", values[0]))
    assert set(assert_exports_agree(rules, close, database.store(close))) == {0, 1}


def test_long_votes_premises_and_lists_of_clauses(database):
    frame = pd.DataFrame({"a": [0.0, 700.0, 2000.0], "b": [True, False, False]})
    database.store(frame)
    flags = tuple(Fires("b", neuron, 0.0) for neuron in range(1100))
    bounds = [Compare(A, ">", bound) for bound in range(1100)]
    points = Points({"low": {}, "high": dict.fromkeys(flags, 10**9)})
    many = RuleSet([*(Clause((~bound,), bound.threshold) for bound in bounds), Clause((), -1)])
    for rules, expected in [
        (one_rule(AtLeast(1100, flags, "all")), [1, 0, 0]),
        (one_rule(MostPoints("high", points)), [1, 0, 0]),
        (RuleSet([Clause(tuple(bounds), 1), Clause((), 0)]), [0, 0, 1]),
        (many, [0, 700, -1]),
    ]:
        assert assert_exports_agree(rules, frame, database) == expected


def test_python_compiles_a_sum_of_very_many_terms():
    rules = one_rule(Compare(Sum(((1.0, A),) * 10_500), ">", 10_499))
    assert in_python(rules, pd.DataFrame({"a": [1.0, 0.5]})) == [1, 0]


class Colour(str, Enum):  # noqa: UP042
    RED = "red"


class Grade(IntEnum):
    TOP = 1


@pytest.mark.parametrize(
    "labels",
    [
        (0.1, 2),
        (True, 2),
        (2**63 - 1, -(2**63)),
        (np.float32(0.1), np.int8(3)),
        (Colour.RED, "it's \\"),
        (Grade.TOP, 0),
        (date(2024, 2, 29), pd.Interval(0, 1)),
    ],
    ids=str,
)
def test_labels_of_any_type(labels, database):
    frame = pd.DataFrame({"a": [True, False]})
    rules = RuleSet([Clause((IsTrue("a"),), labels[0]), Clause((), labels[1])])
    assert len(set(assert_exports_agree(rules, frame, database.store(frame)))) == 2


def test_backslashes_stay_text_where_postgresql_reads_them_as_escapes(postgresql):
    values = ["\\' OR 1 = 1 --", "a\\\\n", "a\\n"]
    database = Database(postgresql).store(pd.DataFrame({"a\\": values}))
    with postgresql.transaction():
        postgresql.execute("SET LOCAL standard_conforming_strings = off")
        assert database.predict(one_rule(OneOf("a\\", tuple(values[:2])))) == [1, 1, 0]


def test_a_postgresql_enum_is_text(postgresql):
    with postgresql.transaction(force_rollback=True):
        postgresql.execute("CREATE TYPE mood AS ENUM ('sad', 'glad')")
        database = Database(postgresql).store(pd.DataFrame({"a": ["sad", "glad"]}), a="mood")
        assert database.predict(one_rule(OneOf("a", ("glad", "other")))) == [0, 1]


def test_the_function_cannot_take_the_name_of_one_that_it_calls():
    with pytest.raises(ValueError, match="another name"):
        KINDS["table"].to_python("float")
    assert "def filter(" in KINDS["table"].to_python("filter")


# A hostile table: each column's name, type in pandas, type in SQL and values.
NUMBERS = [*EXTREMES, -0.0, 0.1, 1.0, 2.5, -7.25]
TEXTS = ["a", "A", "a ", "á", "", "nan", "NaN", "1", "01", "o'clock", "\\", "%s", "*/", "a\xa0b"]
NUMERIC_COLUMNS = {
    "it's": ("float64", "DOUBLE PRECISION", NUMBERS),
    'a "b"\n-- `c`': ("float64", "DOUBLE PRECISION", NUMBERS),
    "single\\": ("float32", "REAL", [0.1, 1, 2.5, 2**24, 1e-40, 3e38, np.inf, np.nan]),
    "select": ("Int64", "BIGINT", [None, 0, 1, -3, 2**24 + 1, 2**53 + 1, -(2**63)]),
    "long" * 20: ("int64", "SMALLINT", [0, 1, 2, -32768]),
}
COLUMNS = NUMERIC_COLUMNS | {
    "$a {0}": ("object", "TEXT", [*TEXTS, None]),
    "ünï\xa0code": ("object", "TEXT COLLATE nocase", [*TEXTS, None]),
    "maybe": ("boolean", "BOOLEAN", [True, False, None]),
    "true": ("bool", "BOOLEAN", [True, False]),
    "bit": ("int64", "INTEGER", [0, 1]),
}


def random_formula(random, depth):
    kind = random.choice(["column", "column", "sum", *OPERATIONS]) if depth else "column"
    if kind == "column":
        return Column(random.choice(list(NUMERIC_COLUMNS)))
    parts = [random_formula(random, depth - 1) for _ in range(2)]
    if kind == "sum":
        weights = random.choices([1.0, -1.0, 0.1, -0.5, 3.0, 1e-200, 1e200], k=2)
        return Sum(tuple(zip(weights, parts, strict=True)), random.choice([0.0, -0.3]))
    return Call(kind, tuple(parts[: OPERATIONS[kind].text.count("{}")]))


def random_condition(random):
    name = random.choice(list(COLUMNS))
    known = [
        value for value in COLUMNS[name][2] if pd.notna(value) and value not in (np.inf, -np.inf)
    ]
    flags = (IsTrue("true"), ~IsTrue("bit"))
    points = Points({"x": {flags[0]: 2}, "y": {flags[1]: random.randint(1, 3)}})
    threshold = random.choice([0.0, 0.1, 1.0, 2.5, -2.0, 1e-170, 1e160])
    formula = random_formula(random, random.randint(0, 2))
    compare = Compare(formula, ">", threshold, random.random() < 0.5)
    one_of = OneOf(name, tuple(random.choices(known, k=3)), random.random() < 0.5)
    votes = [AtLeast(random.randint(1, 2), flags, "flags"), MostPoints("y", points), flags[0]]
    condition = random.choice(
        [compare] * 4 + [one_of] * 3 + [IsMissing(name), random.choice(votes)]
    )
    return ~condition if random.random() < 0.5 else condition


def test_random_rules_on_a_hostile_table(database):
    random = Random(0)
    frame = pd.DataFrame(
        {
            name: pd.Series(random.choices(values, k=120), dtype=dtype)
            for name, (dtype, _, values) in COLUMNS.items()
        }
    )
    database.store(frame, **{name: sql_type for name, (_, sql_type, _) in COLUMNS.items()})
    deciding = set()
    for _ in range(100):
        premises = [[random_condition(random) for _ in range(random.randint(1, 2))] for _ in "abc"]
        clauses = [Clause(tuple(premise), label) for label, premise in enumerate(premises)]
        rules = RuleSet([*clauses, Clause((), 3)])
        expected = assert_exports_agree(rules, frame, database)
        assert database.predict(rules, table=None) == expected
        deciding.update(expected)
    assert deciding == {0, 1, 2, 3}


@pytest.mark.parametrize("kind", ["card", "value"])
def test_exports_give_the_score(kind, database):
    rules, frame = KINDS[kind], rows_for(kind, 100)
    expected = rules.totals(frame).iloc[:, -1].tolist()
    exec(rules.to_python(score=True), namespace := {})
    assert [namespace["predict"](row) for row in frame.to_dict("records")] == expected
    assert database.store(frame).predict(rules, score=True) == expected
