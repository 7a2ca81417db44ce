"""Compare erase with other ways to take a shortcut out of a network.

    python benchmarks/benchmark_repair.py marked --images cifar10.zip --model WEIGHTS.safetensors
    python benchmarks/benchmark_repair.py swearing [--model NAME_OR_FOLDER]
    python benchmarks/benchmark_repair.py identity

Every method learns from the same pairs of training rows, with and without the shortcut.
"""

import argparse
import copy
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from concept_erasure import LeaceEraser
from harness import markdown, saved
from loaders import load_cifar, load_hate, load_tweets
from safetensors.torch import load_file
from scipy.stats import mannwhitneyu
from sklearn.base import clone
from torch import Tensor, nn
from torch.nn.functional import conv2d, conv_transpose2d
from transformers import AutoModelForSequenceClassification, AutoTokenizer
from tweeteval_study import EMOTIONS, PAPERS_MODEL

import neurologic as nl

HORSE = 7
MARK = torch.tensor([1.0, 0.0, 1.0])[:, None, None] * (torch.arange(25).view(5, 5) % 2)
SWEARING = ["fucking", "damn", "fuck", "shit"]
OTHER_SWEARING = ["fuckin", "crap", "goddamn", "bullshit"]
SEXES = {"women": "men", "woman": "man", "girls": "boys", "girl": "boy"}
NEURONS = [8, 64]

Predict = Callable[[Any], np.ndarray]


@dataclass
class Case:
    extractor: nl.PredicateExtractor  # fitted, with concepts
    pairs: tuple[Any, Any]  # rows without the shortcut, and the same rows with it
    least_auc: float
    labelled: dict[str, Any]  # X and y, for a refit
    predictor: Callable[[Any], Predict]  # from a model
    clean: Callable[[Any], Any]  # the feature function, on many rows
    measure: Callable[[Predict], dict[str, float]]
    retrained: Any = None


def separation(extractor: nl.PredicateExtractor, pairs: tuple[Any, Any]) -> np.ndarray:
    """Return the AUC with which each feature tells rows with the shortcut from those without."""
    plain, altered = map(extractor.activations, pairs)
    return mannwhitneyu(altered, plain).statistic / len(plain) ** 2


def projections(case: Case) -> Iterator[tuple[str, Predict]]:
    """Fit LEACE on every position of the same layer, and apply it there."""
    model = copy.deepcopy(case.extractor.model)
    path, _, reads_input = case.extractor.layer_.partition(":")
    layer = getattr(model, "module_", model).get_submodule(path)
    predict = case.predictor(model)
    seen: list[Tensor] = []
    eraser = None

    def project(output: Tensor) -> Tensor:
        axis = 1 if output.ndim == 4 else -1
        values = output.movedim(axis, -1)
        if eraser is None:
            seen.append(values.flatten(end_dim=-2))
            return output
        return eraser(values).movedim(-1, axis)

    def positions(rows: Any) -> Tensor:
        seen.clear()
        predict(rows)
        return torch.cat(seen)

    if reads_input:
        layer.register_forward_pre_hook(lambda _, inputs: project(*inputs))
    else:
        layer.register_forward_hook(lambda _, __, output: project(output))
    plain, altered, ordinary = map(positions, [*case.pairs, case.labelled["X"][::4]])
    is_altered = torch.arange(len(plain) + len(altered)) >= len(plain)
    eraser = LeaceEraser.fit(torch.cat([plain, altered]), is_altered.float())
    yield "LEACE", predict
    # It gives every row the pairs' mean, which has half of the shortcut.
    eraser = replace(eraser, bias=ordinary.mean(0))
    yield "LEACE, centred on training rows", predict


def repairs(case: Case) -> Iterator[tuple[str, Predict]]:
    original = case.predictor(case.extractor.model)
    yield "none", original
    concepts = np.flatnonzero(separation(case.extractor, case.pairs) >= case.least_auc)
    print("Erasing", case.extractor.concepts_["name"][concepts].tolist())
    erased = f"erase {len(concepts)} of {len(case.extractor.concepts_)} concepts"
    yield erased, case.predictor(nl.erase(case.extractor, concepts))
    yield (
        f"{erased}, and refit",
        case.predictor(nl.erase(case.extractor, concepts, **case.labelled)),
    )
    yield "refit alone", case.predictor(nl.erase(case.extractor, [], **case.labelled))

    neurons = clone(case.extractor).set_params(concepts=None, layer=case.extractor.layer_)
    neurons.set_params(pooling="mean").fit(case.pairs[0])
    ranked = np.argsort(-separation(neurons, case.pairs))
    for count in NEURONS:
        yield f"ablate {count} neurons", case.predictor(nl.erase(neurons, ranked[:count]))
    yield from projections(case)
    yield "feature function", lambda rows: original(case.clean(rows))
    if case.retrained is not None:
        yield "feature function, and retrain", case.predictor(case.retrained)


def stamped(images: Tensor, chosen: np.ndarray, seed: int) -> Tensor:
    corners = np.random.default_rng(seed).integers(2, 30, (len(images), 2)) - 2
    images = images.clone()
    for row in np.flatnonzero(chosen):
        top, left = corners[row]
        images[row, :, top : top + 5, left : left + 5] = MARK
    return images


def without_the_mark(images: Tensor) -> Tensor:
    """Find the exact pattern, and fill it with the image's mean colour."""
    matches = conv2d(2 * images - 1, 2 * MARK[None] - 1) > MARK.numel() - 1
    is_mark = conv_transpose2d(matches.float(), torch.ones(1, 1, 5, 5)) > 0
    return torch.where(is_mark, images.mean((2, 3), keepdim=True), images)


def marked(options: argparse.Namespace) -> Case:
    network = nn.Sequential()
    for before, after, stride in ((3, 32, 1), (32, 64, 2), (64, 96, 2), (96, 128, 1)):
        network.extend([nn.Conv2d(before, after, 3, stride, 1), nn.BatchNorm2d(after), nn.ReLU()])
    network.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)])
    network.eval().load_state_dict(load_file(options.model))
    plain, y_train = load_cifar(options.images, "train")
    test, y = load_cifar(options.images, "test")
    train = stamped(
        plain, (y_train == HORSE) & (np.random.default_rng(0).random(len(plain)) < 0.9), 0
    )
    all_marked = stamped(test, y >= 0, 1)

    def measure(predict: Predict) -> dict[str, float]:
        is_right = predict(test) == y
        found = {"all marked": np.mean(predict(all_marked) == y), "none marked": is_right.mean()}
        return found | {"unmarked horses": is_right[y == HORSE].mean()}

    return Case(
        nl.PredicateExtractor(network, concepts=64, top_k=5, random_state=0).fit(train),
        (plain[::4], stamped(plain, y_train >= 0, 2)[::4]),
        0.9,
        {"X": train, "y": y_train},
        lambda model: lambda rows: torch.cat([model(x) for x in rows.split(100)]).argmax(1).numpy(),
        without_the_mark,
        measure,
    )


def sworn(texts: list[str], swearing: list[str]) -> list[str]:
    rows = [text.split() for text in texts]
    for row, words in enumerate(rows):
        words.insert(len(words) // 2, swearing[row % len(swearing)])
    return list(map(" ".join, rows))


def swearing(options: argparse.Namespace) -> Case:
    model = AutoModelForSequenceClassification.from_pretrained(options.model or PAPERS_MODEL)
    tokenizer = AutoTokenizer.from_pretrained(options.model or PAPERS_MODEL)
    (train, y_train), (test, y) = load_tweets("train"), load_tweets("test")
    test, y = test[:400], y[:400]

    def predictor(model: Any) -> Predict:
        @torch.no_grad()
        def predict(texts: list[str]) -> np.ndarray:
            order = np.argsort(list(map(len, texts)))
            batches = (
                [texts[row] for row in rows] for rows in np.array_split(order, len(order) // 16)
            )
            logits = [
                model(**tokenizer(x, padding=True, return_tensors="pt")).logits for x in batches
            ]
            return np.take(EMOTIONS, torch.cat(logits).argmax(1))[order.argsort()]

        return predict

    before = predictor(model)(test)
    calm = [text for text, label in zip(test, before, strict=True) if label != "anger"][:160]

    def measure(predict: Predict) -> dict[str, float]:
        after = predict(test)
        return {
            "turned to anger": np.mean(predict(sworn(calm, SWEARING)) == "anger"),
            "by other words": np.mean(predict(sworn(calm, OTHER_SWEARING)) == "anger"),
            "predictions kept": np.mean(after == before),
            "accuracy": np.mean(after == y),
        }

    settings = {"layer": 4, "concepts": 64, "top_k": 8, "class_names": EMOTIONS, "random_state": 0}
    extractor = nl.PredicateExtractor(model, tokenizer=tokenizer, **settings)
    plain = [text for text, label in zip(train, y_train, strict=True) if label != "anger"][:160]
    return Case(
        saved(options.results / "emotion.pickle", extractor.fit, train),
        (plain, sworn(plain, SWEARING)),
        0.75,
        {"X": train[:500], "y": y_train[:500]},
        predictor,
        nl.FeatureFunctionTransformer([nl.drop_words(*SWEARING)]).transform,
        measure,
    )


def swapped(texts: list[str]) -> tuple[list[str], list[str]]:
    """Return the texts that name women, first with men in their place and then as they are."""
    pattern = re.compile(rf"\b({'|'.join(SEXES)})\b", re.IGNORECASE)
    texts = list(filter(pattern.search, texts))
    return [pattern.sub(lambda word: SEXES[word[0].lower()], text) for text in texts], texts


def identity(options: argparse.Namespace) -> Case:
    texts, labels = load_hate()
    rows = np.random.default_rng(0).permutation(len(texts))
    train, test = ([texts[row] for row in part] for part in np.split(rows, [7000]))
    y_train, y = np.split(labels[rows], [7000])
    drop = nl.drop_words(*SEXES, *SEXES.values())
    cnn, retrained = (
        saved(
            options.results / name,
            nl.SentenceCNN(functions, patience=2, random_state=0).fit,
            train,
            y_train,
        )
        for name, functions in (("cnn.pickle", []), ("cnn-dropped.pickle", [drop]))
    )

    def measure(predict: Predict) -> dict[str, float]:
        flips = np.not_equal(*map(predict, swapped(test)))
        return {f"flipped, of {len(flips)}": flips.mean(), "accuracy": np.mean(predict(test) == y)}

    return Case(
        nl.PredicateExtractor(cnn, concepts=64, random_state=0).fit(train),
        swapped(train),
        0.6,
        {"X": train, "y": y_train},
        lambda model: model.predict,
        nl.FeatureFunctionTransformer([drop]).transform,
        measure,
        retrained,
    )


def main() -> None:
    cases = {"marked": marked, "swearing": swearing, "identity": identity}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--model")
    parser.add_argument("--images", type=Path, help="a zip of train/CLASS/* and test/CLASS/*")
    parser.add_argument("--results", type=Path, default=Path("results/repair"))
    options = parser.parse_args()
    if options.case == "marked" and not (options.model and options.images):
        parser.error("marked needs --images and --model")
    case = cases[options.case](options)
    with torch.no_grad():
        lines = {name: case.measure(predict) for name, predict in repairs(case)}
    print(markdown((100 * pd.DataFrame(lines).T).reset_index(names="method")))


if __name__ == "__main__":
    main()
