"""The names of concepts, and of the predicates on them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

TRUE_ENOUGH = 0.75  # a name that is true of fewer of a predicate's rows prints as "like ..."
_LEVELS = {2: ("weak", "strong"), 3: ("weak", "medium", "strong")}


class Name(NamedTuple):
    text: str
    holds: np.ndarray  # whether it is true of each training row


def predicate_names(predicates: pd.DataFrame, names: Mapping[int, str]) -> list[str]:
    """Name each predicate after its concept. Thresholds that would print alike get a level."""
    texts = predicates["neuron"].map(names)
    texts = texts.mask(predicates["name_precision"] < TRUE_ENOUGH, "like " + texts)
    thresholds = predicates["threshold"].groupby(texts)
    levels = thresholds.rank("dense").astype(int)
    printed = []
    for text, level, count in zip(texts, levels, thresholds.transform("nunique"), strict=True):
        suffix = _LEVELS[count][level - 1] if count in _LEVELS else f"level {level}"
        printed.append(text if count == 1 else f"{text} ({suffix})")
    return printed
