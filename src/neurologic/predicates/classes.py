"""How a network's outputs, the user's labels and the printed class names line up."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from neurologic.logic.rows import Scalar, scalar
from neurologic.targets import Bands

# Values of Cohen's kappa between y and the network's predictions.
_RELATED, _CLOSE = 0.25, 0.6


def check_labels(y: Any, n_rows: int) -> np.ndarray:
    """Return ``y`` as a vector with one class for each row."""
    if isinstance(y, str):
        raise TypeError(f"y must hold a label for each row, got {y!r:.40}. Pass the column itself.")
    y = column_or_1d(np.asarray(y.cpu() if hasattr(y, "cpu") else y), warn=True)
    if len(y) != n_rows:
        raise ValueError(f"X has {n_rows} rows but y has {len(y)} labels. Pass one for each row.")
    if y.dtype.kind == "f":
        check_array(y, ensure_2d=False, input_name="y")
    if (missing := pd.isna(y)).any():
        raise ValueError(f"y contains NaN or None, as at row {missing.argmax()}. Drop those rows.")
    try:
        check_classification_targets(y)
    except ValueError as error:
        error.add_note("y must hold classes. For a regressor's Bands, pass np.digitize(y, edges).")
        raise
    return y


def in_bands(y: Any, target: object) -> Any:
    """Bin a regressor's true values as its outputs are, unless they are bands' numbers already."""
    values = np.asarray(y.cpu() if hasattr(y, "cpu") else y)
    if not isinstance(target, Bands) or values.dtype.kind not in "iuf":
        return y
    if np.isin(values, range(len(target.edges) + 1)).all():
        return y
    return np.digitize(check_array(values, ensure_2d=False, input_name="y"), target.edges)


def unique_names(names: Sequence[Any]) -> list[Scalar]:
    """Add its position to each name that repeats, as "crane" does in ImageNet."""
    listed = list(map(scalar, names))
    counts = Counter(listed)
    return [f"{name} ({i})" if counts[name] > 1 else name for i, name in enumerate(listed)]


@dataclass(frozen=True, eq=False)
class Classes:
    """The ``labels`` that estimators predict and the ``names`` that they print, in output order."""

    labels: np.ndarray
    names: tuple[Scalar, ...]
    cut: float = 0.0  # the decision threshold of a network with a single output
    has_order: bool = True  # whether a position can stand for a class

    @classmethod
    def of_labels(cls, y: np.ndarray, names: Sequence[Any] | None) -> "Classes":
        """Take the classes from ``y``, for a model that makes no predictions."""
        if names is None:
            labels = np.unique(y)
            return cls(labels, tuple(map(scalar, labels)))
        return cls._named(names, len(names))._relabelled_like(y)

    @classmethod
    def of_network(
        cls, scores: np.ndarray, names: Sequence[Any] | None, y: np.ndarray | None, cut: float = 0.0
    ) -> "Classes":
        count = max(scores.shape[1], 2)
        classes = cls._named(range(count) if names is None else names, count, cut)
        if y is None:
            return classes
        relabelled = classes._relabelled_like(y)
        if len(scores):
            _check_agreement(relabelled, scores, y, classes._unnamed)
        return relabelled

    @classmethod
    def _named(cls, names: Sequence[Any], count: int, cut: float = 0.0) -> "Classes":
        listed = tuple(unique_names(names))
        if len(set(listed)) != count or len(listed) != count or isinstance(names, str | dict | set):
            raise ValueError(
                f"class_names must list {count} distinct names, in the order of the network's "
                f"outputs, got {names!r:.200}."
            )
        return cls(np.array(listed), listed, cut)

    @property
    def _unnamed(self) -> bool:
        return all(name in (index, f"LABEL_{index}") for index, name in enumerate(self.names))

    def _relabelled_like(self, y: np.ndarray) -> "Classes":
        """Return the same classes, labelled as ``y`` labels them."""
        seen = np.unique(y)
        count = len(self.names)
        by_name = set(seen.tolist()) <= set(self.names)
        if self._unnamed and len(seen) == count and not by_name:
            return Classes(seen, tuple(map(scalar, seen)), self.cut)  # LabelEncoder's order
        self.translate(y)  # refuses labels that are neither names nor positions
        labels = self.labels if by_name else np.arange(count)
        same_kind = y.dtype.kind in "biuf" and (count == 2 or y.dtype != bool)
        labels = labels.astype(y.dtype) if same_kind else labels
        return Classes(labels, tuple(map(scalar, labels)) if by_name else self.names, self.cut)

    def decide(self, scores: np.ndarray) -> np.ndarray:
        """Return the network's predictions."""
        if np.isnan(scores).any():
            raise ValueError(
                f"The network's output is NaN at row {np.isnan(scores).any(1).argmax()}. Check "
                "that row for missing values, or pass a preprocessor that fills them. Under "
                "dtype='float16', the network may have overflowed."
            )
        index = scores.argmax(1) if scores.shape[1] > 1 else (scores[:, 0] > self.cut).astype(int)
        return self.labels[index]

    def translate(self, y: Any) -> np.ndarray:
        """Return ``y`` as labels, whether it holds labels, names, or positions of text labels."""
        codes, seen = pd.factorize(np.asarray(y))
        spellings = [self.labels.tolist(), self.names]
        if self.has_order and all(isinstance(label, str) for label in spellings[0]):
            spellings.append(range(len(self.names)))
        for spelling in spellings:
            position = {value: index for index, value in enumerate(spelling)}
            if all(value in position for value in seen.tolist()):
                return self.labels[[position[value] for value in seen.tolist()]][codes]
        raise ValueError(
            f"The labels {sorted(seen.tolist(), key=str)!r:.200} do not match the network's "
            f"classes {list(self.names)!r:.200}. Use those, or give PredicateExtractor class_names "
            "in the order of the network's outputs. With a target, y must hold its bands or groups."
        )

    def name_of(self, label: Scalar) -> Scalar:
        return self.printed.get(label, label)

    @cached_property
    def printed(self) -> dict[Scalar, str]:
        """The names that differ from their labels."""
        pairs = zip(self.labels.tolist(), self.names, strict=True)
        return {label: str(name) for label, name in pairs if label != name}


def _check_agreement(classes: Classes, scores: np.ndarray, y: np.ndarray, is_unnamed: bool) -> None:
    """Refuse a ``y`` that permutes the classes, or that names outputs it is unrelated to."""
    positions = pd.Index(classes.labels)
    predicted = positions.get_indexer(classes.decide(scores))
    given = positions.get_indexer(classes.translate(y))
    confusion = np.zeros((len(positions), len(positions)))
    np.add.at(confusion, (predicted, given), 1 / len(y))
    agreement = confusion.trace()
    best = confusion[linear_sum_assignment(confusion, maximize=True)].sum()
    by_chance = confusion.sum(0) @ confusion.sum(1)
    noise = min(2 / np.sqrt(len(y)), 0.99)  # about two standard errors

    def beats_chance(fraction: float, least_kappa: float) -> bool:
        return fraction - by_chance > max(least_kappa, noise) * (1 - by_chance)

    # If y does not name the outputs, it may be another property of the rows, which can disagree
    # with them by chance. So it takes closer agreement to call it a permutation.
    y_names_outputs = is_unnamed and classes.labels.tolist() != list(range(len(positions)))
    if beats_chance(best, _RELATED if y_names_outputs else _CLOSE) and best > agreement + 0.1:
        raise ValueError(
            f"With its outputs taken as {list(classes.names)!r:.200}, the network gives y's label "
            f"on {agreement:.0%} of rows, but in another order on {best:.0%}. Pass class_names in "
            "the order of its outputs, with y's own labels as the names."
        )
    if y_names_outputs and not beats_chance(agreement, _RELATED):
        raise ValueError(
            f"The labels in y, {list(classes.names)!r:.200}, do not seem to be this network's "
            f"classes: it agrees with y on {agreement:.0%} of rows, and chance is {by_chance:.0%}. "
            "If they are, pass class_names in the order of its outputs. If they are something "
            "else, fit PredicateExtractor() with no model on the layer's activations and y."
        )
