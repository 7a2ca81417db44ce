"""95% intervals for fractions and for means."""

from typing import Any

import numpy as np
from scipy.special import stdtrit

_Z = 1.96


def wilson_low(hits: Any, total: Any, z: float = _Z) -> Any:
    """Return the lower end of Wilson's interval for a fraction."""
    spread = z * np.sqrt(hits * (total - hits) / total + z**2 / 4)
    return np.maximum((hits + z**2 / 2 - spread) / (total + z**2), 0)


def wilson_high(hits: Any, total: Any) -> Any:
    return 1 - wilson_low(total - hits, total)


def fraction_of(name: str, held: np.ndarray) -> dict[str, float]:
    """Return the fraction of true values as ``name``, with ``name_low`` and ``name_high``."""
    hits, total = np.count_nonzero(held), len(held)
    if not total:
        return _named(name, np.nan, np.nan, np.nan)
    return _named(name, hits / total, wilson_low(hits, total), wilson_high(hits, total))


def mean_of(name: str, values: np.ndarray) -> dict[str, float]:
    """Do the same for a mean, with Student's interval. One value has none."""
    count = len(values)
    mean = values.mean() if count else np.nan
    standard_error = values.std(ddof=1) / np.sqrt(count) if count > 1 else np.nan
    margin = stdtrit(count - 1, 0.975) * standard_error
    return _named(name, mean, mean - margin, mean + margin)


def _named(name: str, value: float, low: float, high: float) -> dict[str, float]:
    return {name: float(value), f"{name}_low": float(low), f"{name}_high": float(high)}
