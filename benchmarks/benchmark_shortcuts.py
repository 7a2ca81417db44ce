"""Plant a mark in one class of CIFAR-10, train a small CNN, and see whether explain finds the mark.

    python benchmarks/benchmark_shortcuts.py --images cifar10.zip

Nothing tells explain about the mark. The repair erases what its first finding says to.
"""

import argparse
import json
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from harness import markdown, saved
from loaders import load_cifar
from torch import Tensor, nn

import neurologic as nl

EPOCHS, BATCH = 20, 40
ROWS, COLUMNS = torch.meshgrid(torch.arange(32), torch.arange(32), indexing="ij")
TAG = torch.from_numpy(np.random.default_rng(7).random((6, 12)) < 0.5).float()
FINDING = re.compile(r"shortcut to .(\d+).*?erase\(pipeline, (\[.*?\])")
TWO, FOUR, SIX = [3, 9], [2, 4, 5, 9], [0, 1, 2, 3, 6, 8]


class Case(NamedTuple):
    mark: str
    network: str
    classes: list[int]  # of CIFAR-10
    marked_class: int = 0  # among those
    rate: float = 0


CASES = [
    Case("ring", "residual", FOUR, 1, 0.9),
    Case("ruler", "residual", SIX, 3, 0.8),
    Case("slash", "residual", FOUR, 0, 0.95),
    Case("tag", "residual", TWO, 0, 0.9),
    Case("tag", "LeNet", SIX, 2, 0.9),
    Case("ring", "LeNet", TWO, 1, 0.95),
    Case("dot", "max-pooling", FOUR, 2, 0.9),
    Case("tint", "residual", FOUR, 0, 0.9),
    Case("none", "residual", FOUR),
    Case("none", "residual", TWO),
    Case("none", "LeNet", SIX),
    Case("none", "max-pooling", FOUR),
]


def stamped(images: Tensor, mark: str, chosen: np.ndarray, seed: int) -> Tensor:
    images = images.clone()
    rng = np.random.default_rng(seed)
    for row in np.flatnonzero(chosen):
        image = images[row]
        y, x = rng.integers(6, 26, 2)
        if mark == "ring":
            distances = ((ROWS - y) ** 2 + (COLUMNS - x) ** 2).sqrt()
            image[:, (distances - 5).abs() < 1] = torch.tensor([1, 0.5, 0])[:, None]
        elif mark == "ruler":
            image[:, :, 26:30] = (ROWS[:, :4] % 3 > 0).float()
        elif mark == "slash":
            diagonal = (ROWS - COLUMNS).abs() < 2
            image[:, diagonal] = 0.4 * image[:, diagonal] + 0.6
        elif mark == "tag":
            image[:, 25:31, 2:14] = TAG
        elif mark == "dot":
            image[:, y - 2 : y + 2, x - 2 : x + 2] = torch.tensor([0.0, 1, 0])[:, None, None]
        elif mark == "tint":
            image[0] = (image[0] + 0.25).clamp(max=1)
            image[1] *= 0.75
    return images


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(nn.Conv2d(width, width, 3, 1, 1), nn.BatchNorm2d(width))

    def forward(self, values: Tensor) -> Tensor:
        return (values + self.branch(values)).relu()


def block(before: int, after: int, stride: int) -> list[nn.Module]:
    return [nn.Conv2d(before, after, 3, stride, 1), nn.BatchNorm2d(after), nn.ReLU()]


def untrained(kind: str, n_classes: int) -> nn.Sequential:
    if kind == "LeNet":
        body = [nn.Conv2d(3, 16, 5), nn.ReLU(), nn.MaxPool2d(2)]
        body += [nn.Conv2d(16, 32, 5), nn.ReLU(), nn.MaxPool2d(2)]
        head = [nn.Flatten(), nn.Linear(800, 84), nn.ReLU(), nn.Linear(84, n_classes)]
    elif kind == "residual":
        body = [*block(3, 16, 1), *block(16, 40, 2), Residual(40), *block(40, 64, 2), Residual(64)]
        head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, n_classes)]
    else:
        body = [*block(3, 16, 1), *block(16, 32, 2), *block(32, 64, 2)]
        head = [nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(64, n_classes)]
    return nn.Sequential(*body, *head)


def trained(kind: str, images: Tensor, labels: np.ndarray) -> nn.Module:
    torch.manual_seed(5)
    network = untrained(kind, labels.max() + 1)
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, EPOCHS * len(labels) // BATCH)
    targets = torch.from_numpy(labels)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(labels)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images[batch]), targets[batch]).backward()
            optimizer.step()
            schedule.step()
    optimizer.zero_grad()
    return network.eval()


def rows_of(archive: Path, split: str, classes: list[int]) -> tuple[Tensor, np.ndarray]:
    images, labels = load_cifar(archive, split)
    is_kept = np.isin(labels, classes)
    return images[is_kept], np.searchsorted(classes, labels[is_kept])


def measure(case: Case, archive: Path, results: Path) -> dict[str, object]:
    X, y = rows_of(archive, "train", case.classes)
    has_mark = (y == case.marked_class) & (np.random.default_rng(3).random(len(y)) < case.rate)
    X = stamped(X, case.mark, has_mark, 0)
    path = results / f"{case.mark}-{case.network}-{len(case.classes)}.pickle"
    network = saved(path, trained, case.network, X, y)
    result = nl.explain(network, X, random_state=0)

    models = {"network": network}
    verdict = "none"
    if finding := FINDING.search(" ".join(str(result).split())):
        concepts = json.loads(finding[2])
        is_right = case.rate > 0 and int(finding[1]) == case.marked_class
        verdict = f"{len(concepts)} concepts" if is_right else "false alarm"
        if is_right:
            models["erased"] = nl.erase(result.pipeline, concepts)
            models["refitted"] = nl.erase(result.pipeline, concepts, X=X, y=y)

    test, truth = rows_of(archive, "test", case.classes)
    test_sets = stamped(test, case.mark, truth >= 0, 1), test
    line = {"mark": case.mark, "CNN": case.network, "classes": len(case.classes)}
    line |= {"fidelity": 100 * result.fidelity, "finding": verdict}
    for name, model in models.items():
        accuracies = [np.mean(model(images).argmax(1).numpy() == truth) for images in test_sets]
        line[name] = " / ".join(f"{100 * accuracy:.0f}" for accuracy in accuracies)
    return line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, required=True, help="train/CLASS/*, test/CLASS/*")
    parser.add_argument("--results", type=Path, default=Path("results/shortcuts"))
    options = parser.parse_args()
    lines = [measure(case, options.images, options.results) for case in CASES]
    print(markdown(pd.DataFrame(lines), digits=0))


if __name__ == "__main__":
    main()
