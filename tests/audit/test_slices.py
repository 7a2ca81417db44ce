import numpy as np
import pandas as pd
import pytest
from toys import planted_pipeline, uniform_table

from neurologic import error_slices

RNG = np.random.default_rng(0)
X = uniform_table(4000, "abc").assign(kind=RNG.choice(list("pqrst"), 4000))
PIPE = planted_pipeline(lambda rows: rows["a"] > 0).fit(X)


def labels(predicted, chances, seed=0):
    return 1 * (
        np.asarray(predicted) ^ (np.random.default_rng(seed).random(len(predicted)) < chances)
    )


def overlap(rules, rows, truth):
    inside = rules.predict(rows)
    return (inside & truth).sum() / (inside | truth).sum()


def test_two_planted_slices_are_found_and_measured():
    first = X["kind"].isin(["p", "s"]) & (X["b"] > 0.4)
    second = (X["c"] < -0.8) & ~first
    y = labels(X["a"] > 0, np.select([first, second], [0.7, 0.4], 0.02))
    found = error_slices(PIPE[0], X, y, random_state=0)
    assert len(found) == 2
    assert overlap(found["rules"][0], X, first) > 0.95
    assert overlap(found["rules"][1], X, X["c"] < -0.8) > 0.85
    assert found["rate_low"][0] < 0.7 < found["rate_high"][0]
    assert found["rows"][0] == pytest.approx(first.sum() / 2, rel=0.15)
    assert found["elsewhere"][0] == pytest.approx((y != (X["a"] > 0))[~first].mean(), abs=0.015)


@pytest.mark.parametrize("chance", [0, 0.1, 1])
def test_errors_at_random_give_no_slice(chance):
    for seed in range(4):
        found = error_slices(PIPE, X, labels(X["a"] > 0, chance, seed), random_state=seed)
        assert found["where"].tolist() == []


def test_no_slice_names_an_identifier_or_a_rare_category():
    is_rare = np.arange(4000) < 8
    wrong = is_rare | (X["kind"] == "p")
    rows = X.assign(kind=np.where(is_rare, [f"Jane {n // 2}" for n in range(4000)], X["kind"]))
    rows["customer_id"] = wrong.rank(method="first").astype(int)
    pipe = planted_pipeline(lambda rows: rows["a"] > 0).fit(rows)
    found = error_slices(pipe, rows, 1 * ((X["a"] > 0) ^ wrong), random_state=0)
    assert found["where"][0] == "kind is 'p'"
    assert not found["where"].str.contains("Jane|customer").any()


def test_texts_are_sliced_by_words_that_several_hold():
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice([f"w{n}" for n in range(12)], 5)) for _ in range(1000)]
    texts += ["call Jane"] * 100
    truth = np.array([{"w1", "w2"} <= set(text.split()) for text in texts])
    pipe = planted_pipeline(lambda rows: ["w0" in text for text in rows]).fit(texts)
    y = pipe[0].network_predictions(texts) ^ truth ^ (np.arange(1100) >= 1050)
    found = error_slices(pipe, texts, y, random_state=0)
    assert overlap(found["rules"][0], texts, truth) == 1
    assert not found["where"].str.contains("jane|call", case=False).any()


def test_other_rows_are_sliced_by_predicates():
    images = np.random.default_rng(0).normal(size=(400, 2, 3))
    pipe = planted_pipeline(lambda rows: rows[:, 0, 0] > 0).fit(images)
    (rules,) = error_slices(pipe, images, np.zeros(400, int), random_state=0)["rules"]
    assert overlap(rules, pipe[0].transform(images), images[:, 0, 0] > 0) == 1


@pytest.mark.parametrize(
    ("y", "message"),
    [([0, 1], "y has 2 labels"), (pd.Series(["no"] * 4000), "do not match"), (None, "y is None")],
)
def test_wrong_labels_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        error_slices(PIPE, X, y)
