"""The names of concepts, and of the predicates on them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

TRUE_ENOUGH = 0.75  # a name that is true of fewer of a predicate's rows prints as "like ..."


class Name(NamedTuple):
    text: str
    holds: np.ndarray  # whether it is true of each training row


def predicate_names(predicates: pd.DataFrame, names: Mapping[int, str]) -> list[str]:
    """Name each predicate after its concept. Thresholds that would print alike get a level."""
    texts = predicates["neuron"].map(names)
    texts = texts.mask(predicates["name_precision"] < TRUE_ENOUGH, "like " + texts)
    thresholds = predicates["threshold"]
    counts = thresholds.groupby(texts).transform("nunique")
    is_lowest = thresholds == thresholds.groupby(texts).transform("min")
    levels = is_lowest.map({True: " (weak)", False: " (strong)"})
    levels = levels.mask(counts > 2, thresholds.map(" (>= {:.3g})".format))
    return (texts + levels.mask(counts == 1, "")).tolist()
