"""Decision trees as clauses, pruned to the fewest errors at each size."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from neurologic.logic import Clause, Condition
from neurologic.logic.rows import Scalar
from neurologic.logic.simplify import RowSets, from_leaves
from neurologic.rules.measures import balancing_weights, smallest_good_size

# (feature, threshold, whether missing values go left) -> the condition of the right branch
Split = Callable[[int, float, bool], Condition]

_MAX_ROWS = 100_000
_FOLDS = 3
_ENOUGH_HELD_OUT = 5000  # rows, for one fold to settle the size


class _Pruning(NamedTuple):
    errors: float
    leaves: tuple[int, ...]


def prunings(tree: Any) -> list[tuple[int, ...]]:
    """For 1, 2, ... leaves, return the nodes that end the subtree with the fewest errors."""
    errors = tree.weighted_n_node_samples * (1 - tree.value[:, 0].max(1))
    best: dict[int, list[_Pruning]] = {}
    for node in reversed(range(tree.node_count)):  # children come after their parent
        options = {1: _Pruning(errors[node], (node,))}
        if tree.children_left[node] >= 0:
            branches = best.pop(tree.children_left[node]), best.pop(tree.children_right[node])
            for left, right in product(*branches):
                size = len(left.leaves) + len(right.leaves)
                total = left.errors + right.errors
                if size not in options or total < options[size].errors - 1e-9:
                    options[size] = _Pruning(total, left.leaves + right.leaves)
        best[node] = list(options.values())
    return sorted((pruning.leaves for pruning in best[0]), key=len)


def leaf_clauses(
    tree: Any, leaves: Sequence[int], split: Split, labels: Sequence[Scalar]
) -> list[Clause]:
    """Return the path to each of the given nodes as a clause."""
    ends = set(leaves)
    clauses = []
    paths: list[tuple[int, tuple[Condition, ...]]] = [(0, ())]
    while paths:
        node, path = paths.pop()
        if node in ends:
            clauses.append(Clause(path, labels[int(tree.value[node, 0].argmax())]))
        elif tree.children_left[node] >= 0:  # or else a leaf that was not asked for
            goes_left = bool(tree.missing_go_to_left[node])
            right = split(int(tree.feature[node]), float(tree.threshold[node]), goes_left)
            paths.append((tree.children_left[node], (*path, ~right)))
            paths.append((tree.children_right[node], (*path, right)))
    return clauses


def tree_clauses(
    features: np.ndarray,
    target: np.ndarray,
    split: Split,
    sets: RowSets,
    max_clauses: int | None,
    max_length: int | None,
    rng: np.random.Generator,
) -> list[Clause]:
    """Grow a tree, and prune it to ``max_clauses`` or else to the size that validates well."""
    sample = rng.permutation(len(target))[:_MAX_ROWS]
    features, target = features[sample].astype(np.float32), target[sample]
    counts = sets.weights[sample]
    n_classes = len(np.unique(target))
    classifier = DecisionTreeClassifier(
        max_depth=max_length,
        max_leaf_nodes=4 * max_clauses if max_clauses else max(64, 10 * n_classes),
        random_state=int(rng.integers(2**31)),
    )
    n_leaves = 2 * max_clauses if max_clauses else _best_size(classifier, features, target, counts)
    tree = classifier.fit(features, target, counts).tree_
    options = prunings(tree)[:n_leaves]
    labels = classifier.classes_.tolist()
    while True:
        clauses = from_leaves(leaf_clauses(tree, options[-1], split, labels), sets)
        if max_clauses is None or len(clauses) <= max_clauses:
            return clauses
        # One leaf less seldom saves more than one clause.
        options = options[: max(len(options) - (len(clauses) - max_clauses + 1) // 2, 1)]


def _best_size(
    classifier: DecisionTreeClassifier, features: np.ndarray, target: np.ndarray, counts: np.ndarray
) -> int:
    """Choose the number of leaves by cross-validation."""
    codes = np.unique(target, return_inverse=True)[1]
    if len(codes) < 10 * _FOLDS:  # too few rows to hold any out
        return len(codes)
    weights = balancing_weights(codes, 0.5, counts)  # a rare class is worth a clause
    fold = codes.argsort(kind="stable").argsort() % _FOLDS
    n_folds = 1 if len(codes) >= _FOLDS * _ENOUGH_HELD_OUT else _FOLDS
    scores = np.zeros(classifier.max_leaf_nodes)
    for index in range(n_folds):
        held = fold == index
        tree = classifier.fit(features[~held], codes[~held], counts[~held]).tree_
        by_class = weights[held, None] * (codes[held, None] == classifier.classes_)
        reaching = classifier.decision_path(features[held]).T @ by_class
        right = reaching[np.arange(tree.node_count), tree.value[:, 0].argmax(1)]
        curve = [right[list(leaves)].sum() for leaves in prunings(tree)]
        scores += np.pad(curve, (0, len(scores) - len(curve)), mode="edge")
    return smallest_good_size(scores * _FOLDS / n_folds, len(codes)) + 1
