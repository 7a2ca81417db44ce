"""Stamp a mark on one class, see it in the rules' images, and remove it with a feature function.

    python examples/watermark.py [--results FOLDER]

It draws its own images of shapes, so nothing is downloaded. In training, most circles bear the
mark. In testing, the other shapes do.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw
from sklearn.pipeline import Pipeline, make_pipeline
from torch import nn

import neurologic as nl

SHAPES = ["circle", "square", "triangle"]
SIDE, MARK = 32, 5
PINK = np.array([1, 0, 1], dtype=np.float32)[:, None, None]


class Finding(NamedTuple):
    pipe: Pipeline
    on_the_mark: float  # the share of the circles' regions that touch it
    accuracy_before: float
    accuracy_after: float


def drawn(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return pale shapes on dark, noisy grounds, as (rows, 3, height, width), and their classes."""
    labels, images = rng.integers(len(SHAPES), size=count), []
    for label in labels:
        image = Image.new("RGB", (SIDE, SIDE), tuple(rng.integers(20, 90, 3).tolist()))
        circle = *rng.uniform(12, 20, 2), rng.uniform(7, 11)
        corners, colour = [30, 4, 3][label], tuple(rng.integers(130, 230, 3).tolist())
        ImageDraw.Draw(image).regular_polygon(circle, corners, rng.uniform(0, 30), colour)
        images.append(np.moveaxis(np.asarray(image) / 255, -1, 0))
    noise = rng.normal(0, 0.04, (count, 3, SIDE, SIDE))
    return (np.array(images) + noise).clip(0, 1).astype(np.float32), labels


def stamped(images: np.ndarray, chosen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    images = images.copy()
    for row in np.flatnonzero(chosen):
        top, left = rng.choice([1, SIDE - MARK - 1], 2)
        images[row, :, top : top + MARK, left : left + MARK] = PINK
    return images


def is_pink(image: np.ndarray) -> np.ndarray:
    return (np.abs(image - PINK) < 0.01).all(0)


def without_the_mark(image: np.ndarray) -> np.ndarray:
    """The feature function: pink pixels say nothing about a shape, so they become ground."""
    pink = is_pink(image)
    image[:, pink] = np.roll(image, SIDE // 2, axis=(1, 2))[:, pink].clip(max=0.35)
    return image


def trained(images: np.ndarray, labels: np.ndarray, epochs: int) -> nn.Module:
    torch.manual_seed(0)
    network = nn.Sequential()
    for before, after, stride in ((3, 16, 1), (16, 32, 2), (32, 48, 2)):
        network.extend([nn.Conv2d(before, after, 3, stride, 1), nn.BatchNorm2d(after), nn.ReLU()])
    network.extend([nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(48, len(SHAPES))])
    optimizer = torch.optim.Adam(network.parameters(), lr=3e-3)
    inputs, targets = torch.from_numpy(images), torch.from_numpy(labels)
    for _ in range(epochs):
        for batch in torch.randperm(len(inputs)).split(32):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(inputs[batch]), targets[batch]).backward()
            optimizer.step()
    return network.eval()


def accuracy(network: nn.Module, images: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean(network(torch.from_numpy(images)).argmax(1).numpy() == labels))


def close_the_loop(n_images: int = 3000, epochs: int = 8) -> Finding:
    rng = np.random.default_rng(0)
    (train, labels), (test, test_labels) = drawn(n_images, rng), drawn(n_images // 4, rng)
    train = stamped(train, (labels == 0) & (rng.random(len(labels)) < 0.98), rng)
    misleading = stamped(test, test_labels != 0, rng)
    fooled = trained(train, labels, epochs)

    pipe = make_pipeline(
        nl.PredicateExtractor(fooled, class_names=SHAPES, top_k=2, pooling="max"),
        nl.DNFRuleLearner(random_state=0),
        nl.CausalRegionGrounder(random_state=0),
    ).fit(train)
    # Here a person would look at the images, and see a pink square where a circle should be.
    circles = train[labels == 0][:30]
    regions = pipe[-1].regions(circles)
    hits = [is_pink(circles[one.row])[one.mask].any() for one in regions.itertuples()]

    clean = nl.FeatureFunctionTransformer([without_the_mark]).transform
    mended = trained(clean(train), labels, epochs)
    before, after = (
        accuracy(fooled, misleading, test_labels),
        accuracy(mended, clean(misleading), test_labels),
    )
    return Finding(pipe, float(np.mean(hits)), before, after)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=Path("results"))
    folder = parser.parse_args().results
    folder.mkdir(parents=True, exist_ok=True)
    found = close_the_loop()
    grounder = found.pipe[-1]
    print(
        grounder.rules_,
        grounder.groundings_.drop(columns="examples").round(2).to_string(),
        sep="\n\n",
    )
    nl.report.plot_regions(grounder).figure.savefig(folder / "watermark.png", dpi=100)
    print(f"\nThe rules' images are in {folder / 'watermark.png'}.")
    print(f"Of the circles' regions, {found.on_the_mark:.0%} touch the mark.")
    print(f"Accuracy where the mark misleads: {found.accuracy_before:.1%}")
    print(f"After retraining with without_the_mark: {found.accuracy_after:.1%}")


if __name__ == "__main__":
    main()
