"""Time purity_search beside a loop over neurons, on random activations.

    python benchmarks/benchmark_kernel.py [--device cuda]

The loop always runs on the CPU. Each time is the best of a few runs.
"""

import argparse
from collections.abc import Callable
from functools import partial

import pandas as pd
import torch
from harness import markdown, timed

from neurologic import purity_search

SHAPES = [(3_257, 768, 4), (10_000, 768, 4), (100_000, 768, 4), (20_000, 256, 100)]
TOP_K = 15


def random_layer(n_rows: int, n_neurons: int, n_classes: int) -> tuple[torch.Tensor, torch.Tensor]:
    torch.manual_seed(0)
    labels = torch.arange(n_rows)[torch.randperm(n_rows)] % n_classes
    means = torch.normal(0.0, 0.7, (n_classes, n_neurons))
    return torch.normal(means[labels], 1.0), labels


def one_neuron_at_a_time(values: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Return each class's best purities, by sorting each neuron and sweeping each class."""
    purities = []
    for neuron in values.T:
        ranked = labels[neuron.argsort(descending=True)]
        above = torch.arange(1, len(ranked) + 1)
        for label in range(int(labels.max()) + 1):
            own = (ranked == label).cumsum(0)
            purities.append((own / own[-1] - (above - own) / (len(ranked) - own[-1])).max() + 1)
    return torch.stack(purities).view(values.shape[1], -1).T.topk(TOP_K).values


def fastest(compute: Callable[[], torch.Tensor], runs: int) -> tuple[torch.Tensor, float]:
    return min((timed(compute) for _ in range(runs)), key=lambda run: run[1])


def measure(shape: tuple[int, int, int], device: str) -> dict[str, object]:
    values, labels = random_layer(*shape)
    expected, loop = fastest(partial(one_neuron_at_a_time, values, labels), 2)
    search = partial(purity_search, values.to(device), labels, top_k=TOP_K, device=device)
    found, kernel = fastest(lambda: search().purity, 5)
    torch.testing.assert_close(found.float(), expected, atol=1e-4, rtol=0)
    sizes = dict(zip(["rows", "neurons", "classes"], map("{:,}".format, shape), strict=True))
    return sizes | {"loop (ms)": 1e3 * loop, "kernel (ms)": 1e3 * kernel, "ratio": loop / kernel}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    device = parser.parse_args().device
    name = torch.cuda.get_device_name(device) if device.startswith("cuda") else device
    print(f"{name}, {torch.get_num_threads()} CPU threads\n")
    print(markdown(pd.DataFrame([measure(shape, device) for shape in SHAPES])))
