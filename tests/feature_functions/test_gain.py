import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.tree import DecisionTreeClassifier

from neurologic.feature_functions.builtin import a_but_b, drop_words
from neurologic.feature_functions.gain import feature_function_gain


class FirstWord(ClassifierMixin, BaseEstimator):
    """Answers with a text's first word, so that every gain can be counted in advance."""

    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.array([text.split()[0] for text in X])


def gains(counts, functions=(a_but_b,), **options):
    texts = [text for text, count in counts.items() for _ in range(count)]
    return feature_function_gain(FirstWord(), functions, texts, ["yes"] * len(texts), **options)


def test_gain_and_interval_match_the_counts():
    row = gains({"no but yes": 20, "yes but no": 5, "yes but yes": 15, "yes": 60}).loc["a_but_b"]
    assert (row.accuracy, row.n_changed, row.best, row.functions) == (0.95, 40, True, [a_but_b])
    # 21 wins and 6 losses in 102 rows: 15/102 ± 1.96 * sqrt((27/102 - (15/102)**2) / 102).
    assert row["gain":"gain_high"].tolist() == pytest.approx([0.15, 0.0514, 0.2427], abs=1e-4)
    on_changed = row["changed_gain":"changed_gain_high"].tolist()
    assert on_changed == pytest.approx([0.375, 0.1400, 0.5742], abs=1e-4)


@pytest.mark.parametrize("counts", [{"yes but no": 30}, {"no but yes": 2}, {}])
def test_none_is_best_after_a_drop_a_lucky_gain_or_no_change(counts):
    table = gains({**counts, "yes": 50})
    assert table.best.to_dict() == {"none": True, "a_but_b": False}


@pytest.mark.parametrize(
    ("needing_both", "best"), [(1, "a_but_b"), (20, "a_but_b + drop_words('um')")]
)
def test_a_second_function_must_earn_its_place(needing_both, best):
    table = gains({"no but yes": 30, "no but um yes": needing_both}, [a_but_b, drop_words("um")])
    assert table.index[table.best].tolist() == [best]


def test_max_size_and_namesakes():
    table = gains({"yes": 10}, [lambda text: text, lambda text: text], max_size=1)
    assert table.index.tolist() == ["none", "<lambda>[0]", "<lambda>[1]"]


def test_a_planted_table_rule_agrees_with_cross_val_score():
    def unsign(row):
        return {**row, "x": abs(row["x"])}

    X = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 2)), columns=["x", "noise"])
    y, stump, folds = X.x.abs() > 0.7, DecisionTreeClassifier(max_depth=1), KFold(5)
    table = feature_function_gain(stump, [unsign], X, y, cv=folds.split(X))
    expected = [
        cross_val_score(stump, rows, y, cv=folds).mean() for rows in (X, X.assign(x=X.x.abs()))
    ]
    assert table.accuracy.tolist() == pytest.approx(expected)
    assert table.n_changed.tolist() == [0, (X.x < 0).sum()]
    assert table.best.idxmax() == "unsign"


def test_chance_in_the_classifier_is_not_a_gain():
    guesser = DummyClassifier(strategy="uniform")
    row = feature_function_gain(guesser, [str.upper], ["a"] * 2000, [0, 1] * 1000).loc["upper"]
    assert row.gain == 0
    assert row.gain_high < 0.002  # so not even one row differs
    assert guesser.random_state is None


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"127 combinations .* Set max_size"):
        gains({"yes": 10}, [a_but_b] * 7)
    with pytest.raises(ValueError, match="functions is empty"):
        gains({"yes": 10}, [])
    with pytest.raises(TypeError, match="must be a classifier"):
        feature_function_gain(LinearRegression(), [abs], [[1.0]] * 10, [0, 1] * 5)
