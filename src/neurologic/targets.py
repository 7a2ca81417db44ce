"""What to explain: pass one of these as ``PredicateExtractor(model, target=...)``.

A target turns the model's output into the classes that every later step, score and report means by
"the network's prediction". An output is given by its position, or by its name in ``class_names``,
``id2label`` or ``classes_``.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from neurologic._utils.checks import as_list, check_number

__all__ = ["Bands", "Groups", "Threshold", "Tokens"]


@dataclass
class Threshold:
    """Two classes, separated by a probability threshold.

    Parameters
    ----------
    probability : float, default=0.5
        A row gets the second class if its probability is above this.
    output : int or str, optional
        One label of a multilabel model. The classes are then False and True. Without it the model
        must be binary, and keeps its own two classes.

    Examples
    --------
    >>> from neurologic.targets import Threshold
    >>> Threshold(0.25, output="toxic")
    Threshold(probability=0.25, output='toxic')
    """

    probability: float = 0.5
    output: int | str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        check_number("probability", self.probability, 0, 1)


@dataclass
class Bands:
    """Ranges of a regressor's output, numbered as ``np.digitize`` does and printed as intervals.

    Parameters
    ----------
    edges : list of float
        Increasing, in the units of the model's output. A value on an edge is in the band above it.
    output : int or str, optional
        Which output, if there are several.

    Examples
    --------
    >>> from neurologic.targets import Bands
    >>> Bands([0, 37.5]).edges
    (0.0, 37.5)
    """

    edges: Sequence[float]
    output: int | str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        edges = np.atleast_1d(np.asarray(self.edges))
        are_numbers = edges.ndim == 1 and edges.size > 0 and edges.dtype.kind in "iuf"
        if not (are_numbers and np.isfinite(edges).all() and (edges[1:] > edges[:-1]).all()):
            raise ValueError(f"edges must be increasing, finite numbers, got {self.edges!r:.200}.")
        self.edges = tuple(edges.astype(float).tolist())


@dataclass
class Groups:
    """Named groups of classes. A row gets the group with the greatest summed probability.

    Parameters
    ----------
    groups : dict
        From each group's name to its outputs. Outputs that are in no group are ignored.

    Examples
    --------
    >>> from neurologic.targets import Groups
    >>> Groups({"low": range(2), "high": ["good", "great"]})
    Groups(groups={'low': [0, 1], 'high': ['good', 'great']})
    """

    groups: Mapping[Any, Any]

    def __post_init__(self) -> None:
        if not isinstance(self.groups, Mapping) or len(self.groups) < 2:
            raise ValueError(
                "Groups takes a dict of two or more groups, such as {'low': [0, 1], 'high': [2]}, "
                f"got {self.groups!r:.200}."
            )
        self.groups = {name: as_list(outputs) for name, outputs in self.groups.items()}
        if empty := [name for name, outputs in self.groups.items() if not outputs]:
            raise ValueError(f"The groups {empty} have no outputs. List one or more for each.")


@dataclass
class Tokens:
    """The choice that a language model ranks highest as the next token.

    Parameters
    ----------
    choices : list of str
        Each must be one token. After a word, most tokenizers want a leading space.

    Examples
    --------
    >>> from neurologic.targets import Tokens
    >>> Tokens([" he", " she"])
    Tokens(choices=[' he', ' she'])
    """

    choices: Sequence[str]

    def __post_init__(self) -> None:
        self.choices = as_list(self.choices)
        if len(self.choices) < 2 or not all(isinstance(x, str) for x in self.choices):
            raise ValueError(
                f"Tokens takes two or more strings, such as [' he', ' she'], got {self.choices}."
            )


Target = Threshold | Bands | Groups | Tokens | Callable[[Any], Any]
