"""Reading and editing a layer through a dictionary, on a network that is worked out by hand.

A word's activations are its embedding, and the outputs are their sum over the text:

    word   activations   codes (x + y, x - y)   missed by the dictionary
    a      (1, 1, 0)     (2, 0)                 (0, 0, 0)
    b      (2, 0, 1)     (2, 2)                 (0, 0, 1)
    c      (0, 3, 5)     (3, -3)                (0, 0, 5)
"""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from neurologic.data.inputs import as_inputs
from neurologic.models.interventions.patching import run_ablated, run_patched
from neurologic.models.interventions.word_masking import WordMasking
from neurologic.models.layers import Layer, Padding
from neurologic.models.layouts import Layout
from neurologic.models.network import Network, reduce_to_scores
from neurologic.models.positions import read_positions
from neurologic.text.words import find_words

ROWS = as_inputs(["a b", "c", "b c"])
SUMS = [[3, 1, 1], [0, 3, 5], [2, 3, 6]]
LAYOUTS = {
    "rows first": Layout(),
    "time first": Layout(rows=1),
    "channels first": Layout(neurons=(-2,)),
    "packed": Layout(),
}


class SumAndDifference:
    size = 2

    def encode(self, activations):
        x, y, _ = activations.unbind(-1)
        return torch.stack([x + y, x - y], -1)

    def edited(self, activations, codes, new):
        total, difference = (new - codes).unbind(-1)
        return (
            activations + torch.stack([total + difference, total - difference, 0 * total], -1) / 2
        )


class Summing(nn.Module):
    """Padding is summed too, so an edit that reached it would show."""

    def __init__(self, form):
        super().__init__()
        self.form = form
        weights = torch.tensor([[0.0, 0, 0], [1, 1, 0], [2, 0, 1], [0, 3, 5]])
        self.embed = nn.Embedding.from_pretrained(weights)
        self.tap = nn.Identity()

    def forward(self, ids):
        h = self.embed(ids)
        if self.form == "packed":
            packed = pack_padded_sequence(h, (ids > 0).sum(1), True, enforce_sorted=False)
            return pad_packed_sequence(self.tap(packed))[0].sum(0)
        axes = {"rows first": (0, 0), "time first": (0, 1), "channels first": (1, 2)}[self.form]
        return self.tap(h.transpose(*axes)).transpose(*axes).sum(1)


def to_ids(texts):
    return [[*(" abc".index(word) for word in text.split()), 0, 0][:3] for text in texts]


@pytest.fixture(params=LAYOUTS)
def network(request):
    return Network(Summing(request.param), [to_ids])


@pytest.fixture
def layer(network):
    layout = LAYOUTS[network.module.form]
    return Layer("tap", layout=layout, padding=Padding(0, 0), dictionary=SumAndDifference())


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [
        ("mean", [[2, 1], [3, -3], [2.5, -0.5]]),
        ("last", [[2, 2], [3, -3], [3, -3]]),
        ("max", [[2, 2], [3, -3], [3, 2]]),  # pooling first would give (5, -1) for "b c"
    ],
)
def test_each_position_is_encoded_before_pooling(network, layer, pooling, expected):
    reading = network.read(network.batches(ROWS), [replace(layer, pooling=pooling)])
    assert_array_equal(reading.activations[0], expected)


def test_masking_reads_features_and_its_cache_tells_dictionaries_apart(network, layer, tmp_path):
    cases = [("b c", [word]) for word in find_words("b c")]

    def holds(layer):
        settings = {"layer": layer, "like": ROWS, "cache": tmp_path}
        masking = WordMasking(network, np.array([1]), np.array([1.0]), **settings)
        (outcome,) = masking.run([cases], 1)
        return outcome.values[:, 0].tolist()

    assert holds(layer) == [False, True]  # the difference is -3 for "c", and 2 for "b"
    assert holds(replace(layer, dictionary=Layer.dictionary)) == [True, False]  # y is 3, and 0


def test_patching_moves_a_feature_and_keeps_what_the_dictionary_misses(network, layer):
    # Row 0 gains 2 in difference at two words, and row 1 gains 4 in total at one.
    new = np.array([[np.nan, 3], [7, np.nan], [np.nan, np.nan]])
    outputs = run_patched(network, ROWS, layer, new, reduce_to_scores, None)
    assert_array_equal(outputs.values - SUMS, [[2, -2, 0], [2, 2, 0], [0, 0, 0]])


def test_ablation_is_an_edit(network, layer):
    outputs = run_ablated(network, ROWS, layer, np.array([1, 0, 0]), reduce_to_scores, None)
    assert_array_equal(outputs.values, [[2, 2, 1], [-1.5, 1.5, 5], [-0.5, 0.5, 6]])


def test_patching_a_maximum_raises_only_the_peak_or_caps_every_position(network, layer):
    new = np.array([[np.nan, 4], [np.nan, np.nan], [1, np.nan]])
    outputs = run_patched(network, ROWS, replace(layer, pooling="max"), new, reduce_to_scores, None)
    assert_array_equal(outputs.values - SUMS, [[1, -1, 0], [0, 0, 0], [-1.5, -1.5, 0]])


def test_codes_are_read_at_each_position(network, layer):
    codes = read_positions(network, ROWS, layer, np.array([[1], [0], [1]]), None)
    assert [row[~np.isnan(row)].tolist() for row in codes] == [[0, 2], [3], [2, -3]]


def test_a_patched_neuron_gets_exactly_its_new_value():
    network = Network(nn.Sequential(nn.Identity()))
    rows = as_inputs(np.array([[1e8, np.inf]], dtype=np.float32))
    new = np.array([[0.1, np.nan]], dtype=np.float32)
    outputs = run_patched(network, rows, Layer("0"), new, reduce_to_scores, None)
    assert_array_equal(outputs.values, np.array([[0.1, np.inf]], dtype=np.float32))


def test_only_a_dictionary_other_than_the_neurons_is_pickled():
    stored = pickle.dumps(Layer("tap"))
    assert b"dictionar" not in stored
    assert pickle.loads(stored).dictionary is Layer.dictionary

    layer = Layer("tap", dictionary=SumAndDifference())
    assert isinstance(pickle.loads(pickle.dumps(layer)).dictionary, SumAndDifference)
    assert repr(layer) == repr(Layer("tap"))
