"""Every kind of column either works, or is left out with a reason."""

import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.feature_extraction import DictVectorizer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from toys import a_and_b, planted_pipeline, uniform_table

from neurologic import DecisionTreeGrounder, DNFRuleLearner, PredicateExtractor, SynthesisGrounder
from neurologic.logic import Clause, Column, Compare, OneOf, RuleSet
from neurologic.logic.rows import Rows
from neurologic.logic.simplify import RowSets, simplify

QUICK = {"synthetic_rows": 1000, "effort": 0.1, "random_state": 0}
TABLE = uniform_table(300, "ab")
LATE = a_and_b(TABLE).to_numpy()  # each odd column gives the class away, so rules would take it
DAYS = pd.Series(pd.to_datetime(np.where(LATE, "2021-03-04", "2020-01-02")))
NUMBERS = np.arange(300) + 1000 * LATE


def arrow(values, kind=None):
    array = pa.array(values, kind)
    return pd.Series(array, dtype=pd.ArrowDtype(array.type))


def fit(rule, rows, cls=DecisionTreeGrounder):
    return planted_pipeline(rule, cls(**QUICK)).fit(rows)[-1]


def columns_of(rules):
    return {name for clause in rules.clauses for name in clause.columns}


def one_rule(condition, **options):
    return RuleSet([Clause((condition,), 1), Clause((), 0)], **options)


LEFT_OUT = {
    "timestamps": (DAYS, "dates"),
    "date objects": (DAYS.dt.date, "dates"),
    "time objects": ((DAYS + pd.to_timedelta(LATE * 1, "h")).dt.time, "dates"),
    "periods": (DAYS.dt.to_period("M"), "dates"),
    "durations": ((DAYS - DAYS.min()).astype(object), "dates"),
    "Arrow dates": (arrow(DAYS.dt.date), "dates"),
    "Arrow times": (arrow(NUMBERS, pa.time64("us")), "dates"),
    "categories of dates": (DAYS.astype("category"), "dates"),
    "dates read from a CSV file": (DAYS.astype(str), "dates"),
    "dates with the day first": (DAYS.dt.strftime("%d/%m/%Y").mask(TABLE["a"] > 0.9, ""), "dates"),
    "identifiers": (pd.Series(NUMBERS).map("id{}".format), "identifiers"),
    "identifiers, twice each": (pd.Series(NUMBERS // 2).map("id{}".format), "identifiers"),
    "categories of identifiers": (pd.Series(NUMBERS, dtype="category"), "identifiers"),
    "notes on some rows": (pd.Series(NUMBERS).map("call {}".format).where(LATE, ""), "free text"),
    "notes or none": (pd.Series(NUMBERS).map("call no. {}".format).where(LATE, "-"), "free text"),
    "a few addresses": (pd.Series(LATE).map("x{}@mail.example".format), "e-mail"),
    "one address": (pd.Series(LATE).astype(str).mask(TABLE.index == 0, "a@b.org"), "e-mail"),
    "phones or N/A": (pd.Series(NUMBERS).map("07 {}".format).where(LATE, "N/A"), "identifiers"),
    "categories of notes": (
        pd.Series(NUMBERS).map("call {}".format).where(LATE, "none").astype("category"),
        "free text",
    ),
    "categories of written dates": (DAYS.astype(str).astype("category"), "dates"),
    "dates or unknown": (DAYS.astype(str).mask(TABLE["a"] > 0.9, "unknown"), "dates"),
    **{form: (DAYS.dt.strftime(form), "dates") for form in ("%d %b %Y", "%B %d, %Y", "%m/%d/%y")},
    "lists": (pd.Series([[late] for late in LATE]), "lists"),
    "Arrow lists": (arrow([[late] for late in LATE]), "lists"),
    "records": (pd.Series([{"late": late} for late in LATE]), "lists"),
    "complex numbers": (pd.Series(NUMBERS * 1j), "complex"),
    "long integers": (pd.Series(NUMBERS + 2**62), "a float cannot tell apart"),
    "endless integers": (pd.Series([10**400 + n for n in NUMBERS.tolist()], dtype=object), "float"),
}


@pytest.mark.parametrize("kind", LEFT_OUT)
def test_a_column_that_rules_cannot_use_is_left_out_with_the_reason(kind):
    column, reason = LEFT_OUT[kind]
    rows = TABLE.assign(odd=column)

    def rule(batch):
        assert batch["odd"].dtype == rows["odd"].dtype  # the network still gets it
        return a_and_b(batch)

    with pytest.warns(UserWarning, match=rf"\['odd'\] hold .*{reason}"):
        grounder = fit(rule, rows)
    assert columns_of(grounder.rules_) == {"a", "b"}
    assert grounder.score(rows) == 1
    with pytest.raises(ValueError, match=f"numbers or categories.*{reason}"):
        fit(lambda batch: LATE[batch.index], rows[["odd"]])


@pytest.mark.parametrize("cls", [DecisionTreeGrounder, SynthesisGrounder])
@pytest.mark.parametrize("convert", [arrow, pd.Series])
def test_decimals_are_numbers(cls, convert):
    floats = (TABLE * 100).round(2).mask(TABLE.abs() > 0.95)
    decimals = floats.apply(lambda one: convert([None if x != x else Decimal(str(x)) for x in one]))

    if convert is pd.Series:
        floats.loc[0], decimals.loc[0] = 0, 0  # a plain integer among them

    def rule(rows):
        return rows["a"].to_numpy(float, na_value=np.nan) > 25

    assert fit(rule, decimals, cls).rules_ == fit(rule, floats, cls).rules_


def test_timestamps_long_tails_and_declared_categories_are_used():
    stamps = pd.DataFrame({"when": 1_700_000_000_123_456_789 + NUMBERS * 10**9})
    assert fit(lambda t: t["when"] > 1_700_000_500 * 10**9, stamps).score(stamps) == 1
    stamps.loc[1, "when"] = stamps.loc[0, "when"] + 1  # one float for two is no great loss
    assert fit(lambda t: t["when"] > 1_700_000_500 * 10**9, stamps).score(stamps) == 1
    lands = pd.DataFrame({"land": np.where(np.arange(300) % 15, "home", NUMBERS.astype(str))})
    assert fit(lambda t: t["land"] == "home", lands).rules_.n_conditions == 1
    shops = pd.DataFrame({"shop": pd.Categorical(np.arange(300) // 3).rename_categories(str)})
    assert fit(lambda t: t["shop"].isin(["3", "4"]), shops).score(shops) == 1


@pytest.mark.parametrize(
    ("condition", "values", "message"),
    [
        (Compare(Column("n"), ">", 2**53), [2**53 + 1], "cannot tell from the threshold"),
        (Compare(Column("n"), ">", 0), pd.Series([10**400], dtype=object), "'n' must hold numbers"),
        (Compare(Column("n"), ">", 0), [[1, 2]], "'n' must hold numbers"),
        (Compare(Column("n"), ">", 0), DAYS.dt.date, "'n' must hold numbers"),
        (Compare(Column("n"), ">", 0), DAYS.dt.to_period("M"), "'n' must hold numbers"),
        (Compare(Column("n"), ">", 0), DAYS.astype("category"), "'n' must hold numbers"),
        (OneOf("n", (1,)), [[1, 2]], "'n' must hold one value a row"),
        (OneOf("n", (1,)), arrow([[1, 2]]), "'n' must hold one value a row"),
    ],
)
def test_predict_refuses_what_it_cannot_compare(condition, values, message):
    with pytest.raises(ValueError, match=message):
        one_rule(condition).predict(pd.DataFrame({"n": values}))


def test_merged_categories_stay_within_the_cap():
    frame = pd.DataFrame({"k": list("abcdefghijkl")})
    conditions = tuple(OneOf("k", (value,), negated=True) for value in "abcdefghijk")
    rules = RuleSet(simplify([Clause(conditions, 1), Clause((), 0)], RowSets(Rows(frame))))
    assert [len(one.values) for one in rules.clauses[0].conditions] == [8, 3]
    assert rules.predict(frame).tolist() == [0] * 11 + [1]


def test_a_pyarrow_table_is_a_data_frame():
    grounder = fit(a_and_b, pa.Table.from_pandas(TABLE))
    assert grounder.rules_ == fit(a_and_b, TABLE).rules_
    assert grounder.score(pa.table(TABLE[["b", "a"]])) == 1
    assert grounder.rules_.predict(pa.RecordBatch.from_pandas(TABLE)).tolist() == LATE.tolist()


def test_records_reach_the_network_as_records():
    records, last = TABLE.to_dict("records"), MLPClassifier((8,), solver="lbfgs", random_state=0)
    records = [{key: value for key, value in one.items() if value > -0.8} for one in records]
    model = make_pipeline(DictVectorizer(), last).fit(records, LATE)
    pipe = make_pipeline(PredicateExtractor(model), DNFRuleLearner(), DecisionTreeGrounder(**QUICK))
    assert pipe.fit(records).score(records) > 0.9


def test_a_narrow_sparse_table_gives_the_rules_of_a_dense_one():
    dense = uniform_table(300).clip(lower=0).to_numpy()

    def rule(rows):
        values = rows.toarray() if sparse.issparse(rows) else rows
        return values[:, 1] + values[:, 3] > 0.5

    assert fit(rule, sparse.coo_matrix(dense)).rules_ == fit(rule, dense).rules_


def wide_table(n_columns):
    rng = np.random.default_rng(0)
    noise = sparse.random_array((2000, n_columns - 2), density=0.001, rng=rng)
    return sparse.hstack([noise, sparse.random_array((2000, 2), density=0.4, rng=rng)]).tocsr()


def test_a_wide_sparse_table_is_never_made_dense():
    rows = wide_table(30_000)

    def rule(batch):
        assert sparse.issparse(batch)
        return (batch[:, -2:].toarray() > 0.3).any(1)

    tracemalloc.start()
    grounder = fit(rule, rows)
    score, explained = grounder.score(rows), grounder.explain(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert score == 1
    assert set().union(*explained["values"]) == {"x29998", "x29999"}
    assert peak < 2000 * 30_000 * 8 / 5


def test_a_wide_frame_of_sparse_columns():
    frame = pd.DataFrame(wide_table(300).toarray()).astype(pd.SparseDtype(float, 0))
    grounder = fit(lambda rows: rows[299].to_numpy() > 0.3, frame)
    assert columns_of(grounder.rules_) == {"299"}
    assert grounder.score(frame) == 1
