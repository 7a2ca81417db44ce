"""Rules and pickles hold nothing of a column that the network does not read, or of an ID."""

import pickle
import struct
from functools import partial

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
    counterfactuals,
)
from neurologic.grounding.tabular.outputs import outputs_of
from neurologic.grounding.tabular.usage import usage_of
from neurologic.logic import Clause, Column, Compare
from neurologic.logic.kinds import flaws_of, numeric_identifiers
from neurologic.logic.rows import Rows

QUICK = {"synthetic_rows": 500, "effort": 0.1, "random_state": 0}
TABLE = uniform_table(400, "ab")
LEAKY = TABLE.assign(label=1.0 * a_and_b(TABLE))
ACCOUNTS = np.random.default_rng(0).choice(10**8, 400, replace=False) + 4 * 10**9


class BestSign(TableGrounder):
    def ground(self, X, holds, rng):
        name = max(X, key=lambda name: abs(np.mean((X[name] > 0) == holds) - 0.5))
        label = holds[X[name] > 0].mean() > 0.5
        return RuleSet([Clause((Compare(Column(name), ">", 0),), label), Clause((), not label)])


def named_by(grounder):
    stages = [grounder.rules_, grounder.substituted_rules_, grounder._surrogate]
    return {name for one in [*stages, *grounder.groundings_["rules"]] for name in one.used_columns}


def usage(rule, X):
    rows = Rows(X)
    return usage_of(rows, rows.columns, lambda some: np.array(rule(some.table), float)[:, None])


@pytest.mark.parametrize("cls", [DecisionTreeGrounder, SynthesisGrounder, BestSign])
@pytest.mark.parametrize("how", ["default", "y", "refine", "synthetic_rows"])
def test_no_stage_names_an_unread_column(cls, how, recwarn):
    options = {"refine": {"refine": False}, "synthetic_rows": {"synthetic_rows": 0}}.get(how, {})
    y = 1 * a_and_b(LEAKY) if how == "y" else None
    grounder = planted_pipeline(a_and_b, cls(**QUICK | options)).fit(LEAKY, y)[-1]
    assert "a" in named_by(grounder) <= {"a", "b"}
    assert not recwarn


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_a_column_with_zero_weights_is_unread(convert):
    network, X = mlp(3, 16, 2), np.float32(LEAKY)
    network[0].weight.data[:, 2] = 0
    predicate_set = PredicateExtractor(network).fit(X, LEAKY["label"])._predicate_set
    found = usage_of(Rows(convert(X)), ["x0", "x1", "x2"], partial(outputs_of, predicate_set))
    assert (found.read, found.unread) == ({"x0", "x1"}, {"x2"})


def test_a_network_that_samples_does_not_seem_to_read_everything():
    class Noisy(torch.nn.Module):
        def forward(self, x):
            return x[:, :2] + 0.1 * torch.randn(len(x), 2)

    network = torch.nn.Sequential(Noisy(), *mlp(2, 8, 2))
    predicate_set = PredicateExtractor(network).fit(LEAKY, LEAKY["label"])._predicate_set
    assert usage_of(Rows(LEAKY), list(LEAKY), partial(outputs_of, predicate_set)).unread == {
        "label"
    }


RARE = {
    "a flag on one row": (lambda t: t["flag"], {"flag"}),
    "a high value on that row": (lambda t: t["flag"] & (t["a"] > 0.99), {"flag", "a"}),
    "a low value on that row": (lambda t: t["flag"] & (t["a"] < -0.99), {"flag", "a"}),
    "a gap on that row": (lambda t: t["flag"] & t["a"].isna(), {"flag", "a"}),
    "a rare category": (lambda t: t["kind"] == "rare", {"kind"}),
    "either of two": (lambda t: t["flag"] & ((t["b"] > -0.99) | (t["c"] > -0.99)), {"flag", *"bc"}),
}


@pytest.mark.parametrize(("rule", "read"), RARE.values(), ids=RARE)
def test_a_column_that_matters_on_one_row_is_read(rule, read):
    X = uniform_table(5000, "abc").assign(flag=np.arange(5000) == 77, same=1)
    X["kind"] = np.where(X.index == 9, "rare", np.resize(["x", "y"], 5000))
    X.loc[5, "a"] = np.nan
    found = usage(rule, X)
    assert found.read == read
    assert found.unread == set(X) - read - {"same"}


def test_a_wide_table_takes_few_calls():
    X, calls = uniform_table(50, [f"x{index}" for index in range(1100)]), []

    def total(rows):
        calls.append(len(rows))
        return rows.to_numpy()[:, :1090].sum(1)

    assert usage(total, X).unread == set(X.columns[1090:])
    assert len(calls) <= 10


def test_the_seeded_rules_do_not_depend_on_unread_columns():
    def disc(rows):
        return rows["a"] ** 2 + rows["b"] ** 2 < 0.5

    fits = [planted_pipeline(disc, DecisionTreeGrounder(**QUICK)).fit(X) for X in (TABLE, LEAKY)]
    assert fits[0][-1].rules_.clauses == fits[1][-1].rules_.clauses


def test_a_description_of_unread_columns_is_left_out():
    def describe(rows):
        return pd.DataFrame({"hint": 2 * rows["label"], "sum": rows["a"] + rows["b"]})

    grounder = planted_pipeline(a_and_b, DecisionTreeGrounder(describe=describe)).fit(LEAKY)[-1]
    assert named_by(grounder) == {"sum"}


def test_rules_need_a_column_that_is_read():
    X = TABLE.assign(day=pd.to_datetime(1 * (TABLE["a"] > 0), unit="D"))
    pipe = planted_pipeline(lambda rows: rows["day"].dt.day > 1, DecisionTreeGrounder())
    with pytest.warns(UserWarning, match="dates"), pytest.raises(ValueError, match="describe="):
        pipe.fit(X)


def test_a_subclass_cannot_bring_an_unread_column_back():
    class Fixed(TableGrounder):
        def ground(self, X, holds, rng):
            return RuleSet([Clause((Compare(Column("label"), ">", 0),), True), Clause((), False)])

    with pytest.raises(ValueError, match=r"\['label'\], which are not in its X"):
        planted_pipeline(a_and_b, Fixed(refine=False)).fit(LEAKY)


def with_a_trace_of_the_account(rows):
    return (9 * rows["a"] + 1e-10 * (rows["account"] - 4e9)).to_numpy()[:, None]


def by_account(rows):
    return (rows["account"] - 4.05e9).to_numpy()[:, None]


def only_a(rows):
    return 9 * rows[["a"]].to_numpy()


@pytest.mark.parametrize("preprocessor", [only_a, with_a_trace_of_the_account, by_account])
def test_a_pickle_holds_no_identifier_and_no_unread_value(preprocessor):
    X = TABLE.assign(account=ACCOUNTS, ward=np.resize(["oncology", "maternity"], 400), site="Ulm")
    X.index = [f"patient{index}" for index in range(400)]
    pipe = planted_pipeline(None, DecisionTreeGrounder(**QUICK))
    stored = pickle.dumps(pipe.set_params(predicateextractor__preprocessor=preprocessor).fit(X))
    secrets = [struct.pack(form, one) for one in ACCOUNTS for form in ("<q", "<d", ">d")]
    secrets += [struct.pack("<d", one) for one in X["b"]] + [b"oncology", b"patient", b"Ulm"]
    assert [one for one in secrets if one in stored] == []
    assert counterfactuals(pipe, X[:3])["changes"].notna().all()


def test_ready_activations_are_all_read():
    pipe = make_pipeline(PredicateExtractor(), DNFRuleLearner(), DecisionTreeGrounder(**QUICK))
    assert pipe.fit(LEAKY, LEAKY["label"])[-1].rules_.used_columns == ["label"]


def test_which_columns_are_identifiers():
    rng = np.random.default_rng(0)
    identifiers = {
        "x": ACCOUNTS,
        "with gaps": np.where(TABLE["a"] > 0, ACCOUNTS, np.nan),
        "counter": rng.permutation(1000)[:400],
        "patientID": rng.integers(80, size=400),
        "twice each": ACCOUNTS[:200].repeat(2),
        "or zero": np.where(TABLE["a"] > 0, ACCOUNTS, 0),
    }
    quantities = {
        "age": rng.integers(18, 90, 400),
        "income": rng.integers(9_000, 200_000, 400),
        "price": 5000 * rng.integers(30, 150, 400),
        "years_with_account": rng.integers(60, size=400),
        "store_id": rng.integers(8, size=400),
        "paid": rng.normal(5e6, 1e5, 400),
    }
    assert numeric_identifiers(Rows(pd.DataFrame(identifiers | quantities))) == set(identifiers)
    codes = [f"c{index % 80}" for index in range(400)]
    named = ["customer_id", "customerid", "patient_name"]
    table = pd.DataFrame(dict.fromkeys([*named, "town", "product_name"], codes))
    assert list(flaws_of(table)) == list(flaws_of(table.astype("category"))) == named
