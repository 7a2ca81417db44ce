"""What a scorecard minimises, and the Newton steps that fit its weights.

A design has a row of ones and then a row for each line, with a column for each row of the table.
Coefficients have a row for each score: one for a number or two classes, else one for each class.
"""

from dataclasses import dataclass, replace

import numpy as np

RIDGE = 1e-5
_LONGEST_STEP = 4  # in log odds
_SATURATED = 20  # any further out, products would be denormal floats, which are slow
_CONVERGED = 0.999
_LIGHT = 0.3  # of the mean curvature
_THINNING = 7


@dataclass(frozen=True)
class Objective:
    """Squared error for a number, and otherwise cross-entropy with the classes' probabilities."""

    targets: np.ndarray  # (scores, rows)
    weights: np.ndarray
    is_number: bool

    def on(self, indices: np.ndarray) -> "Objective":
        """Keep some rows, with weights that sum to 1."""
        weights = (self.weights[indices] / self.weights[indices].sum()).astype(np.float32)
        targets = np.ascontiguousarray(self.targets[:, indices], np.float32)
        return replace(self, targets=targets, weights=weights)

    def losses(self, scores: np.ndarray) -> np.ndarray:
        if self.is_number:
            return (scores[0] - self.targets[0]) ** 2 / 2
        highest, odds = _odds(scores)
        return highest + np.log(odds.sum(0)) - (self.targets * scores).sum(0)

    def loss(self, design: np.ndarray, coefficients: np.ndarray) -> float:
        penalty = RIDGE * np.sum(coefficients**2) / 2
        return float(self.losses(coefficients @ design) @ self.weights + penalty)

    def slopes(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return how fast the loss falls as each score rises, and the curvature, row by row."""
        if self.is_number:
            return (self.targets - scores) * self.weights, self.weights[None]
        odds = _odds(scores)[1]
        probabilities = (odds / odds.sum(0))[-len(scores) :]
        errors = self.targets - probabilities
        # A row far on the wrong side has no curvature, and would ask for an endless step.
        curvature = np.maximum(probabilities * (1 - probabilities), np.abs(errors) / _LONGEST_STEP)
        return errors * self.weights, curvature * self.weights

    def fitted(self, design: np.ndarray, coefficients: np.ndarray, steps: int) -> np.ndarray:
        """Take Newton steps for each score by itself, shortened until they lower the loss."""
        loss = self.loss(design, coefficients)
        for _ in range(steps):
            gradient, curvature = self.slopes(coefficients @ design)
            descent = gradient @ design.T - RIDGE * coefficients
            step = np.linalg.solve(hessians(design, curvature), descent[..., None])[..., 0]
            # Rival classes each make the whole correction, which together is up to twice too much.
            for length in (1, 0.5, 0.2, 0.05) if len(step) == 1 else (0.75, 0.3, 0.05):
                moved = (coefficients + length * step).astype(np.float32)
                if (lower := self.loss(design, moved)) < loss:
                    break
            else:
                break
            coefficients = moved
            if lower > _CONVERGED * loss:
                break
            loss = lower
        return coefficients


def hessians(design: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """Return the Hessian of each score's coefficients, with the ridge.

    Most rows lie far from a class's boundary and add little, so a few of those stand for the rest.
    """
    is_sampled = np.arange(design.shape[1]) % _THINNING == 0
    matrices = []
    for weights in curvature:
        is_light = weights < _LIGHT * weights.mean()
        kept = np.flatnonzero(~is_light | is_sampled)
        rows = design.take(kept, axis=1)
        rows *= np.sqrt(np.where(is_light, _THINNING * weights, weights)[kept], dtype=np.float32)
        matrices.append(rows @ rows.T)
    return np.array(matrices) + RIDGE * np.eye(len(design))


def _odds(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's highest score, and each class's odds against it."""
    if len(scores) == 1:  # the first of two classes stays at 0
        scores = np.vstack([np.zeros_like(scores), scores])
    highest = scores.max(0)
    return highest, np.exp(np.maximum(scores - highest, -_SATURATED))
