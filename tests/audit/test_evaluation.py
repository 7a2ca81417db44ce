import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from scipy.stats import binomtest
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from toys import a_and_b, planted_pipeline, sentences, trigger_pipeline, uniform_table

import neurologic as nl
from neurologic import DecisionTreeGrounder, evaluate

TRAIN, TEST = uniform_table(600, "abc"), uniform_table(400, "abc", seed=1)


def disc(rows):
    return rows["a"] ** 2 + rows["b"] ** 2 < 0.6


def quick(**options):
    return DecisionTreeGrounder(synthetic_rows=0, effort=0.1, random_state=0, **options)


@pytest.fixture(scope="module")
def pipe():
    return planted_pipeline(disc, quick(max_clauses=2)).fit(TRAIN)


def test_figures_and_intervals_match_a_count_by_hand(pipe):
    y = 1 * (TEST["a"] > 0)
    found, method = evaluate(pipe, TEST, y), pipe[-1].evaluate(TEST, y)
    assert np.allclose(found.loc[method.index, method.columns], method)
    hits = int((pipe.predict(TEST) == disc(TEST)).sum())
    interval = binomtest(hits, 400).proportion_ci(method="wilson")
    own = found.loc["refined rules", ["rows", "fidelity", "fidelity_low", "fidelity_high"]]
    assert own.tolist() == pytest.approx([400, hits / 400, *interval], abs=1e-4)
    assert found.loc["network", "accuracy"] == np.mean(disc(TEST) == y)
    assert "network" not in evaluate(pipe, TEST).index


def test_groups_are_measured_as_if_alone(pipe):
    side = pd.Series(np.where(TEST["a"] > 0, "right", "left")).mask(TEST["c"] > 0.8)
    X = TEST.assign(side=side, upper=TEST["b"] > 0)
    for by in ("side", side, side.astype("category"), side.tolist()):
        found = evaluate(pipe, X, by=by)
        pd.testing.assert_frame_equal(found.loc["left"], evaluate(pipe, X[side == "left"]))
        counts = found.xs("refined rules", level="stage")["rows"]
        assert counts[counts.index.isna()].item() == side.isna().sum()
    both = evaluate(pipe, X, by=["side", "upper"]).sort_index()
    assert both.loc[("left", True, "hidden rules"), "rows"] == (side.eq("left") & X["upper"]).sum()


GROUPS = pd.DataFrame({"left": 1 * (TEST["a"] < 0), "third": np.arange(400) % 3})
NAMED, UNNAMED = ["left", "third"], ["group 0", "group 1"]
CONTAINERS = {
    "dict of arrays": ({name: GROUPS[name].to_numpy() for name in GROUPS}, NAMED),
    "dict of anything": ({"left": pl.Series(GROUPS["left"]), "third": GROUPS["third"]}, NAMED),
    "list of Series": ([GROUPS["left"], GROUPS["third"]], NAMED),
    "polars": (pl.from_pandas(GROUPS), NAMED),
    "pyarrow": (pa.Table.from_pandas(GROUPS), NAMED),
    "array": (GROUPS.to_numpy(), UNNAMED),
    "lists": (GROUPS.to_numpy().tolist(), UNNAMED),
    "tensor": (torch.tensor(GROUPS.to_numpy()), UNNAMED),
    "one column": (GROUPS[["left"]].to_numpy(), ["group"]),
    "polars Series": (pl.Series("left", GROUPS["left"]), ["left"]),
    "pyarrow array": (pa.array(GROUPS["left"]), ["group"]),
}


@pytest.mark.parametrize(("by", "names"), CONTAINERS.values(), ids=CONTAINERS)
def test_groups_come_in_any_container(pipe, by, names):
    found = evaluate(pipe, TEST, by=by).xs("refined rules", level="stage")
    agrees = pd.Series(pipe.predict(TEST) == disc(TEST))
    expected = agrees.groupby([GROUPS[name] for name in NAMED[: len(names)]]).mean()
    assert found.index.names == names
    assert found["fidelity"].to_dict() == pytest.approx(expected.to_dict())


def test_a_sample_spares_small_groups(pipe):
    found = evaluate(pipe, TEST, by=np.arange(400) < 7, max_rows=50)
    assert found.xs("refined rules", level="stage")["rows"].to_dict() == {False: 50, True: 7}
    assert evaluate(pipe, TEST, max_rows=50).equals(evaluate(pipe, TEST, max_rows=50))


def test_groups_that_do_not_line_up_are_refused(pipe):
    with pytest.raises(ValueError, match="each of 400 rows, got 3"):
        evaluate(pipe, TEST, by=[1, 2, 3])
    with pytest.raises(ValueError, match="no column 'aa'"):
        evaluate(pipe, TEST, by=["b", "aa"])
    with pytest.raises(ValueError, match="another order"):
        evaluate(pipe, TEST, by=(TEST["a"] > 0)[::-1])
    with pytest.raises(ValueError, match="another order"):
        evaluate(pipe, TEST, by={"left": GROUPS["left"][::-1]})
    with pytest.raises(ValueError, match="each of 400 rows, got 2"):
        evaluate(pipe, TEST, by={"left": GROUPS["left"], "short": [1, 2]})
    with pytest.raises(ValueError, match="by is empty"):
        evaluate(pipe, TEST, by={})
    assert evaluate(pipe, TEST.assign(stage=1), by="stage").index.names == ["group", "stage"]


def test_the_surrogate_is_a_greedy_tree_of_the_same_size():
    def parity(rows):
        return (rows["a"] > 0) != (rows["b"] > 0)

    easy = evaluate(planted_pipeline(a_and_b, quick()).fit(TRAIN), TEST)
    assert easy.loc["plain surrogate", "fidelity"] > 0.98
    wide, test = uniform_table(600, "abcdefghijkl"), uniform_table(400, "abcdefghijkl", seed=1)
    hard = evaluate(planted_pipeline(parity, quick(max_clauses=3)).fit(wide), test)
    assert hard.loc["plain surrogate", "clauses"] <= hard.loc["refined rules", "clauses"] == 3
    assert hard.loc["plain surrogate", "fidelity"] < 0.8 < hard.loc["refined rules", "fidelity"]


def test_the_surrogate_reads_categories_and_gaps():
    def rule(rows):
        return rows["kind"].eq("x") | rows["a"].isna()

    X = TRAIN.assign(kind=np.resize(["x", "y", "z"], 600), a=TRAIN["a"].mask(TRAIN["b"] > 0.5))
    assert evaluate(planted_pipeline(rule, quick()).fit(X), X)["fidelity"]["plain surrogate"] == 1


def test_word_rules_stand_beside_as_many_words():
    pipe = trigger_pipeline(nl.CausalTokenGrounder(templates=["exists"])).fit(sentences())
    assert evaluate(pipe, sentences(seed=1))["fidelity"]["plain surrogate"] == 1
    assert "for awful" in str(pipe[-1]._surrogate)
    assert "film" not in str(pipe[-1]._surrogate)


def test_earlier_steps_are_applied_however_the_pipeline_is_wrapped():
    shift = FunctionTransformer(lambda rows: rows - 100)
    inner = planted_pipeline(a_and_b, quick())
    nested = make_pipeline(make_pipeline(shift, "passthrough"), inner).fit(TRAIN + 100)
    expected = evaluate(inner, TEST)
    assert expected.loc["refined rules", "fidelity"] > 0.98
    for wrapped in (nested, FrozenEstimator(nested)):
        pd.testing.assert_frame_equal(evaluate(wrapped, TEST + 100), expected)
    searched = GridSearchCV(nested, {}, cv=2).fit(TRAIN + 100)
    pd.testing.assert_frame_equal(evaluate(searched, TEST + 100), expected)


def test_each_function_says_which_one_fits(pipe):
    texts, images = sentences(30), np.random.default_rng(0).normal(size=(30, 2, 2))
    on_texts = trigger_pipeline().fit(texts)
    on_images = planted_pipeline(lambda rows: rows[:, 0, 0] > 0).fit(images)
    y = a_and_b(TRAIN)
    no_model = make_pipeline(nl.PredicateExtractor(), nl.DNFRuleLearner()).fit(TRAIN, y)
    for call, advice in [
        (lambda: nl.column_effects(on_texts, texts), "use word_effects"),
        (lambda: nl.counterfactuals(on_images, images), "use neuron_effects"),
        (lambda: nl.word_effects(pipe, TEST, ["a"]), "use column_effects"),
        (lambda: nl.neuron_effects(no_model, TEST), "use evaluate"),
        (lambda: evaluate(pipe[:1], TEST), "use neuron_effects"),
        (lambda: evaluate(pipe[0].model, TEST), "takes a fitted pipeline"),
        (lambda: evaluate(TEST, pipe), "takes a fitted pipeline"),
        (lambda: nl.counterfactuals(pipe, TEST.iloc[0]), "table of one row"),
        (lambda: nl.stability(pipe[-1], TEST), "whole pipeline"),
    ]:
        with pytest.raises(TypeError, match=advice):
            call()
    with pytest.raises(ValueError, match="not fitted"):
        evaluate(planted_pipeline(disc), TEST)
    with pytest.raises(ValueError, match="no rows"):
        evaluate(pipe, TEST[:0])
