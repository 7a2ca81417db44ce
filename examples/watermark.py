"""Find a watermark among a network's concepts, name it, erase it, and check the result.

    python examples/watermark.py [--results FOLDER] [--retrain]

It draws its own images of shapes, so nothing is downloaded. In training, most circles bear the
mark. In testing, half of all shapes do. --retrain shows the other way to repair it: remove the
mark from the images with a feature function, and train again.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageDraw
from sklearn.pipeline import Pipeline, make_pipeline
from torch import nn

import neurologic as nl

SHAPES = ["circle", "square", "triangle"]
SIDE, MARK = 32, 5
PINK = np.array([1, 0, 1], dtype=np.float32)[:, None, None]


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


class Story:
    def __init__(self, n_images: int = 3000, epochs: int = 8) -> None:
        rng = np.random.default_rng(0)
        (train, self.y_train), (test, self.y_test) = drawn(n_images, rng), drawn(n_images // 4, rng)
        self.train = stamped(train, (self.y_train == 0) & (rng.random(n_images) < 0.98), rng)
        self.is_marked = rng.random(len(test)) < 0.5
        self.test = stamped(test, self.is_marked, rng)
        self.epochs = epochs
        self.network = trained(self.train, self.y_train, epochs)

    def find(self) -> Pipeline:
        options = {"class_names": SHAPES, "top_k": 2, "pooling": "max", "random_state": 0}
        return make_pipeline(
            nl.PredicateExtractor(self.network, concepts=16, **options),
            nl.DNFRuleLearner(random_state=0),
        ).fit(self.train)

    def name(self, pipe: Pipeline) -> list[str]:
        """The mark is split over several concepts. Stamping it on other shapes reveals them all."""
        plain = self.train[self.y_train != 0][:200]
        marked = stamped(plain, np.ones(len(plain)), np.random.default_rng(1))
        rises = np.mean(pipe[0].activations(marked) > 2 * pipe[0].activations(plain), axis=0)
        names = {c: f"pink mark {n}" for n, c in enumerate(np.flatnonzero(rises > 0.8), 1)}
        nl.name_concepts(pipe, names)
        return list(names.values())

    def repair(self, pipe: Pipeline, names: list[str]) -> list[pd.DataFrame]:
        """Return the checks of the erased network, and of the one that is also refitted."""
        erased = nl.erase(pipe, names)
        refitted = nl.erase(pipe, names, X=self.train, y=self.y_train)
        return [
            nl.evaluate_repair(pipe, model, self.test, self.y_test, has_concept=self.is_marked)
            for model in (erased, refitted)
        ]

    def retrain(self) -> float:
        """Return the accuracy of a new network, which never sees the mark."""
        clean = nl.FeatureFunctionTransformer([without_the_mark]).transform
        network = trained(clean(self.train), self.y_train, self.epochs)
        predictions = network(torch.from_numpy(clean(self.test))).argmax(1).numpy()
        return float(np.mean(predictions == self.y_test))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=Path("results"))
    parser.add_argument("--retrain", action="store_true")
    options = parser.parse_args()
    story = Story()
    pipe = story.find()
    erased, refitted = story.repair(pipe, story.name(pipe))
    print(pipe[-1].rules_, "Erased:", erased, "Erased and refitted:", refitted, sep="\n\n")

    # These images show a pink square where a circle should be.
    grounder = nl.CausalRegionGrounder(random_state=0).fit(pipe.transform(story.train))
    options.results.mkdir(parents=True, exist_ok=True)
    nl.report.plot_regions(grounder).figure.savefig(options.results / "watermark.png", dpi=100)
    print(f"\nThe concepts' images are in {options.results / 'watermark.png'}.")
    if options.retrain:
        print(f"Accuracy after retraining with without_the_mark: {story.retrain():.1%}")


if __name__ == "__main__":
    main()
