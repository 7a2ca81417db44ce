"""Measure time and peak memory as the rows grow tenfold.

    python benchmarks/benchmark_scale.py [activations] [tables] [texts] [images]

Each fit runs in a new process. Its memory is the peak, over what it held with its input loaded,
of the resident pages that are not mapped from a file. Linux only.
"""

import argparse
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import psutil
import torch
from harness import markdown, saved, timed
from loaders import load_tweets
from sklearn.pipeline import make_pipeline
from torch import nn

import neurologic
from neurologic import CausalTokenGrounder, DNFRuleLearner, PredicateExtractor, SentenceCNN

Cost = dict[str, float]
_BLOCK = 10_000


def private_bytes() -> int:
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared


def cost(fit: Callable[..., Any], *data: Any) -> Cost:
    readings, done = [private_bytes()], threading.Event()

    def watch() -> None:
        while not done.is_set():
            readings.append(private_bytes())
            time.sleep(0.01)

    threading.Thread(target=watch, daemon=True).start()
    _, seconds = timed(fit, *data)
    done.set()
    return {"seconds": seconds, "extra memory (MB)": (max(readings) - readings[0]) / 1e6}


def activations(n_rows: int) -> Cost:
    """Predicates and rules from 768 float32 activations in a memory-mapped file."""
    rng = np.random.default_rng(0)
    labels, centres = rng.integers(4, size=n_rows), rng.normal(0, 0.7, (4, 768))
    with TemporaryDirectory() as folder:
        file = Path(folder, "activations.npy")
        values = np.lib.format.open_memmap(file, "w+", np.float32, (n_rows, 768))
        for start in range(0, n_rows, _BLOCK):
            values[start : start + _BLOCK] = rng.normal(centres[labels[start : start + _BLOCK]])
        values.flush()
        pipe = make_pipeline(PredicateExtractor(), DNFRuleLearner(random_state=0))
        return cost(pipe.fit, np.load(file, mmap_mode="r"), labels)


def table(grounder: str, n_columns: int, n_rows: int) -> Cost:
    """A default fit, on a small network that has learned a curved boundary in four columns."""
    torch.manual_seed(0)
    rows = torch.randn(n_rows, n_columns)
    network = nn.Sequential(nn.Linear(n_columns, 32), nn.ReLU(), nn.Linear(32, 2))
    optimizer = torch.optim.AdamW(network.parameters(), lr=0.01, weight_decay=0.1)
    for _ in range(500):
        batch = torch.randn(512, n_columns)
        labels = batch[:, 0] * batch[:, 1] + batch[:, 2] > batch[:, 3].abs()
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(batch), labels.long()).backward()
        optimizer.step()
    last = getattr(neurologic, grounder)(random_state=0)
    pipe = make_pipeline(PredicateExtractor(network), DNFRuleLearner(random_state=0), last)
    return cost(pipe.fit, pd.DataFrame(rows.numpy(), copy=False).add_prefix("x"))


def texts(n_rows: int) -> Cost:
    """Exhaustive masking of copies of TweetEval's training tweets, on a sentence CNN."""
    tweets, labels = load_tweets("train")
    cnn, copies = SentenceCNN(max_epochs=4, random_state=0).fit(tweets, labels), n_rows // 3_257
    grounder = CausalTokenGrounder(flip="class", min_count=3 * copies)  # the same words each time
    pipe = make_pipeline(PredicateExtractor(cnn), DNFRuleLearner(random_state=0), grounder)
    return cost(pipe.fit, tweets * copies)


class Noise(torch.utils.data.Dataset):
    """Labelled images of 3 x 64 x 64, each made when it is asked for."""

    def __init__(self, length: int) -> None:
        self.length = length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return torch.randn(3, 64, 64, generator=torch.Generator().manual_seed(index)), 0


def images(n_rows: int) -> Cost:
    """Predicates on the 256 channels of a small CNN, from a lazy data set."""
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 256, 8, 8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    network = nn.Sequential(*layers, nn.Linear(256, 2)).requires_grad_(False)
    network[-1].bias -= network(torch.randn(64, 3, 64, 64)).mean(0)  # so that both classes occur
    return cost(PredicateExtractor(network).fit, torch.utils.data.DataLoader(Noise(n_rows)))


CASES = {
    "activations": {"768 memory-mapped activations": (activations, [100_000, 1_000_000])},
    "tables": {
        f"{grounder}, {width:,} columns": (partial(table, grounder, width), sizes)
        for grounder in ("DecisionTreeGrounder", "SynthesisGrounder")
        for width, sizes in ((20, [10_000, 100_000, 1_000_000]), (1000, [100_000, 1_000_000]))
    },
    "texts": {"CausalTokenGrounder, tweets": (texts, [3_257, 32_570])},
    "pictures": {"PredicateExtractor, lazy images": (images, [20_000, 200_000])},
}


def in_new_process(case: Callable[[int], Cost], n_rows: int) -> Cost:
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(case, n_rows).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=list(CASES))
    parser.add_argument("--results", type=Path, default=Path("results/scale"))
    options = parser.parse_args()
    rows = [
        {"fit": name, "rows": f"{size:,}"}
        | saved(options.results / f"{name} {size}.pickle", in_new_process, case, size)
        for group in options.groups
        for name, (case, sizes) in CASES[group].items()
        for size in sizes
    ]
    print(markdown(pd.DataFrame(rows)))


if __name__ == "__main__":
    main()
