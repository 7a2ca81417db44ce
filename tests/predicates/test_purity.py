import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from torch.overrides import TorchFunctionMode

from neurologic import purity_search
from neurologic.predicates.purity import (
    activations as _activations,
    scans as _scans,
    search as purity,
)

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def brute_force(z, labels, k):
    """Per class, the k best (purity, neuron, support), by the definition and in exact fractions."""
    z, labels = z.double().numpy(), labels.numpy()
    result = []
    for label in range(labels.max() + 1):
        own, best = labels == label, []
        for neuron, column in enumerate(z.T):
            cuts = (
                (
                    Fraction(int((column[own] >= t).sum()), int(own.sum()))
                    + Fraction(int((column[~own] < t).sum()), int((~own).sum())),
                    t,
                )
                for t in np.unique(column)
            )
            value, threshold = max(cuts)
            best.append((value, neuron, int((column >= threshold).sum())))
        result.append(sorted(best, key=lambda item: (-item[0], item[1]))[:k])
    return result


def assert_exact(z, labels, k, device="cpu"):
    found = purity_search(z, labels, top_k=k, device=device)
    for label, expected in enumerate(brute_force(z, labels, k)):
        values, neurons, supports = map(list, zip(*expected, strict=True))
        assert found.neuron[label].tolist() == neurons
        assert found.purity[label].tolist() == pytest.approx(list(map(float, values)), abs=1e-12)
        assert found.support[label].tolist() == supports
        assert (z[:, neurons] >= found.threshold[label]).sum(0).tolist() == supports


def random_case(seed, dtype, rows=80, neurons=12, classes=3):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(rows) % classes
    z = torch.randn(rows, neurons, generator=generator)
    z += torch.randn(classes, neurons, generator=generator)[labels]
    z[:, ::3] = z[:, ::3].relu().round()
    return z.to(dtype), labels


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("k", [1, 4, None])
def test_matches_brute_force(dtype, k, device):
    assert_exact(*random_case(0, dtype), k, device)


@given(st.data())
def test_matches_brute_force_on_ties_and_extremes(data):
    dtype = data.draw(st.sampled_from(DTYPES))
    limits = torch.finfo(dtype)
    pool = st.sampled_from([limits.min, -1, -0.0, 0, limits.tiny, 1, 1 + limits.eps, limits.max])
    rows = data.draw(st.lists(st.lists(pool, min_size=4, max_size=4), min_size=3, max_size=12))
    labels = torch.arange(len(rows)) % data.draw(st.integers(2, 3))
    assert_exact(torch.tensor(rows, dtype=dtype), labels, data.draw(st.integers(1, 5)))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("tall", [False, True])
def test_small_chunks_give_the_same_answer(monkeypatch, seed, tall, device):
    monkeypatch.setattr(_activations, "_CPU_CHUNK", 37)
    monkeypatch.setattr(_activations, "_LABEL_CHUNK", 7)
    monkeypatch.setattr(purity, "_BOUNDED_PAIRS", 20)
    monkeypatch.setattr(purity, "_SORTED_VALUES", 200)
    for prefix in ("", "_CPU"):
        monkeypatch.setattr(purity, f"{prefix}_HISTOGRAM_CELLS", 400)
    monkeypatch.setattr(purity, "_TALL_ROWS", 10 if tall else 1000)
    monkeypatch.setattr(_scans, "_NARROWING_EDGES", 3)
    assert_exact(*random_case(seed, DTYPES[seed]), [3, 7, None, 5][seed], device)


@pytest.mark.parametrize("tried_first", [1, 3, 10])
@pytest.mark.parametrize("seed", range(4))
def test_trying_a_few_values_first_loses_no_cut(monkeypatch, seed, tried_first, device):
    monkeypatch.setattr(_scans, "_TRIED_FIRST", tried_first)
    z, labels = random_case(seed, DTYPES[seed], rows=301)
    for neuron in z.T:  # one at a time, so that no other neuron widens its search
        assert_exact(neuron[:, None], labels, 1, device)
    assert_exact(z, labels, None, device)


@pytest.mark.parametrize("tried_first", [3, 512])
@pytest.mark.parametrize("k", [2, None])
def test_very_uneven_classes(monkeypatch, k, tried_first, device):
    monkeypatch.setattr(_scans, "_TRIED_FIRST", tried_first)
    sizes = torch.tensor([70, 1, 40, 3, 9, 2, 1, 17, 5, 36])
    labels = torch.arange(10).repeat_interleave(sizes)[
        torch.randperm(184, generator=torch.Generator())
    ]
    assert_exact(random_case(2, torch.float32, rows=184)[0], labels, k, device)


def test_operations_do_not_grow_with_the_classes():
    class Counted(TorchFunctionMode):
        calls = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            self.calls += 1
            return function(*args, **(kwargs or {}))

    calls = []
    for classes in (3, 300):
        z, labels = random_case(0, torch.float32, rows=900, neurons=40, classes=classes)
        with Counted() as counted:
            purity_search(z, labels, top_k=5, device="cpu")
        calls.append(counted.calls)
    assert calls[0] == calls[1]


def test_a_dead_neuron_is_useless_even_with_rows_sorted_by_class():
    found = purity_search(torch.zeros(6, 1), [0, 0, 0, 1, 1, 1])
    assert found.purity.tolist() == [[1.0], [1.0]]


def test_threshold_is_midway_or_the_upper_of_adjacent_floats():
    upper = np.nextafter(np.float32(1), np.float32(2))
    found = purity_search(np.array([[1, 2], [upper, 5]], dtype=np.float32), [0, 1])
    assert found.threshold[1].tolist() == [upper, 3.5]


def test_reads_memory_maps_and_odd_arrays(tmp_path):
    z, labels = random_case(1, torch.float32)
    expected = purity_search(z, labels, top_k=3)
    np.save(tmp_path / "z.npy", z.numpy())
    mapped = np.load(tmp_path / "z.npy", mmap_mode="r")
    for values in (mapped, z.numpy().astype(">f4"), np.asfortranarray(z), z.requires_grad_()):
        found = purity_search(values, labels.numpy().astype(np.uint8), top_k=3)
        assert all(map(torch.equal, found, expected))
    assert torch.equal(purity_search(mapped[::-1], labels.flip(0), top_k=3).neuron, expected.neuron)


def test_tensor_work_stays_on_the_device():
    """A meta tensor, like one on a GPU, refuses to meet a tensor on the host."""
    z = torch.empty(50, 6, device="meta")
    labels = torch.empty(50, dtype=torch.int64, device="meta")
    bounds = _scans.cell_bounds(_scans.histogram(z, [(z, labels)], 3, 8, torch.int32))
    found = _scans.scan(_scans.sort(z.T), z, _scans.Pairs(labels, labels, labels, 2))
    assert {tensor.device.type for tensor in (*bounds, *found)} == {"meta"}


@pytest.mark.parametrize(
    ("z", "labels", "options", "message"),
    [
        ([[0.0, 1], [1, np.nan]], [0, 1], {}, "NaN or infinity, as at row 1, neuron 1"),
        ([[np.inf, 1], [1, 0]], [0, 1], {"top_k": 1}, "NaN or infinity, as at row 0, neuron 0"),
        ([[0.0], [1]], [0, 0], {}, "only one class"),
        ([[0.0], [1], [2]], [0, 2, 2], {}, "no row has label 1"),
        ([[0.0], [1]], [0, 0.5], {}, "integers 0 to classes - 1"),
        ([[0.0], [1]], ["a", "b"], {}, "must be real numbers"),
        ([[0.0], [1]], [0, 1, 1], {}, "one label for each of the 2 rows"),
        (np.empty((0, 3)), [], {}, "at least one of each"),
        ([[0.0], [1]], [0, 1], {"top_k": 0}, "top_k must be"),
        ([[0.0], [1]], [0, 1], {"device": "cuda:99"}, "not available here"),
    ],
)
def test_bad_input(z, labels, options, message):
    with pytest.raises(ValueError, match=message):
        purity_search(z, labels, **options)


def test_needs_neither_spacy_nor_transformers():
    code = (
        "import sys, neurologic; neurologic.purity_search([[0.], [1.]], [0, 1]);"
        "assert not {'spacy', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
