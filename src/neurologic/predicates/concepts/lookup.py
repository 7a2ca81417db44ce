"""Finding the concepts or neurons that a user gives by position or by name."""

from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral

from neurologic._utils.checks import as_list
from neurologic.predicates.predicate_set import PredicateSet

Concepts = int | str | Iterable[int | str]


def positions_of(concepts: Concepts, predicate_set: PredicateSet) -> list[int]:
    """Find concepts or neurons among the activations, by position or by name."""
    assert predicate_set.layer is not None
    table = predicate_set.concepts
    kind = "neuron" if table is None else "concept"
    count = predicate_set.layer.layout.width or 0 if table is None else len(table)
    named = [(f"{kind[0]}{position}", position) for position in range(count)]
    named += zip(predicate_set.conditions, predicate_set.neurons.tolist(), strict=True)
    if table is not None:
        named += zip(table["name"], table.index, strict=True)

    positions = set()
    for concept in as_list(concepts):
        if isinstance(concept, str):
            matches = {position for name, position in named if name == concept}
            if not matches:
                nearest = _nearest(concept, [str(name) for name, _ in named])
                raise ValueError(
                    f"No {kind} is named {concept!r}. The nearest are {nearest}. A column or word "
                    "of the input is no part of the layer: remove that with a feature function."
                )
            positions |= matches
        elif isinstance(concept, bool) or not isinstance(concept, Integral):
            raise TypeError(f"A {kind} is given by its position or its name, got {concept!r:.60}.")
        elif not 0 <= int(concept) < count:
            raise ValueError(f"There is no {kind} {concept}. They run from 0 to {count - 1}.")
        else:
            positions.add(int(concept))
    return sorted(positions)


def _nearest(given: str, names: list[str]) -> list[str]:
    """A concept's name may list several words, so names that contain the given one come first."""
    containing = [name for name in names if given.lower() in name.lower()]
    return list(dict.fromkeys(containing + get_close_matches(given, names, cutoff=0)))[:5]
