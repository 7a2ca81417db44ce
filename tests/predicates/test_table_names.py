"""Names of table concepts. The network's first neuron holds a planted rule's verdict."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from toys import Planted, a_and_b, identity_network, uniform_table

from neurologic.predicates.concepts.table_names import table_names
from neurologic.predicates.forward_pass import forward_pass

RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {
        "age": RNG.integers(20, 70, 600),
        "marital": RNG.choice(["Married", "Single", "Widowed"], 600),
        "income": np.where(RNG.random(600) < 0.3, np.nan, RNG.random(600)),
        "customer_id": RNG.permutation(600),
        "note": [f"called on day {day}" for day in range(600)],
        "town": ["Ely"] * 2 + ["York", "Bath"] * 299,
    }
)


def name_of(rule, X):
    run = forward_pass(identity_network(), X, layers=[1], preprocessor=Planted(rule))
    return table_names(run.predictor, run.layers[0], run.rows, run.activations[0], [0]).get(0)


def older_and_married(rows):
    return (rows["age"] > 45) & (rows["marital"] == "Married")


@pytest.mark.parametrize("container", [pd.DataFrame, lambda X: pl.DataFrame(X.to_dict("list"))])
def test_a_name_is_the_planted_rule(container):
    name = name_of(older_and_married, container(PEOPLE))
    assert set(name.text.split(" and ")) == {"age > 45", "marital is 'Married'"}
    np.testing.assert_array_equal(name.holds, older_and_married(PEOPLE))


def test_a_name_may_be_a_missing_value():
    assert name_of(lambda rows: rows["income"].isna(), PEOPLE).text == "income is missing"


def test_a_copy_of_the_cause_is_never_named():
    X = uniform_table(600)
    X.insert(0, "twin", X["a"])
    assert set(name_of(a_and_b, X).text.split(" and ")) == {"a > 0", "b > -0.5"}


@pytest.mark.parametrize(
    "rule",
    [
        lambda rows: rows["customer_id"] > 300,
        lambda rows: rows["note"].str.endswith("7"),
        lambda rows: rows["town"] == "Ely",
    ],
)
def test_private_values_are_never_named(rule):
    assert name_of(rule, PEOPLE) is None


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_one_column_among_a_thousand(container):
    X = np.float32(np.random.default_rng(0).random((400, 1000)) < 0.1)
    name = name_of(lambda rows: sparse.csr_array(rows)[:, [731]].toarray()[:, 0], container(X))
    assert name.text == "x731 > 0"


def test_a_preprocessor_that_refuses_edited_rows_gives_no_name():
    def checked(rows):
        if not np.allclose(rows["total"], rows["a"] + rows["b"]):
            raise ValueError("The total is wrong.")
        return a_and_b(rows)

    assert name_of(checked, uniform_table(300).eval("total = a + b")) is None
