"""Counterfactuals on networks whose nearest change can be worked out or enumerated."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from toys import identity_network, mlp, planted_pipeline

import neurologic as nl
from neurologic import column_effects, counterfactuals
from neurologic.targets import Bands

RNG = np.random.default_rng(0)
POINTS = pd.DataFrame(RNG.integers(0, 50, (400, 6)), columns=list("uvwxyz"))
TRIPS = pd.DataFrame(
    {"km": RNG.integers(0, 90, 500), "mode": RNG.choice(["bike", "bus", "car", "train"], 500)}
)


def stump():
    """Rules too short to guide the search far."""
    return nl.DecisionTreeGrounder(
        max_clauses=2, max_length=1, synthetic_rows=0, effort=0.1, random_state=0
    )


def scored(score, network=None, **options):
    def as_input(rows):
        return np.asarray(score(rows), dtype=float)[:, None]

    extractor = nl.PredicateExtractor(
        network or identity_network(), preprocessor=as_input, **options
    )
    return make_pipeline(extractor, nl.DNFRuleLearner(random_state=0), stump())


def regressor(score, edges):
    network = mlp(1, 1, 1)
    for name, weight in network.named_parameters():
        weight.data.fill_(name.endswith("weight"))
    return scored(score, network, target=Bands(edges))


def total(rows):
    return rows.sum(axis=1)


def change_for(pipe, row, **options):
    return counterfactuals(pipe, row, **options)["changes"].item()


@pytest.mark.parametrize(
    "pipe",
    [regressor(total, [200]), scored(lambda rows: 1e4 * (total(rows) - 199.5))],
    ids=["regressor", "saturated classifier"],
)
def test_a_far_goal_takes_as_few_changes_as_the_largest_gains_need(pipe):
    rows = POINTS[total(POINTS) < 130][:15]
    found = counterfactuals(pipe.fit(POINTS), rows, to=1)
    gains = -np.sort(rows.to_numpy() - 49, axis=1).cumsum(1)
    fewest = 1 + (total(rows).to_numpy()[:, None] + gains < 200).sum(1)
    assert found["changes"].map(len).tolist() == fewest.tolist()
    for label, changes in found["changes"].items():
        assert sum((rows.loc[label].to_dict() | changes).values()) == 200


def test_a_narrow_band_is_not_stepped_over():
    pipe = regressor(total, [150, 151]).fit(POINTS)
    rows = POINTS[total(POINTS).between(80, 100)][:10]
    found = counterfactuals(pipe, rows, to=1)
    assert found["changes"].map(len).tolist() == [2] * 10
    assert found["prediction"].tolist() == [1] * 10
    for result in (found, pickle.loads(pickle.dumps(found))):
        assert "<td>[150, 151)</td>" in result._repr_html_()
        assert "(-inf, 150)" in str(result[["was"]])


@pytest.mark.filterwarnings("ignore:These rules do little better")
def test_a_regressor_guides_the_choice_among_many_columns():
    X = pd.DataFrame(np.random.default_rng(0).integers(0, 10, (300, 50))).add_prefix("c")
    pipe = regressor(lambda rows: total(rows[["c44", "c46", "c48"]]), [22]).fit(X)
    assert set(change_for(pipe, X[:1] * 0)) == {"c44", "c46", "c48"}


def test_one_change_is_the_nearest_on_either_side():
    """Most rows lie just above 30, so by rank the far side would be nearer."""
    X = pd.DataFrame({"x": np.r_[np.arange(80), np.resize([31, 32, 33, 34], 400)]})
    pipe = planted_pipeline(lambda rows: rows["x"].isin([5, 47, 48]), stump()).fit(X)
    found = counterfactuals(pipe, X[:80], to=1)["changes"]
    for own, changes in enumerate(found):
        assert abs(changes.get("x", own) - own) == min(abs(own - x) for x in (5, 47, 48))


@pytest.mark.parametrize(
    ("as_stored", "nearest"),
    [
        (lambda cents: cents, 7231),
        (lambda cents: cents * 25, 7231 * 25),
        (lambda cents: cents / 100, 72.31),
        (lambda cents: (cents / 100).astype("float32"), np.float32(72.31)),
        (lambda cents: cents.astype("Int64"), 7231),
        (lambda cents: cents.map(lambda cent: Decimal(cent) / 100), Decimal("72.31")),
    ],
)
def test_a_number_between_the_quantiles_has_the_columns_precision(as_stored, nearest):
    cents = pd.Series(np.random.default_rng(0).choice(10_000, 1500, replace=False))
    X, limit = as_stored(cents).to_frame("price"), as_stored(pd.Series([7230])).item()
    pipe = planted_pipeline(lambda rows: (rows["price"] > limit).astype(bool), stump()).fit(X)
    row = X[cents < 3000][:1]
    assert change_for(pipe, row) == {"price": nearest}
    assert change_for(pipe, row, data=X) == {"price": X["price"][cents > 7230].min()}


def test_the_gap_before_an_outlier_is_searched():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 2)), columns=["a", "b"])
    X.loc[0, "a"] = 1e9
    pipe = planted_pipeline(lambda rows: (rows["a"] > 40) | (rows["b"] > 0), stump()).fit(X)
    assert 40 < change_for(pipe, X[1:].query("b < 0")[:1], fixed="b")["a"] < 40.5


@pytest.mark.parametrize("spell", [str, lambda code: code * 7 + code % 3], ids=["text", "codes"])
def test_the_rarest_of_many_categories_is_tried(spell):
    codes = np.r_[np.resize(np.delete(np.arange(200), 137), 800), 137]
    X = pd.DataFrame({"town": list(map(spell, codes)), "a": np.resize([-1, 1, -1], 801)})
    pipe = planted_pipeline(lambda rows: (rows["town"] == spell(137)) | (rows["a"] > 0), stump())
    for data in (None, X):
        assert change_for(pipe.fit(X), X[:1], fixed="a", data=data) == {"town": spell(137)}


def test_a_row_typed_by_hand_gets_the_categories_of_the_fit_in_their_order():
    sizes = pd.CategoricalDtype(["small", "medium", "large"], ordered=True)
    X = pd.DataFrame({"size": np.resize(sizes.categories, 90)}).astype(sizes)
    pipe = planted_pipeline(lambda rows: rows["size"].cat.codes == 2, stump()).fit(X)
    assert change_for(pipe, pd.DataFrame({"size": ["small"]}, dtype="category")) == {
        "size": "large"
    }


@pytest.mark.parametrize(
    "container", [list, np.array, torch.tensor, sparse.csr_array, pd.DataFrame]
)
def test_a_row_typed_in_whole_numbers_can_take_fractions(container):
    X, network = np.resize([-2, 0, 0.25, 0.5, 0.75], (40, 1)), identity_network()
    network[0].bias.data = torch.tensor([-0.3, 0.3])
    pipe = make_pipeline(nl.PredicateExtractor(network), nl.DNFRuleLearner(), stump()).fit(X)
    assert list(change_for(pipe, container([[0]])).values()) == [0.5]


def test_nothing_is_found_where_all_that_the_network_reads_is_fixed():
    pipe = planted_pipeline(lambda rows: rows["km"] > 40, stump()).fit(TRIPS)
    assert change_for(pipe, TRIPS[:1], fixed="km") is None
    with pytest.raises(ValueError, match="No column is left"):
        counterfactuals(pipe, TRIPS[:1], fixed=["km", "mode"])


ENCODINGS = {
    "bool": pd.get_dummies,
    "float, other separator": lambda X: pd.get_dummies(X, prefix_sep=" = ", dtype=float),
    "no prefix": lambda X: pd.get_dummies(X, prefix="", prefix_sep="", dtype="uint8"),
    "drop_first": lambda X: pd.get_dummies(X, drop_first=True, dtype="Int64"),
    "array": lambda X: pd.get_dummies(X).to_numpy(float),
    "array of objects": lambda X: pd.get_dummies(X).to_numpy(),
    "array, drop_first": lambda X: pd.get_dummies(X, drop_first=True).to_numpy(int),
    "scaled": lambda X: StandardScaler().fit_transform(pd.get_dummies(X)),
}


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
def test_one_hot_groups_stay_valid(encode):
    X = encode(TRIPS)
    table = np.asarray(X, dtype=float)
    valid, far = np.unique(table[:, 1:], axis=0), np.median(table[:, 0])

    def far_by_train(rows):
        rows = np.asarray(rows, dtype=float)
        return (rows[:, 0] > far) & (rows[:, -1] > 0.5)

    pipe = planted_pipeline(far_by_train, stump()).fit(X)
    names = list(getattr(X, "columns", [f"x{at}" for at in range(X.shape[1])]))
    found = counterfactuals(pipe, X[:25], max_changes=2)["changes"]
    for row, changes in zip(table, found, strict=False):
        changed = np.array([*(dict(zip(names, row, strict=True)) | changes).values()], dtype=float)
        assert (changed[1:] == valid).all(1).any()
        assert (changed != row).sum() == len(changes)
        assert far_by_train([changed]) != far_by_train([row])


def test_a_fixed_dummy_keeps_its_value_and_the_rest_of_its_group_is_free():
    X = pd.get_dummies(TRIPS)
    pipe = planted_pipeline(lambda rows: rows["mode_train"], stump()).fit(X)
    by_car, by_bus = X[X["mode_car"]][:1], X[X["mode_bus"]][:1]
    assert change_for(pipe, by_car, fixed="mode_car") is None
    assert change_for(pipe, by_bus, fixed="mode_car") == {"mode_bus": False, "mode_train": True}


def test_groups_are_found_by_name_where_the_fit_recorded_none():
    X = pd.get_dummies(TRIPS)
    pipe = planted_pipeline(lambda rows: rows["mode_train"], stump()).fit(X)
    del vars(pipe[-1]._fit_summary)["one_hot"]  # as in a pickle of version 0.2
    assert change_for(pipe, X[X["mode_bus"]][:1]) == {"mode_bus": False, "mode_train": True}


def test_column_effects_change_a_one_hot_group_as_a_whole():
    X, sums = pd.get_dummies(TRIPS), set()

    def by_train(rows):
        sums.update(total(rows.filter(like="mode_")))
        return rows["mode_train"]

    pipe = planted_pipeline(by_train, stump()).fit(X)
    sums.clear()
    effects = column_effects(pipe, X, random_state=0)["network"]
    assert sums == {1}
    # A bus row gets a train, or the reverse, in 2 of 16 pairs. The train's column differs in 6.
    assert effects.tolist() == pytest.approx([0, 2 / 16, 2 / 16, 2 / 16, 6 / 16], abs=0.04)


FOREIGN = {
    "polars": pl.from_pandas,
    "polars enum": lambda X: pl.from_pandas(X).cast({"mode": pl.Enum(sorted(set(TRIPS["mode"])))}),
    "pyarrow": lambda X: pa.Table.from_pandas(X, preserve_index=False),
    "pyarrow dictionary": lambda X: pa.Table.from_pandas(X.astype({"mode": "category"})),
}


@pytest.mark.parametrize("convert", FOREIGN.values(), ids=FOREIGN)
def test_other_libraries_tables_are_changed_before_earlier_steps(convert):
    raw = TRIPS.astype({"km": "Int32"}).assign(day=pd.Timestamp("2020-01-01"))
    raw.loc[9, "km"] = pd.NA
    X = convert(raw)

    def as_fitted(rows):
        assert rows.schema == X.schema
        return rows.to_pandas()

    encode = make_column_transformer((StandardScaler(), ["km"]), (OneHotEncoder(), ["mode"]))
    limit = (60.5 - raw["km"].mean()) / raw["km"].std(ddof=0)
    steps = planted_pipeline(lambda rows: (rows[:, 0] > limit) & (rows[:, -1] == 1), stump())
    pipe = make_pipeline(FunctionTransformer(as_fitted), encode, *steps).fit(X)
    at = TRIPS.query("km < 20 and mode == 'bus'").index[0]
    found = counterfactuals(pipe, X[at : at + 1], data=X).iloc[0]
    assert found["changes"] == {"km": 61, "mode": "train"}
    assert found["old_values"] == TRIPS.loc[at].to_dict()
    assert column_effects(pipe, X).query("network > 0").index.tolist() == ["km", "mode"]
    assert nl.evaluate(pipe, X, by="mode", max_rows=20)["rows"].eq(20).all()
