import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from toys import a_and_b, identity_network, mlp, planted_pipeline, uniform_table

from neurologic import DNFRuleLearner, PredicateExtractor

X = np.array([[-3.0], [-1.0], [2.0], [4.0]])


def test_hand_worked_network():
    extractor = PredicateExtractor(identity_network(), top_k=1, class_names=["minus", "plus"])
    table = extractor.fit_transform(X)
    assert extractor.predicates_.to_numpy().tolist() == [
        ["n1_minus", "minus", 1, 0.5, 2.0, 2],
        ["n0_plus", "plus", 0, 1.0, 2.0, 2],
    ]
    assert table.to_numpy().tolist() == [[True, False]] * 2 + [[False, True]] * 2
    assert extractor.transform([[0.9], [1.0]]).to_numpy().tolist() == [[0, 0], [0, 1]]


@pytest.mark.parametrize("convert", [list, torch.tensor, pd.DataFrame, np.int64, np.ndarray.tolist])
def test_containers(convert):
    table = PredicateExtractor(identity_network(), top_k=1).fit_transform(convert(X))
    assert table["n0_1"].tolist() == [False, False, True, True]


def test_the_network_runs_once_on_each_row():
    seen = []
    pipe = planted_pipeline(a_and_b, batch_size=7)
    pipe[0].model.register_forward_hook(lambda _, args, __: seen.append(len(args[0])))
    pipe.fit(uniform_table(100))
    assert max(seen) == 7
    assert 100 <= sum(seen) < 150  # and the trials on a few rows


@pytest.mark.parametrize(
    ("names", "y", "printed"),
    [
        (None, ["a", "a", "b", "b"], "b"),
        (None, [False, False, True, True], "True"),
        (None, [-1, -1, 1, 1], "1"),
        (["z", "b"], ["z", "z", "b", "b"], "b"),
        (["z", "b"], [0, 0, 1, 1], "b"),
    ],
)
def test_labels_come_back_as_given(names, y, printed):
    table = PredicateExtractor(identity_network(), class_names=names).fit_transform(X, y)
    learner = DNFRuleLearner().fit(table, y)
    assert learner.predict(table).tolist() == y
    assert learner.predict(table).dtype.kind == np.array(y).dtype.kind
    assert learner.score(table) == learner.score(table, y) == 1
    assert f" {printed}  [" in str(learner.rules_)


def test_accuracy_takes_positions_for_named_classes():
    table = PredicateExtractor(identity_network(), class_names=["z", "b"]).fit_transform(X)
    learner = DNFRuleLearner().fit(table)
    assert learner.score(table, [0, 1, 1, 1]) == 0.75
    with pytest.raises(ValueError, match="do not match the network's classes"):
        learner.score(table, ["z", "z", "q", "q"])


def test_labels_in_another_order_than_the_outputs_are_refused():
    with pytest.raises(ValueError, match="in another order on 100%"):
        PredicateExtractor(identity_network()).fit(X, ["z", "z", "b", "b"])


@pytest.mark.parametrize("squash", [nn.Identity(), nn.Sigmoid(), nn.Flatten(0)])
def test_a_single_output_is_a_logit_or_a_probability(squash):
    network = identity_network()
    network[2] = nn.Linear(2, 1)
    network[2].load_state_dict({"weight": torch.tensor([[0.1, -0.1]]), "bias": torch.zeros(1)})
    table = PredicateExtractor(network.append(squash)).fit_transform(X)
    assert table.provenance.predictions.tolist() == [0, 0, 1, 1]


def test_columns_are_matched_by_name():
    frame = uniform_table(200)
    extractor = PredicateExtractor(mlp(5, 8, 2, seed=1)).fit(frame, frame["a"] > 0)
    expected = extractor.transform(frame)
    assert extractor.transform(frame[list("edcba")].assign(extra="x")).equals(expected)
    assert extractor.transform(frame.to_numpy()).equals(expected)
    with pytest.raises(ValueError, match=r"lacks the columns \['c'\]"):
        extractor.transform(frame.drop(columns="c"))
    with pytest.raises(ValueError, match="has 4 features"):
        extractor.transform(frame.to_numpy()[:, :4])


def test_a_class_that_is_never_predicted_warns():
    network = identity_network()
    network[2] = nn.Linear(2, 3, bias=False)
    network[2].weight.data = torch.tensor([[0.0, 1], [-1, -1], [1, 0]])
    with pytest.warns(UserWarning, match=r"predicts none of the classes \['b'\]"):
        extractor = PredicateExtractor(network, class_names=["a", "b", "c"]).fit(X)
    assert set(extractor.predicates_["class"]) == {"a", "c"}


@pytest.mark.parametrize(
    ("options", "rows", "y", "message"),
    [
        ({}, [[1.0], [np.nan]], None, "NaN at row 1"),
        ({}, [[1.0], [2.0]], None, "predicts only one class"),
        ({}, np.empty((0, 1)), None, "no rows"),
        ({}, X, [0, 1], "4 rows but y has 2"),
        ({}, X, [0, 1, 2, 2], "do not match the network's classes"),
        ({}, X, [0, 1, None, 1], "NaN or None, as at row 2"),
        ({}, pd.DataFrame({"a": ["u", "v"]}), None, "Pass the preprocessor"),
        ({}, pd.DataFrame([[1, 2]], columns=["a", "a"]), None, "distinct names"),
        ({"class_names": ["a", "b", "c"]}, X, None, "must list 2 distinct names"),
        ({"layer": 2}, X, None, r"no layer 2. Its numbered layers are 1 \('1'\)"),
        ({"layer": 0}, X, None, "no layer 0"),
        ({"pooling": "maen"}, X, None, "Did you mean 'mean'"),
        ({"device": "cuda:99"}, X, None, "not available here"),
        ({"model": None}, X, None, "requires y"),
        ({"model": None}, [[0.0], [np.inf]], [0, 1], "NaN or infinity"),
        ({"model": None}, ["a", "b"], [0, 1], "pass a model"),
    ],
)
def test_bad_input(options, rows, y, message):
    with pytest.raises(ValueError, match=message):
        PredicateExtractor(**{"model": identity_network()} | options).fit(rows, y)


@pytest.mark.filterwarnings("ignore:The inplace keyword")
def test_derived_tables_are_plain_and_edits_in_place_are_noticed():
    table = PredicateExtractor(identity_network()).fit_transform(X)
    derived = table.iloc[::-1], table.copy(), table[table.columns[:2]], ~table, table.head(2)
    assert {type(frame) for frame in derived} == {pd.DataFrame}
    table.sort_values("n0_1", ascending=False, inplace=True, ignore_index=True)
    with pytest.raises(ValueError, match="changed in place"):
        DNFRuleLearner().fit(table)


@pytest.mark.parametrize("labels", [["right", "wrong"], [-1, 1]])
def test_labels_that_mean_something_else_do_not_name_the_outputs(labels):
    rows = uniform_table(300, "ab")
    y = np.array(labels)[1 * (rows["b"] > 0)]
    extractor = PredicateExtractor(identity_network(), preprocessor=lambda x: x[["a"]])
    with pytest.raises(ValueError, match=r"do not seem to be this network's.*class_names"):
        extractor.fit(rows, y)
    expected = np.array(labels)[1 * (rows["a"] > 0)]
    assert (extractor.fit(rows, expected).network_predictions(rows) == expected).all()
    assert (
        extractor.set_params(class_names=labels).fit(rows, y).network_predictions(rows) == expected
    ).all()


def test_positions_in_another_order_are_refused():
    rows = uniform_table(100, "a")
    with pytest.raises(ValueError, match="in another order on 100%"):
        PredicateExtractor(identity_network()).fit(rows, 1 * (rows["a"] < 0))


@pytest.mark.parametrize("top_k", [1, 2, None])
@pytest.mark.parametrize(
    "noise", [lambda z: 1e-30 * z, lambda z: 7 + 5e-7 * np.sign(z), np.zeros_like]
)
def test_a_neuron_that_varies_only_by_rounding_is_no_predicate(noise, top_k):
    signal, *others = np.random.default_rng(0).normal(size=(3, 200))
    activations = np.float32([noise(signal), signal + others[0], 1e-3 * others[1]]).T
    predicates = PredicateExtractor(top_k=top_k).fit(activations, signal > 0).predicates_
    assert set(predicates["neuron"]) == {1, 2} if top_k != 1 else 0 not in set(predicates["neuron"])
    assert len(predicates) == 2 * (top_k or 2)


def test_a_layer_of_rounding_noise_gives_only_predicates_that_always_hold():
    activations = np.float32(7 + 5e-7 * (np.arange(20) % 2))[:, None]
    assert PredicateExtractor().fit_transform(activations, np.arange(20) % 2).all(axis=None)


def test_logits_between_zero_and_one_are_not_taken_for_multilabel_probabilities():
    network, rows = identity_network(), uniform_table(50, "a")
    found = PredicateExtractor(network).fit(rows)._predicate_set.query(rows).probabilities
    np.testing.assert_allclose(found[:, 1], 1 / (1 + np.exp(-rows["a"])), atol=1e-6)
