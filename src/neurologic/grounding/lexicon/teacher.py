"""The teacher: a linear softmax model over entries, from which the rules are distilled.

An entry's weights are a function, shared by all of its kind, of the network's response to the
word alone, so that unseen words get weights too. Each seen entry adds a correction of its own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax

from neurologic.grounding.lexicon.candidates import PHRASE, WORD
from neurologic.grounding.lexicon.lone_words import LoneWords
from neurologic.grounding.lexicon.training_set import TrainingSet

# The standard deviations of the priors, chosen by cross-validation on tweets and on film reviews.
_LOGIT_SCALE = 0.07
_PLACED_LOGIT_SCALE = 0.05
_EMBEDDING_SCALE = 0.3
_STEPS = 50


@dataclass(eq=False)
class Teacher:
    weights: np.ndarray  # (entries, classes)
    start: np.ndarray  # the intercepts

    def scores(self, bags: sparse.csr_array) -> np.ndarray:
        return bags @ self.weights + self.start

    def predict(self, bags: sparse.csr_array) -> np.ndarray:
        return self.scores(bags).argmax(1)

    @property
    def n_words(self) -> int:
        return int(self.weights.any(1).sum())

    def losses(self, training_set: TrainingSet) -> np.ndarray:
        logs = log_softmax(self.scores(training_set.bags), axis=1)
        return -(training_set.soft_labels * logs).sum(1)


def teach(data: TrainingSet, kinds: Sequence[str], alone: LoneWords, correction: float) -> Teacher:
    """Fit the entries of the given kinds. ``correction`` scales the per-entry corrections."""
    bags = data.bags
    candidates = data.candidates
    was_queried = (candidates.word >= 0) & (candidates.word < len(alone.logit_features))
    shared = []
    for kind in (kind for kind in kinds if kind != PHRASE):
        indices = np.flatnonzero((candidates.kind == kind) & was_queried)
        shared.append((indices, _features(alone, kind)[candidates.word[indices]]))
    used = np.concatenate([candidates.of_kind[kind] for kind in kinds])
    seen = used[bags.sum(0)[used] > 0]
    dense = np.hstack([bags[:, indices] @ features for indices, features in shared])
    on_dense, on_seen, start = softmax_fit(dense, correction * bags[:, seen], data)

    weights = np.zeros((len(candidates.entries), len(start)))
    weights[seen] = correction * on_seen
    ends = np.cumsum([features.shape[1] for _, features in shared])
    for (indices, features), part in zip(shared, np.split(on_dense, ends[:-1]), strict=True):
        weights[indices] += features @ part
    return Teacher(weights, start)


def _features(alone: LoneWords, kind: str) -> np.ndarray:
    spread = alone.logit_features.std(0)
    logit_features = alone.logit_features / np.where(spread > 1e-4, spread, 1)
    if kind != WORD:
        return _PLACED_LOGIT_SCALE * logit_features
    embeddings = alone.embeddings / max(alone.embeddings[:, 0].std(), 1e-6)
    return np.hstack([_LOGIT_SCALE * logit_features, _EMBEDDING_SCALE * embeddings])


def softmax_fit(
    dense: np.ndarray, sparse_part: sparse.csr_array, training_set: TrainingSet
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit an L2-penalised softmax regression to soft labels, which scikit-learn cannot do.

    Return the weights of the dense columns and of the sparse ones, and the intercepts.
    """
    n_classes = training_set.soft_labels.shape[1]
    n_dense = dense.shape[1]
    centre = dense.mean(0)
    # Precondition: rotating to the principal axes and scaling by curvature saves most steps.
    spreads, axes = np.linalg.eigh((dense - centre).T @ (dense - centre))
    rotated = (dense - centre) @ axes
    curvature = np.r_[spreads.clip(0), (sparse_part * sparse_part).sum(0), len(training_set)]
    scale = (1 + curvature / (2 * n_classes))[:, None] ** -0.5
    transposed = sparse_part.T.tocsr()

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(-1, n_classes) * scale
        scores = rotated @ weights[:n_dense] + sparse_part @ weights[n_dense:-1] + weights[-1]
        logs = log_softmax(scores, axis=1)
        errors = (np.exp(logs) - training_set.soft_labels) * training_set.weights[:, None]
        gradient = np.vstack([rotated.T @ errors, transposed @ errors, errors.sum(0)])
        gradient[:-1] += weights[:-1]
        log_likelihood = training_set.weights @ (training_set.soft_labels * logs).sum(1)
        return (weights[:-1] ** 2).sum() / 2 - log_likelihood, (gradient * scale).ravel()

    options = {"maxiter": _STEPS, "maxcor": 5, "ftol": 1e-6}
    initial = np.zeros(len(scale) * n_classes)
    result = minimize(loss, initial, jac=True, method="L-BFGS-B", options=options)
    weights = result.x.reshape(-1, n_classes) * scale
    on_dense = axes @ weights[:n_dense]
    return on_dense, weights[n_dense:-1], weights[-1] - centre @ on_dense


def useful_kinds(
    fit: Callable[[TrainingSet, list[str]], Teacher], training: TrainingSet, held_out: TrainingSet
) -> tuple[list[str], Teacher]:
    """Add each kind of entry in turn, and keep it if it lowers the held-out loss beyond chance."""
    kinds = [WORD]
    best = fit(training, kinds)
    for kind in (kind for kind in training.candidates.of_kind if kind != WORD):
        trial = fit(training, [*kinds, kind])
        improvement = (best.losses(held_out) - trial.losses(held_out)) * held_out.weights
        by_text = np.bincount(np.unique(held_out.origins, return_inverse=True)[1], improvement)
        if by_text.mean() > by_text.std() / np.sqrt(len(by_text)):
            kinds.append(kind)
            best = trial
    return kinds, best
