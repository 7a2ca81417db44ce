import numpy as np
import pandas as pd
import polars as pl
import pytest
from pretend_device import pretending
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.model_selection import (
    KFold,
    PredefinedSplit,
    RepeatedKFold,
    ShuffleSplit,
    cross_val_score,
)
from sklearn.tree import DecisionTreeClassifier

from neurologic.feature_functions.cnn.estimator import SentenceCNN
from neurologic.feature_functions.gain import feature_function_gain
from neurologic.feature_functions.text_functions import a_but_b, drop_words


class FirstWord(ClassifierMixin, BaseEstimator):
    """Answers with a text's first word, so that every gain can be counted in advance."""

    def fit(self, X, y):
        self.classes_ = np.array(["no", "yes"])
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


@pytest.mark.parametrize("scoring", [None, "balanced_accuracy"])
def test_polars_gives_the_gains_of_pandas(scoring):
    def unsign(row):
        return {"x": abs(row["x"])}

    x = np.random.default_rng(0).normal(size=60)
    found, expected = (
        feature_function_gain(
            LogisticRegression(),
            [unsign],
            library.DataFrame({"x": x}),
            library.Series(abs(x) > 0.7),
            cv=2,
            scoring=scoring,
        )
        for library in (pl, pd)
    )
    pd.testing.assert_frame_equal(found, expected)
    texts = pl.Series(["no but yes"] * 10)
    assert feature_function_gain(FirstWord(), [a_but_b], texts, ["yes"] * 10).gain.max() == 1


def test_labels_in_another_order_are_refused():
    answers = pd.Series(["yes", "no"] * 5)
    with pytest.raises(ValueError, match="y has the index of X in another order"):
        feature_function_gain(FirstWord(), [a_but_b], answers, answers[::-1])


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_a_device_gives_the_gains_of_the_cpu(device):
    def gains_on(device):
        cnn = SentenceCNN(max_epochs=1, validation_fraction=None, device=device)
        texts = ["good", "bad", "bad but good", "good but bad"] * 3
        return feature_function_gain(cnn, [a_but_b], texts, [1, 0] * 6, cv=2)

    with pretending():
        found = gains_on(device)
    pd.testing.assert_frame_equal(found, gains_on("cpu"))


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


COUNTS = {"no but yes": 20, "yes but no": 5, "yes but yes": 15, "yes": 60}


@pytest.mark.parametrize(
    "cv",
    [
        [(np.arange(30, 100), np.arange(30))],
        (range(30, 100), np.arange(100) < 30),
        PredefinedSplit([0] * 30 + [-1] * 70),
    ],
)
def test_one_fixed_split_is_judged_on_its_test_rows(cv):
    row = gains(COUNTS, cv=cv).loc["a_but_b"]
    assert (row.accuracy, row.gain, row.n_changed) == pytest.approx((25 / 30, 15 / 30, 30))


def test_testing_a_row_again_is_no_further_evidence():
    once, thrice = (gains(COUNTS, cv=RepeatedKFold(n_repeats=n, random_state=0)) for n in (1, 3))
    pd.testing.assert_frame_equal(once, thrice)


def test_the_interval_of_any_scorer_is_close_to_that_of_accuracy():
    plain, scored = (gains(COUNTS, scoring=one) for one in (None, make_scorer(accuracy_score)))
    assert scored["score"].tolist() == pytest.approx(plain["accuracy"].tolist())
    columns = ["gain", "gain_low", "gain_high"]
    np.testing.assert_allclose(scored[columns], plain[columns], atol=0.03)


def own_scorer(model, X, y):
    return np.mean(model.predict_proba(X)[np.arange(len(y)), y] * (X[:, 1] > 0))


@pytest.mark.parametrize("scoring", ["f1_macro", "roc_auc", "neg_log_loss", own_scorer])
def test_scores_equal_scikit_learns(scoring):
    X = np.random.default_rng(0).normal(size=(200, 2))
    y, cv = (np.abs(X[:, 0]) > 1).astype(int), ShuffleSplit(3, test_size=0.3, random_state=0)

    def fold(row):
        return np.array([abs(row[0]), row[1]])

    table = feature_function_gain(LogisticRegression(), [fold], X, y, cv=cv, scoring=scoring)
    expected = [
        cross_val_score(LogisticRegression(), rows, y, cv=cv, scoring=scoring).mean()
        for rows in (X, np.array(list(map(fold, X))))
    ]
    assert table["score"].tolist() == pytest.approx(expected)
    assert table["gain"].iloc[1] == pytest.approx(expected[1] - expected[0])
    assert table["best"].tolist() == [False, True]


def test_a_split_that_tests_on_its_training_rows_is_refused():
    with pytest.raises(ValueError, match="no row they train on"):
        gains(COUNTS, cv=[(np.arange(60), np.arange(50, 100))])
