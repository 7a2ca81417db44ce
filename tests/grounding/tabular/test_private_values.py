"""Values that may identify a person stay out of a fit, and the audits still answer rightly."""

import pickle

import numpy as np
import pandas as pd
import pytest
from toys import planted_pipeline, uniform_table

from neurologic import DecisionTreeGrounder, column_effects, counterfactuals
from neurologic.grounding.tabular.rare import without_rare
from neurologic.logic import Clause, OneOf, RuleSet
from neurologic.logic.rows import Rows

TABLE = uniform_table(400, "ab")
LOW = TABLE.index[TABLE["a"] < -0.5][-1:]


def fitted(rule, X, weights=None, **options):
    grounder = DecisionTreeGrounder(synthetic_rows=500, effort=0.1, random_state=0, **options)
    return planted_pipeline(rule, grounder).fit(X, decisiontreegrounder__sample_weight=weights)


def change_for(pipe, X, **options):
    return counterfactuals(pipe, X.loc[LOW], **{"fixed": "a"} | options)["changes"].item()


@pytest.mark.parametrize("values", [("rare",), ("rare", "x")])
@pytest.mark.parametrize("negated", [False, True])
@pytest.mark.parametrize("or_missing", [False, True])
def test_a_rare_category_counts_as_an_unseen_one(values, negated, or_missing):
    X = pd.DataFrame({"c": [*"xxxyyy", None, "rare", "rare"]})
    rules = RuleSet([Clause((OneOf("c", values, or_missing, negated=negated),), 1), Clause((), 0)])
    rewritten = RuleSet(without_rare(rules.clauses, Rows(X)))
    assert "rare" not in str(rewritten)
    assert rewritten.predict(X).tolist() == rules.predict(X.replace("rare", "new")).tolist()


def a_or_long_note(rows):
    return ((rows["a"] > 0) | (rows["note"].str.len() > 1)).to_numpy()[:, None] - 0.5


@pytest.mark.parametrize("dtype", [object, "category"])
def test_a_pickle_holds_no_rare_note(dtype):
    notes = pd.Series([f"Jones{row}" if row < 8 else "xy"[row % 2] for row in range(400)])
    X = TABLE.assign(note=notes.astype(dtype))
    pipe = planted_pipeline(None, DecisionTreeGrounder(synthetic_rows=500, random_state=0))
    pipe.set_params(predicateextractor__preprocessor=a_or_long_note).fit(X)
    assert b"Jones" not in pickle.dumps(pipe)
    with pytest.raises(ValueError, match=r"\['note'\].*data=X_train"):
        change_for(pipe, X)
    assert change_for(pipe, X, data=X)["note"].startswith("Jones")
    assert change_for(pipe, X, fixed=["a", "note"]) is None


@pytest.mark.filterwarnings("ignore:No rule will use")
def test_identifiers_are_changed_with_data_if_they_are_read():
    X = TABLE.assign(code=[f"P{row}" for row in range(400)])
    pipe = fitted(lambda t: (t["a"] > 0) | (t["code"] == "P7"), X)
    assert change_for(pipe, X, data=X) == {"code": "P7"}
    assert change_for(fitted(lambda t: t["a"] > 0, X), X) is None


def test_a_price_that_looks_like_an_identifier_is_changed():
    X = TABLE.assign(price=np.random.default_rng(0).integers(150_000, 900_000, 400))
    pipe = fitted(lambda t: (t["a"] > 0) | (t["price"] > 890_000), X, max_clauses=2)
    assert 890_000 < change_for(pipe, X)["price"] < 891_000
    assert not np.isin(pipe[-1].column_summary().values["price"].values, X["price"]).any()


def test_a_category_of_weightless_rows_is_tried_and_a_missing_value_is_not():
    X = TABLE.assign(job=["pilot", None, *["cook", "vet"] * 199])
    pipe = fitted(lambda t: (t["a"] > 0) | (t["job"] == "pilot"), X, 1.0 * (X.index > 0))
    assert change_for(pipe, X) == {"job": "pilot"}
    assert change_for(fitted(lambda t: (t["a"] > 0) | t["job"].isna(), X), X) is None


def test_a_description_of_an_array_loses_its_unread_columns():
    X = TABLE.assign(c=TABLE["a"] + TABLE["b"]).to_numpy()

    def describe(rows):
        return pd.DataFrame(rows, columns=list("abc"))

    pipe = fitted(lambda rows: rows[:, 0] + rows[:, 1] > 0, X, describe=describe)
    assert set(pipe[-1].rules_.used_columns) == {"a", "b"}


def test_column_effects_leave_out_rejected_rows():
    def rule(rows):
        if ((rows["a"] > 0.7) & (rows["b"] > 0.7)).any():
            raise ValueError("impossible")
        return rows["a"] > 0

    X = TABLE[TABLE.min(axis=1) <= 0.7]
    effects = column_effects(fitted(rule, X), X, random_state=0)
    assert effects["network"].tolist() == [pytest.approx(0.5, abs=0.08), 0]
    assert effects["rows"].between(0.9 * len(X), len(X) - 1).all()


def test_a_refusal_says_why_the_column_that_is_read_was_left_out():
    X = TABLE[:60].assign(state=[f"S{row % 35}" for row in range(60)])
    with pytest.warns(UserWarning, match="state"), pytest.raises(ValueError, match="Merge rare"):
        fitted(lambda t: t["state"] < "S2", X)
