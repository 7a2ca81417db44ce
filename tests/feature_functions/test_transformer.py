import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal
from sklearn import clone, config_context
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline

from neurologic.feature_functions.text_functions import a_but_b
from neurologic.feature_functions.transformer import FeatureFunctionTransformer

TEXTS = ["slow but fun", "dull"]


def apply(function, X):
    return FeatureFunctionTransformer([function]).fit_transform(X)


def cap_age(row):
    row["age"] = min(row["age"], 65)
    return row


@pytest.fixture
def people():
    columns = {
        "age": np.array([30, 90], dtype="int32"),
        "height": np.array([1.7, np.nan], dtype="float32"),
        "job": pd.Categorical(["cook", None], categories=["vet", "cook"]),
        "children": pd.array([None, 2], dtype="Int64"),
        "born": pd.to_datetime(["1990-01-01", None]),
        "name": ["Ann", None],
    }
    return pd.DataFrame(columns, index=["ann", "bo"])


@pytest.mark.parametrize(
    "container", [list, tuple, np.array, lambda x: np.array(x, object), lambda x: np.array(x, "T")]
)
def test_texts_keep_their_container_and_may_grow(container):
    X = container(TEXTS)
    result = FeatureFunctionTransformer([a_but_b, lambda text: text * 5]).fit_transform(X)
    assert type(result) is type(X)
    assert list(result) == ["fun" * 5, "dull" * 5]
    assert list(X) == TEXTS
    assert len(apply(a_but_b, X[:0])) == 0


@pytest.mark.parametrize("dtype", [object, "string"])
def test_a_series_keeps_its_index_name_and_dtype(dtype):
    details = {"index": [7, 7], "name": "review", "dtype": dtype}
    result = apply(a_but_b, pd.Series(TEXTS, **details))
    assert_series_equal(result, pd.Series(["fun", "dull"], **details))


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_a_polars_series_keeps_its_name_and_dtype(dtype):
    result = apply(a_but_b, pl.Series("review", TEXTS, dtype))
    assert (result.name, result.dtype, result.to_list()) == ("review", dtype, ["fun", "dull"])
    assert len(apply(a_but_b, result[:0])) == 0


def test_a_polars_table_keeps_whatever_still_fits():
    columns = {
        "age": pl.Series([30, 90], dtype=pl.Int32),
        "height": pl.Series([np.nan, None], dtype=pl.Float32),
        "id": [2**60 + 1, None],
        "job": pl.Series(["cook", "vet"], dtype=pl.Enum(["cook", "vet"])),
        "seen": pl.Series([1, 2]).cast(pl.Datetime("ns")),
        "tags": [["a"], ["b"]],
    }
    table = pl.DataFrame(columns)
    transformer = FeatureFunctionTransformer([cap_age]).fit(table)
    result = transformer.transform(table)
    assert result.schema == table.schema
    assert result.equals(table.with_columns(age=pl.Series([30, 65])))
    assert transformer.get_feature_names_out().tolist() == table.columns
    assert transformer.changes(table)["row"].tolist() == [1]
    assert transformer.transform(table[:0]).schema == table.schema
    wider = apply(lambda row: {**row, "age": row["age"] / 4, "job": "pilot"}, table)
    assert wider.select("age", "job").rows() == [(7.5, "pilot"), (22.5, "pilot")]


def test_a_table_keeps_its_dtypes_and_is_not_edited(people):
    people.index = ["twin", "twin"]
    before = people.copy()
    assert_frame_equal(apply(cap_age, people), before.assign(age=np.int32([30, 65])))
    assert_frame_equal(people, before)


def test_values_that_do_not_fit_a_dtype_are_kept(people):
    result = apply(lambda row: dict(reversed({**row, "age": 0.5, "job": "pilot"}.items())), people)
    assert list(result) == list(people)
    assert result.age.tolist() == [0.5, 0.5]
    assert result.job.tolist() == ["pilot", "pilot"]


def test_large_integers_survive_beside_floats():
    table = pd.DataFrame({"id": [2**60 + 1], "x": [0.5]})
    assert_frame_equal(apply(lambda row: row, table), table)


def test_nested_values_are_copied():
    def add_tag(row):
        row["tags"].append("new")
        return row

    records = [{"tags": ["old"]}]
    assert apply(add_tag, records) == [{"tags": ["old", "new"]}]
    assert apply(add_tag, pd.DataFrame(records)).tags.tolist() == [["old", "new"]]
    assert records == [{"tags": ["old"]}]


def test_array_rows():
    X = np.array([[1, 2], [3, 4]])
    assert apply(lambda row: row / 2, X).tolist() == [[0.5, 1], [1.5, 2]]
    assert apply(lambda row: np.negative(row, out=row), X).tolist() == [[-1, -2], [-3, -4]]
    assert X.tolist() == [[1, 2], [3, 4]]
    with pytest.raises(ValueError, match=r"row 0 .* keep the shape \(2,\)"):
        apply(np.sum, X)


def test_changes_names_the_function_and_the_cells(people):
    changes = FeatureFunctionTransformer([lambda row: row, cap_age]).changes(people)
    assert changes.to_numpy().tolist() == [["bo", "cap_age", {"age": 90}, {"age": 65}]]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda text: text.split()[1], r"<lambda>\[1\] failed on row 'b' \('dull'\). IndexError"),
        (lambda text: None, "row 'a' .* returned None"),
        (str.split, "split failed on row 'a' .* must return a str"),
    ],
)
def test_errors_name_the_function_and_the_row(function, message):
    transformer = FeatureFunctionTransformer([lambda text: text, function])
    with pytest.raises(ValueError, match=message):
        transformer.transform(pd.Series(TEXTS, index=["a", "b"]))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda row: {**row, "extra": 1}, r"added or dropped \['extra'\]"),
        (lambda row: row["age"], "must return a Series or a dict"),
        (a_but_b, "Pass the text column alone"),
    ],
)
def test_unusable_table_rows(people, function, message):
    with pytest.raises(ValueError, match=message):
        apply(function, people)


def test_bad_arguments():
    with pytest.raises(TypeError, match="list of callables"):
        FeatureFunctionTransformer(a_but_b).fit(TEXTS)
    with pytest.raises(TypeError, match="single text in a list"):
        apply(a_but_b, "slow but fun")


def test_texts_reach_a_vectorizer_whatever_the_output_setting():
    pipeline = make_pipeline(FeatureFunctionTransformer([a_but_b]), CountVectorizer())
    pipeline[:1].set_output(transform="pandas")
    with config_context(transform_output="pandas"):
        fitted = pickle.loads(pickle.dumps(clone(pipeline).fit(TEXTS)))
    assert fitted.get_feature_names_out().tolist() == ["dull", "fun"]


def test_feature_names_follow_the_last_fit(people):
    transformer = FeatureFunctionTransformer([]).fit(people)
    assert transformer.get_feature_names_out().tolist() == list(people)
    with pytest.raises(ValueError, match="feature names should match"):
        transformer.transform(people.drop(columns="age"))
    assert transformer.fit(TEXTS).get_feature_names_out().tolist() == ["x0"]
