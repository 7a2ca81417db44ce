"""Table rules name the columns that the network reads, and not those that only go with them."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.pipeline import make_pipeline
from toys import a_and_b, mlp, planted_pipeline, uniform_table

from neurologic import DecisionTreeGrounder, DNFRuleLearner, PredicateExtractor, SynthesisGrounder
from neurologic.grounding.tabular.synthetic import with_new_rows
from neurologic.logic.rows import Rows

QUICK = {"synthetic_rows": 3000, "effort": 0.2, "random_state": 0}
BOTH = pytest.mark.parametrize("cls", [DecisionTreeGrounder, SynthesisGrounder])


def twins(n_rows, n_others=0):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"km": rng.uniform(0, 100, n_rows), "plan": rng.choice(list("abc"), n_rows)})
    others = uniform_table(n_rows, [f"x{index}" for index in range(n_others)], seed=1)
    return X.assign(miles=X["km"] / 1.609, tariff=X["plan"].str.upper()).join(others)


@BOTH
@pytest.mark.parametrize("read", [("km", "tariff"), ("miles", "plan")])
@pytest.mark.parametrize(("n_rows", "n_others"), [(400, 0), (8000, 0), (1000, 150)])
def test_rules_and_groundings_name_the_twin_that_is_read(cls, read, n_rows, n_others, recwarn):
    def rule(rows):
        return (rows[read[0]] > 30) & rows[read[1]].isin(["a", "A"])

    grounder = planted_pipeline(rule, cls(**QUICK)).fit(twins(n_rows, n_others))[-1]
    assert set(grounder.rules_.used_columns) == set(read)
    if not n_others:
        assert set(grounder.groundings_["rules"][0].used_columns) == set(read)
    assert not recwarn


def test_a_condition_that_real_rows_make_redundant_stays():
    X = twins(2000)
    X["km"] = np.where(X["plan"] == "a", X["km"] / 2 + 50, X["km"])  # plan a always goes far

    def rule(rows):
        return (rows["km"] > 50) & (rows["plan"] == "a")

    rules = planted_pipeline(rule, DecisionTreeGrounder(**QUICK)).fit(X)[-1].rules_
    assert set(rules.used_columns) == {"km", "plan"}


@pytest.mark.parametrize("n_rows", [100, 5000])
def test_the_network_labels_as_many_rows_as_the_budget_says(n_rows):
    seen = []

    def rule(rows):
        seen.append(len(rows))
        return a_and_b(rows)

    pipe = planted_pipeline(rule, DecisionTreeGrounder(**QUICK))
    table = pipe[:-1].fit_transform(uniform_table(n_rows))
    seen.clear()
    pipe[-1].set_params(synthetic_rows=0).fit(table)
    to_find_unread_columns = sum(seen)
    seen.clear()
    assert pipe[-1].set_params(synthetic_rows=3000).fit(table).n_synthetic_ == 3000
    assert sum(seen) == 3000 + to_find_unread_columns


def test_a_swapped_row_differs_from_its_real_row_in_one_column():
    X = twins(500).astype({"plan": "category", "km": "float32", "miles": "Float64"})
    rng = np.random.default_rng(0)
    frame, anchors, is_swapped = with_new_rows(Rows(X), 400, ["km", "miles", "plan"], rng)
    pd.testing.assert_frame_equal(frame[:500], X)
    differs = frame[500:].reset_index(drop=True) != X.iloc[anchors].reset_index(drop=True)
    assert is_swapped.all()
    assert differs.sum(axis=1).max() == 1
    assert (differs.sum() > 50).to_dict() == {"km": 1, "plan": 1, "miles": 1, "tariff": 0}


FAILURES = pytest.mark.parametrize("failure", ["raises", "gives NaN"])


def strict_pipeline(is_valid, score, failure, **options):
    def strict(rows):
        if failure == "raises" and not is_valid(rows).all():
            raise KeyError("no such row")
        return np.where(is_valid(rows), score(rows), np.nan)[:, None]

    pipe = planted_pipeline(None, DecisionTreeGrounder(**QUICK | options))
    return pipe.set_params(predicateextractor__preprocessor=strict)


@FAILURES
def test_rows_that_a_preprocessor_rejects_are_left_out(failure, recwarn, monkeypatch):
    monkeypatch.setattr("neurologic.grounding.tabular.synthetic._MAX_CALLS", 100)
    X = uniform_table(300, ["start", "length"])
    X = X.assign(end=X["start"] + X.pop("length").abs(), twin=2 * X["start"])
    pipe = strict_pipeline(lambda t: t["end"] >= t["start"], lambda t: 9 * t["start"], failure)
    assert pipe.fit(X).score(X) == 1
    assert pipe[-1].rules_.used_columns == ["start"]
    assert 0 < pipe[-1].n_synthetic_ < 3000
    assert not recwarn


@FAILURES
@pytest.mark.parametrize("refine", [True, False])
def test_twins_that_cannot_be_told_apart_are_refused(failure, refine):
    def agree(rows):
        return np.isclose(rows["km"], rows["miles"] * 1.609)

    X = twins(60)[["km", "miles"]]
    pipe = strict_pipeline(agree, lambda t: t["miles"] - 30, failure, refine=refine)
    pipe.set_params(decisiontreegrounder__synthetic_rows=60)
    with pytest.raises(ValueError, match=r"Cannot tell whether.*synthetic_rows=0"):
        pipe.fit(X)
    assert pipe.set_params(decisiontreegrounder__synthetic_rows=0).fit(X).score(X) == 1


def test_running_out_of_memory_is_no_rejection():
    X = uniform_table(100, "ab")

    def rule(rows):
        if len(rows.merge(X)) < len(rows):
            raise torch.OutOfMemoryError
        return a_and_b(rows)

    with pytest.raises(torch.OutOfMemoryError):
        planted_pipeline(rule, DecisionTreeGrounder(**QUICK)).fit(X)


def test_the_neurons_give_the_search_a_start_that_it_would_not_find():
    """The parity of four signs: no three columns tell anything, but each neuron is one sign."""
    network = mlp(12, 4, 4, 2)
    ramps = torch.arange(4.0)
    weights = {"0.weight": torch.eye(4, 12), "0.bias": torch.zeros(4)}
    weights |= {"2.weight": torch.ones(4, 4), "2.bias": -ramps}
    weights |= {"4.weight": torch.tensor([[0.0, 0, 0, 0], [1, -2, 2, -2]])}
    network.load_state_dict(weights | {"4.bias": torch.tensor([0.5, 0])})
    X = (uniform_table(6000, [f"x{index}" for index in range(12)]) > 0).astype(int)
    pipe = make_pipeline(
        PredicateExtractor(network, layer="1"),
        DNFRuleLearner(random_state=0),
        DecisionTreeGrounder(effort=0, synthetic_rows=0, random_state=0),
    )
    assert pipe.fit(X).score(X) == 1
    assert set(pipe[-1].rules_.used_columns) == {"x0", "x1", "x2", "x3"}


WIDE = [f"g{index}" for index in range(60)]
EFFECTS = np.linspace(2, 1, 60) * np.resize([1, -1], 60)


def diffuse(rows):
    return rows.to_numpy()[:, :24] @ EFFECTS[:24] > 3


def test_a_diffuse_network_gets_the_advice_and_the_advice_works(recwarn):
    train, test = uniform_table(2000, WIDE), uniform_table(2000, WIDE, seed=1)
    with pytest.warns(UserWarning, match="little better than a constant") as caught:
        planted_pipeline(diffuse, DecisionTreeGrounder(max_clauses=3, random_state=0)).fit(train)
    advice = str(caught[0].message).split("better: ")[1].removesuffix(".")
    grounder = eval(advice).set_params(random_state=0, effort=0.2, operations=[])
    assert planted_pipeline(diffuse, grounder).fit(train).score(test) > 0.98
    assert [str(one.message) for one in recwarn] == []

    (condition,) = grounder.rules_.clauses[0].conditions
    assert set(condition.columns) == set(WIDE[:24])
    effects = [abs(weight) * train[term.name].std() for weight, term in condition.formula.terms]
    assert np.diff(effects).max() < 0.01 < effects[0] - effects[-1]
    assert len(str(grounder.rules_).splitlines()) == 24 + 3
