import numpy as np
import pytest

from neurologic.search.objective import RIDGE
from neurologic.search.stepwise import Quadratic


@pytest.mark.parametrize("seed", range(3))
def test_additions_drops_and_swaps_match_least_squares(seed):
    rng = np.random.default_rng(seed)
    design = np.vstack([np.ones(300), rng.random((9, 300)) < 0.4]).astype(np.float32)
    y = rng.normal(size=10) @ design + rng.normal(size=300)
    present = rng.normal(size=(1, 10))
    model = Quadratic(
        design, present, (y - present @ design) / 300, np.full((1, 300), 1 / 300), [1] * 10
    )

    def loss(chosen):
        x = design[chosen].astype(float)
        weights = np.linalg.solve(x @ x.T / 300 + RIDGE * np.eye(len(x)), x @ y / 300)
        return np.mean((y - weights @ x) ** 2)

    chosen, others = [0, 1, 2, 3], range(4, 10)
    assert model.best_addition(chosen) == [min(others, key=lambda j: loss([*chosen, j]))]
    assert model.weakest(chosen) == min(chosen[1:], key=lambda i: loss(list({*chosen} - {i})))
    swaps = [[j if k == i else k for k in chosen] for i in chosen[1:] for j in others]
    assert model.swapped(chosen) == min([chosen, *swaps], key=loss)
