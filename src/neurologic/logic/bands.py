"""Labels of a binned regression output: each is an integer that prints as its interval."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from neurologic.logic.rows import Scalar

_INTERVAL = re.compile(r"[\[(]\S+, \S+\)")


class Band(int):
    """A band's number that prints as its interval, as a member of an IntEnum can."""

    interval: str

    def __repr__(self) -> str:
        return self.interval


def shown_labels(labels: np.ndarray | pd.Series, names: Mapping[Scalar, str]) -> np.ndarray:
    """Return equal labels, which print as intervals if ``names`` are those of bands."""
    labels = np.asarray(labels)
    are_bands = names and all(_INTERVAL.fullmatch(str(name)) for name in names.values())
    if not are_bands or not (bands := {x: Band(x) for x in set(labels.tolist()) if type(x) is int}):
        return labels
    for label, band in bands.items():
        band.interval = names.get(label, str(label))
    return np.array([bands.get(label, label) for label in labels.tolist()], dtype=object)
