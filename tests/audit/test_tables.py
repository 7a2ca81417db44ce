"""Column effects, counterfactuals, stability and examples, on planted rules."""

import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from toys import a_and_b, identity_network, mlp, planted_pipeline, uniform_table

import neurologic as nl
from neurologic import column_effects, counterfactuals, stability, top_examples

TRAIN, TEST = uniform_table(1000, "abc"), uniform_table(4000, "abc", seed=1)


def quick(**options):
    return nl.DecisionTreeGrounder(
        **{"synthetic_rows": 0, "effort": 0.1, "random_state": 0} | options
    )


def chain(model, *steps, **options):
    learner = nl.DNFRuleLearner(random_state=0)
    return make_pipeline(nl.PredicateExtractor(model, **options), learner, *steps)


def test_column_effects_match_the_chances_worked_out_by_hand():
    pipe = planted_pipeline(a_and_b, quick(max_clauses=2, max_length=1)).fit(TRAIN)
    assert pipe[-1].rules_.used_columns == ["a"]
    found = column_effects(pipe, TEST, random_state=0)
    # a changes sides half the time, and counts where b holds. b does 3/8 of the time.
    assert found["network"].tolist() == pytest.approx([1 / 2 * 3 / 4, 3 / 8 * 1 / 2, 0], abs=0.02)
    assert found["rules"].tolist() == pytest.approx([1 / 2, 0, 0], abs=0.02)
    assert found["both"].tolist() == pytest.approx([3 / 8, 0, 0], abs=0.02)
    assert found["network_low"]["b"] < 3 / 16 < found["network_high"]["b"]
    assert found.equals(column_effects(pipe, TEST, random_state=0))
    assert (column_effects(pipe, TEST, max_rows=100)["rows"] == 100).all()


def test_columns_are_those_before_any_earlier_step():
    def encode(rows):
        return pd.DataFrame({"a": rows["income"] / 10, "b": rows["sex"].eq("m") - 1.0})

    raw = pd.DataFrame({"income": 10 * TEST["a"], "sex": np.resize(["m", "f"], 4000), "id": 1})
    pipe = make_pipeline(FunctionTransformer(encode), *planted_pipeline(a_and_b, quick())).fit(raw)
    effects = column_effects(pipe, raw, random_state=0)["network"].to_dict()
    assert effects == pytest.approx({"income": 1 / 4, "sex": 1 / 4, "id": 0}, abs=0.02)
    woman = raw[(raw["sex"] == "f") & (raw["income"] > 1)].head(1)
    assert counterfactuals(pipe, woman, data=raw)["changes"].item() == {"sex": "m"}
    with pytest.raises(ValueError, match="data=X_train"):
        counterfactuals(pipe, woman)
    assert counterfactuals(pipe, woman, data=raw, fixed=["sex"])["changes"].item() is None


CONTAINERS = {
    "array": np.array,
    "lists": lambda X: X.to_numpy().tolist(),
    "tensor": lambda X: torch.tensor(X.to_numpy(), dtype=torch.float32),
    "sparse": lambda X: sparse.csr_array(X.to_numpy()),
    "data set": lambda X: torch.utils.data.TensorDataset(torch.tensor(X.to_numpy())),
}


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_any_container_gives_what_a_frame_does(container):
    X = (TRAIN[:200] * 8).round().clip(lower=0).set_axis(["x0", "x1", "x2"], axis=1)
    model = mlp(3, 6, 2)
    model[-1].bias.data -= model(torch.tensor(X.to_numpy("f4"))).median(0).values.detach()
    framed, other = chain(model, quick()).fit(X), chain(model, quick()).fit(container(X))
    for query in (column_effects, nl.neuron_effects):
        expected = query(framed, X, random_state=0)
        pd.testing.assert_frame_equal(query(other, container(X), random_state=0), expected)
    expected = counterfactuals(framed, X[:9], fixed="x0")["changes"].tolist()
    assert any(expected)
    assert counterfactuals(other, container(X[:9]), fixed=[0])["changes"].tolist() == expected
    assert top_examples(other, container(X))["input"].equals(top_examples(framed, X)["input"])


GRID = pd.DataFrame(product(range(6), range(6), range(4), "xyz"), columns=[*"abc", "kind"])
RULES = {
    "all of four": lambda X: (X["a"] > 3) & (X["b"] < 2) & (X["c"] == 3) & (X["kind"] == "z"),
    "either": lambda X: (X["a"] > 4) | ((X["b"] > 3) & (X["kind"] != "x")),
    "interval": lambda X: X["a"].between(2, 3) & (X["c"] > 0),
}


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_changes_are_as_few_as_brute_force_finds_and_none_can_shrink(rule):
    """The network's probability is flat here, so only the rules can guide the search."""
    train = pd.concat([GRID] * 3, ignore_index=True)
    pipe, rows = (
        planted_pipeline(rule, quick(balance=1)).fit(train),
        GRID.sample(40, random_state=0),
    )
    found = counterfactuals(pipe, rows)
    assert found.index.equals(rows.index)
    assert (found["was"] == rule(rows)).all()
    assert (found["prediction"] != found["was"]).all()
    assert found["rules_suffice"].all()
    for label, row in rows.iterrows():
        changes, others = found["changes"][label], GRID[rule(GRID) != found["was"][label]]
        assert len(changes) == (others != row).sum(axis=1).min()
        assert found["old_values"][label] == {name: row[name] for name in changes}
        assert (others == pd.Series(row.to_dict() | changes)).all(axis=1).any()
        for name in changes.keys() - {"kind"}:
            nearer = changes | {name: changes[name] + np.sign(row[name] - changes[name])}
            assert not (others == pd.Series(row.to_dict() | nearer)).all(axis=1).any()


def test_the_network_overrules_the_rules():
    pipe = planted_pipeline(a_and_b, quick(max_clauses=2, max_length=1)).fit(TRAIN)
    rows = pd.DataFrame({"a": [-0.5, -0.5, 0.5], "b": [0.5, -0.9, 0.5], "c": 0.0})
    found = counterfactuals(pipe, rows, to=1)
    assert [sorted(one) for one in found["changes"]] == [["a"], ["a", "b"], []]
    assert found["rules_suffice"].tolist() == [True, False, pd.NA]
    assert 0 < found["changes"][0]["a"] < 0.01
    stuck = counterfactuals(pipe, rows, to=1, fixed=["b"])
    assert (stuck["changes"][1], stuck["prediction"][1]) == (None, 0)
    assert counterfactuals(pipe, rows, max_changes=1)["changes"][1] is None
    assert counterfactuals(pickle.loads(pickle.dumps(pipe)), rows, to=1).equals(found)
    assert "b: -0.9 \u2192 -0.49" in found._repr_html_()
    with pytest.raises(ValueError, match="fixed lists 'bb', which is not a column"):
        counterfactuals(pipe, rows, fixed=["bb"])
    with pytest.raises(ValueError, match="do not match the network's classes"):
        counterfactuals(pipe, rows, to="yes")


def test_the_probability_guides_where_the_rules_do_not():
    """The rules name one of 60 columns, and it is fixed. Only a sum of three reaches the goal."""
    X = uniform_table(500, [f"c{n}" for n in range(60)])

    def score(rows):
        return (2 * rows["c0"] + rows[["c50", "c55", "c59"]].sum(axis=1)).to_numpy()[:, None]

    pipe = chain(identity_network(), quick(max_clauses=2, max_length=1), preprocessor=score).fit(X)
    row = X[:1].assign(c0=-1.0, c50=-0.2, c55=-0.2, c59=-0.2)
    changes = counterfactuals(pipe, row, fixed="c0")["changes"].item()
    assert set(changes) == {"c50", "c55", "c59"}
    assert 0 < score(row.assign(**changes)).item() < 0.05


@pytest.mark.parametrize("dtype", ["str", object, "category"])
def test_changes_keep_the_types_and_fill_gaps(dtype):
    def rule(rows):
        assert rows["kind"].dtype == X["kind"].dtype
        return rows["a"].gt(3).fillna(False).astype(bool) & rows["kind"].eq("z") & rows["flag"]

    X = GRID.assign(flag=GRID["b"] > 1).astype({"kind": dtype, "a": "Int64"})
    X.loc[0, "a"] = pd.NA
    changes = counterfactuals(planted_pipeline(rule, quick()).fit(X), X[:1])["changes"].item()
    assert (changes["kind"], changes["flag"], type(changes["a"])) == ("z", True, int)


class Counting:
    def __init__(self):
        self.rows = 0

    def __call__(self, rows):
        self.rows += len(rows)
        return a_and_b(rows)


def test_stability_runs_the_network_once_for_all_refits():
    rule = Counting()
    pipe = planted_pipeline(rule).fit(TRAIN)
    rule.rows = 0
    stability(pipe, TRAIN, n_fits=3)
    assert rule.rows == len(TRAIN)


def test_stability_tells_twins_from_the_column_that_is_needed():
    def twins_and_b(rows):  # local, so that workers get it by value
        return (rows["a"] + rows["twin"] > 0) & (rows["b"] > -0.5)

    X = TRAIN.assign(twin=TRAIN["a"] + 0.01 * TRAIN["c"])
    pipe = planted_pipeline(twins_and_b, quick()).fit(X)
    before = str(pipe[-1].rules_)
    found = stability(pipe, X, n_fits=8, random_state=0)
    assert str(pipe[-1].rules_) == before
    assert (found["share"]["b"], found["share"]["c"], found.index.name) == (1, 0, "column")
    assert 0 < found["share"]["twin"] < 1
    assert set(found.index[found["in_rules"]]) == set(pipe[-1].rules_.used_columns)
    assert stability(pipe, X, n_fits=8, random_state=0, n_jobs=2).equals(found)


def test_stability_of_predicates_learns_what_the_fit_did():
    y = TRAIN["b"] > 0
    pipe = chain(None, top_k=1).fit(TRAIN, y)
    assert stability(pipe, TRAIN, y, n_fits=3)["share"].to_dict() == {"n1_True": 1}
    with pytest.raises(ValueError, match="fitted on labels"):
        stability(pipe, TRAIN)
    with pytest.raises(ValueError, match="without y"):
        stability(planted_pipeline(a_and_b).fit(TRAIN), TRAIN, y)


def a_or_else_b(rows):
    return np.where(rows["c"] > 0.6, rows["b"] > 0, rows["a"] > 0)


@pytest.mark.parametrize("light", [0, 0.001])
def test_stability_follows_the_weights_of_the_fit(light):
    """One condition is allowed. It is on a in most rows, but on b in those that weigh most."""
    weights = np.where(TRAIN["c"] > 0.6, 1234.5678, 1234.5678 * light)
    pipe = planted_pipeline(a_or_else_b, quick(max_clauses=2, max_length=1))
    pipe.fit(TRAIN, decisiontreegrounder__sample_weight=weights)
    stored = pickle.dumps(pipe)
    assert not any(dtype(1234.5678).tobytes() in stored for dtype in (np.float32, np.float64))

    def recurring(X, **options):
        shares = stability(pickle.loads(stored), X, n_fits=2, random_state=0, **options)["share"]
        return shares.index[shares > 0].tolist()

    assert recurring(TRAIN) == recurring(TRAIN[::-2], max_rows=400) == ["b"]
    assert recurring(TEST[:500], sample_weight=TEST["c"][:500] > 0.6) == ["b"]
    assert recurring(TRAIN, sample_weight=np.ones(1000)) == ["a"]
    with pytest.raises(ValueError, match="sample_weight=weights"):
        recurring(TEST)


def test_equal_rows_with_other_labels_and_weights_are_only_known_in_order():
    X, y = pd.DataFrame({"x": [0.0, 1.0] * 20}), np.resize([0, 1, 1, 0, 0, 1], 40)
    pipe = chain(None, top_k=1).fit(X, y, dnfrulelearner__sample_weight=1 + 9 * (X["x"] == y))
    assert stability(pipe, X, y, n_fits=2, random_state=0)["share"].max() == 1
    with pytest.raises(ValueError, match="sample_weight=weights"):
        stability(pipe, X[::-1], y[::-1])


@pytest.mark.parametrize("has_model", [True, False])
def test_top_examples_are_the_highest_and_the_nearest(has_model):
    X = pd.DataFrame({"x": [-3.0, -1, -0.1, 0.2, 1, 5]}, index=list("uvwxyz"))
    pipe = chain(identity_network() if has_model else None, top_k=1).fit(X, 1 * (X["x"] > 0))
    found = top_examples(pipe, X, k=2)
    own = found.loc["n0_1"]
    assert own["row"].tolist()[:2] == ["z", "y"]
    assert own["input"][0] == {"x": 5}
    assert own["kind"].tolist() == ["strongest"] * 2 + ["borderline"] * 2
    distances = np.abs(pipe[0].activations(X)[:, 0] - pipe[0].predicates_["threshold"][1])
    nearest = np.abs(own["activation"][2:] - pipe[0].predicates_["threshold"][1])
    assert nearest.tolist() == pytest.approx(sorted(distances)[:2])
    assert own["holds"].tolist() == [X["x"][row] > 0 for row in own["row"]]
    sampled = top_examples(pipe, X, max_rows=3)
    assert [X["x"][row] for row in sampled["row"]] == [one["x"] for one in sampled["input"]]
    assert "x = 5" in found._repr_html_()
