import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

from neurologic.data.inputs import as_inputs
from neurologic.data.one_hot import one_hot_groups

RNG = np.random.default_rng(0)
RAW = pd.DataFrame(
    {
        "home": RNG.choice(["flat", "house", "tent"], 600, p=[0.6, 0.39, 0.01]),
        "home_state": RNG.choice(["Maine", "New Jersey", "New York", "Ohio"], 600),
        "job": RNG.integers(40, size=600).astype(str),
    }
)
FLAGS = pd.DataFrame(RNG.random((600, 3)) < 0.4, columns=["opt_a", "opt_b", "opt_c"])


def groups_in(X):
    return {frozenset(group.columns) for group in one_hot_groups(as_inputs(X))}


def dummies(**options):
    parts = [pd.get_dummies(RAW[[name]], **options) for name in RAW]
    return pd.concat([*parts, FLAGS], axis=1), {frozenset(part) for part in parts}


@pytest.mark.parametrize("drop_first", [False, True])
@pytest.mark.parametrize("names", [{}, {"prefix_sep": "."}, {"prefix": "", "prefix_sep": ""}])
def test_each_encoded_column_is_one_group(drop_first, names):
    X, expected = dummies(drop_first=drop_first, **names)
    if drop_first and "prefix" in names:  # without a prefix, "tent" is too rare to tell
        X, expected = X.iloc[:, 2:], expected - {frozenset(X.columns[:2])}
    assert groups_in(X) == expected


@pytest.mark.parametrize("container", [np.array, sparse.csr_matrix, torch.tensor])
def test_columns_need_no_names(container):
    X, expected = dummies()
    numbered = {frozenset(f"x{X.columns.get_loc(name)}" for name in one) for one in expected}
    assert groups_in(container(X.to_numpy(float))) == numbered


def test_named_columns_need_not_be_adjacent():
    X, expected = dummies(prefix_sep="=")
    assert groups_in(X.sample(frac=1, axis=1, random_state=0)) == expected


def test_rare_flags_that_never_meet_are_no_group():
    rare = pd.DataFrame({"has_boat": np.arange(600) < 15, "has_plane": np.arange(600) > 590})
    assert groups_in(rare) == groups_in(rare.to_numpy()) == set()
    beside = pd.concat([pd.get_dummies(RAW[["home_state"]], drop_first=True), rare], axis=1)
    beside["has_boat"] &= RAW["home_state"] == "Maine"
    assert groups_in(beside) == {frozenset(beside.columns[:3])}
    assert groups_in(sparse.random_array((500, 3000), density=0.01, rng=0) > 0) == set()


def test_levels_are_those_that_occur_commonest_first():
    homes = RAW[["home"]].astype(pd.CategoricalDtype(["flat", "castle", "tent", "house"]))
    (group,) = one_hot_groups(as_inputs(pd.get_dummies(homes, drop_first=True)))
    assert group.columns == ("home_castle", "home_tent", "home_house")
    assert group.levels == (None, "home_house", "home_tent")
