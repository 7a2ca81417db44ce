"""Class labels in a result: a band stays a number, and prints as an interval."""

import numpy as np
import pandas as pd

from neurologic.predicates.classes import Classes


class NamedLabel(int):
    """A class's number that prints as its name, as a member of an IntEnum can."""

    name: str

    def __repr__(self) -> str:
        return self.name


def printing_names(labels: np.ndarray, classes: Classes) -> pd.Index:
    """Return labels that compare as they did, and print as the rules print them."""
    if labels.dtype.kind not in "iu" or not classes.printed:
        return pd.Index(labels)
    named = {label: NamedLabel(label) for label in np.unique(labels).tolist()}
    for label, printing in named.items():
        printing.name = str(classes.name_of(label))
    return pd.Index([named[label] for label in labels.tolist()], dtype=object)
