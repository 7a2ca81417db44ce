"""sample_weight and predict_proba, on the learner and on every grounder."""

import numpy as np
import pandas as pd
import pytest
from toys import a_and_b, planted_pipeline, sentences, trigger_pipeline, uniform_table

from neurologic import CausalTokenGrounder, DecisionTreeGrounder, DNFRuleLearner, SynthesisGrounder

QUICK = {"synthetic_rows": 1000, "effort": 0.1, "random_state": 0}
TABLE = uniform_table(600, "ab")
RNG = np.random.default_rng(0)
TRUTH = pd.DataFrame(RNG.random((400, 4)) < 0.5, columns=list("pqrs"))
NOISY = np.where(RNG.random(400) < 0.2, RNG.integers(3, size=400), TRUTH.p * 1 + TRUTH.q)
METHODS = pytest.mark.parametrize("method", ["tree", "vote", "patterns", "positive"])
BOTH = pytest.mark.parametrize("cls", [DecisionTreeGrounder, SynthesisGrounder])


@METHODS
@pytest.mark.parametrize("seed", range(4))
def test_whole_weights_are_repeated_rows(method, seed):
    counts = np.random.default_rng(seed).integers(4, size=400)
    options = {"method": method, "max_clauses": 4, "min_length": 1, "random_state": 0}
    weighted = DNFRuleLearner(**options).fit(TRUTH, NOISY, sample_weight=counts)
    repeated = DNFRuleLearner(**options).fit(
        TRUTH.loc[TRUTH.index.repeat(counts)], NOISY.repeat(counts)
    )
    assert str(weighted.rules_) == str(repeated.rules_)
    assert weighted.predict_proba(TRUTH) == pytest.approx(repeated.predict_proba(TRUTH))


@BOTH
@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize("light", [0, 0.001])
def test_a_grounder_serves_the_rows_that_weigh(cls, refine, light):
    """One condition is allowed, and each half of the table follows another column."""
    table = TABLE.assign(side=np.arange(600) % 2)

    def rule(rows):
        return np.where(rows["side"] == 1, rows["a"] > 0, rows["b"] > 0)

    for side, column in enumerate("ba"):
        pipe = planted_pipeline(rule, cls(max_clauses=2, max_length=1, refine=refine, **QUICK))
        own = table["side"] == side
        weights = {f"{cls.__name__.lower()}__sample_weight": np.where(own, 1, light)}
        assert pipe.fit(table, **weights).score(table[own]) > 0.98
        assert column in pipe[-1].rules_.used_columns
        assert pipe[-1].rules_.clauses[0].precision > 0.97


def test_weights_steer_the_sample_of_a_large_table(monkeypatch):
    monkeypatch.setattr("neurologic.grounding.tabular.sample._MAX_ROWS", 2000)
    table = uniform_table(40_000, "ab")
    few = np.arange(40_000) < 300
    y = np.where(few, table["a"] > 0, table["b"] > 0).astype(int)
    pipe = planted_pipeline(a_and_b, DecisionTreeGrounder(max_clauses=2, max_length=1, **QUICK))
    pipe.fit(table, y, decisiontreegrounder__sample_weight=np.where(few, 1000, 1))
    assert pipe.score(table[few], y[few]) > 0.97


def test_equal_weights_change_nothing():
    pipe = planted_pipeline(a_and_b, DecisionTreeGrounder(**QUICK))
    plain = pipe.fit(TABLE)[-1].rules_
    weights = {f"{name}__sample_weight": [0.3] * 600 for name, _ in pipe.steps[1:]}
    assert pipe.fit(TABLE, **weights)[-1].rules_ == plain


def test_word_rules_are_measured_by_weight():
    texts = sentences(80)
    is_bad = np.array(["awful" in text for text in texts])
    weights = np.where(is_bad, 3, 1)
    pipe = trigger_pipeline(CausalTokenGrounder(templates=["exists"]))
    rules = pipe.fit(texts, causaltokengrounder__sample_weight=weights)[-1].rules_
    assert rules.clauses[0].coverage == pytest.approx(np.average(is_bad, weights=weights))
    assert pipe.predict_proba(texts)[:, list(pipe.classes_).index("bad")].tolist() == list(is_bad)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 2], "each of 400 rows"),
        ([-1] * 400, "negative"),
        ([np.nan] * 400, "missing"),
        ([0] * 400, "Every sample_weight is zero"),
        (NOISY == 0, "only one class"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        DNFRuleLearner().fit(TRUTH, NOISY, sample_weight=weights)


def test_probabilities_are_the_class_shares_of_the_deciding_clause():
    names = np.array(["zebra", "ant", "mole"])[NOISY]
    learner = DNFRuleLearner(max_clauses=4, random_state=0).fit(TRUTH, names)
    deciding = learner.rules_.decide(TRUTH)
    shares = pd.crosstab(deciding, names, normalize="index")[learner.classes_]
    assert learner.predict_proba(TRUTH) == pytest.approx(shares.loc[deciding].to_numpy())
    assert (
        learner.classes_[learner.predict_proba(TRUTH).argmax(1)] == learner.predict(TRUTH)
    ).all()


@BOTH
def test_a_grounders_probabilities_come_from_real_rows(cls):
    pipe = planted_pipeline(a_and_b, cls(max_clauses=2, max_length=1, **QUICK)).fit(TABLE)
    shares = a_and_b(TABLE).groupby(pipe[-1].rules_.decide(TABLE)).transform("mean")
    assert pipe.predict_proba(TABLE)[:, 1] == pytest.approx(shares.to_numpy())
    assert (pipe[-1].predict_proba(TABLE) == pipe.predict_proba(TABLE)).all()


def test_a_pickle_without_class_weights_has_them_for_two_classes_and_else_says_so():
    def earlier(learner):
        state = learner.__getstate__()
        del state["_class_weights"], state["_state_version"]
        twin = DNFRuleLearner()
        twin.__setstate__(state)
        return twin

    two = DNFRuleLearner(max_clauses=3).fit(TRUTH, NOISY > 0)
    assert earlier(two).predict_proba(TRUTH) == pytest.approx(two.predict_proba(TRUTH))
    with pytest.raises(ValueError, match="Fit again"):
        earlier(DNFRuleLearner().fit(TRUTH, NOISY)).predict_proba(TRUTH)


@pytest.mark.parametrize("scope", ["all", "class"])
@pytest.mark.parametrize("kept", [False, True])
def test_weights_that_leave_one_class(scope, kept):
    pipe = planted_pipeline(a_and_b, DecisionTreeGrounder(scope=scope, **QUICK))
    with pytest.warns(UserWarning, match="only a constant"):
        pipe.fit(TABLE, decisiontreegrounder__sample_weight=a_and_b(TABLE) == kept)
    assert set(pipe.predict(TABLE)) == {kept}
