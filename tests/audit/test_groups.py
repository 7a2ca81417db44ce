import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame, selection_rate, true_negative_rate, true_positive_rate
from toys import planted_pipeline, uniform_table

from neurologic import group_outcomes

RNG = np.random.default_rng(0)
X = uniform_table(1200, "ab").assign(sex=RNG.choice(["f", "m"], 1200), zone=RNG.choice(3, 1200))
Y = 1 * (X["a"] + X["b"] / 2 > 0)


def lends(rows):
    return rows["a"] > 0.5 * (rows["sex"] == "f")


PIPE = planted_pipeline(lends).fit(X)


@pytest.mark.parametrize("by", ["sex", ["sex", "zone"]])
def test_rates_match_fairlearn(by):
    metrics = {"share": selection_rate, "tpr": true_positive_rate, "tnr": true_negative_rate}
    theirs = MetricFrame(metrics=metrics, y_true=Y, y_pred=1 * lends(X), sensitive_features=X[by])
    ours = group_outcomes(PIPE, X, Y, by=by, random_state=0)
    denied, approved = (ours.xs(label, level="class") for label in (0, 1))
    assert approved.index.tolist() == theirs.by_group.index.tolist()
    rates = np.column_stack([approved["share"], approved["recall"], denied["recall"]])
    assert rates == pytest.approx(theirs.by_group.to_numpy())


def test_flips_are_counted_only_where_the_group_is_an_input():
    women = X["a"][X["sex"] == "f"]
    flipped = group_outcomes(PIPE, X, by=X["sex"])["flipped"]
    assert flipped["f"].tolist() == pytest.approx([(women[women <= 0.5] > 0).mean(), 0])
    assert not group_outcomes(PIPE, X, by="zone")["flipped"].any()
    other = X["sex"].replace({"f": "w"})
    assert group_outcomes(PIPE, X, by=other).filter(regex="flipped|recall").columns.empty


def test_a_one_hot_group_changes_as_a_whole():
    def strict(rows):
        assert (rows["sex_f"] != rows["sex_m"]).all()
        return rows["sex_m"]

    rows = pd.get_dummies(X)
    assert (
        group_outcomes(planted_pipeline(strict).fit(rows), rows, by="sex_f")["flipped"].min() == 1
    )


def test_numbers_are_binned_and_missing_values_are_a_group():
    ages = np.tile([*range(1, 21), *[np.nan] * 4], 50)
    rows = group_outcomes(PIPE, X, by={"age": ages}).xs(1, level="class")["rows"]
    assert rows.index[:4].tolist() == ["<= 5", "(5, 10]", "(10, 15]", "> 15"]
    assert rows.tolist() == [250, 250, 250, 250, 200]


def test_small_groups_and_foreign_labels_get_a_message():
    with pytest.warns(UserWarning, match=r"too few rows to judge, under 30: True \(7\)"):
        group_outcomes(PIPE, X, by=np.arange(1200) < 7)
    with pytest.raises(ValueError, match="do not match"):
        group_outcomes(PIPE, X, Y + 5, by="sex")
