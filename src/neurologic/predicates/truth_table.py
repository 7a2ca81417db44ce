"""The truth table, which carries what later steps need through a plain Pipeline."""

import zlib
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from neurologic.data.inputs import Inputs
from neurologic.logic import RuleSet


@dataclass(frozen=True, eq=False)
class Provenance:
    """The predicates, input rows and predictions that a truth table was built from."""

    predicate_set: Any  # the PredicateSet that built the table, whose module imports this one
    rows: Inputs
    predictions: np.ndarray | None
    hidden_rules: RuleSet | None = None
    seal: tuple[pd.Index, int] | None = field(default=None, repr=False)  # index and checksum
    probabilities: np.ndarray | None = None  # kept for texts, where a second pass is slow

    def network_probabilities(self) -> np.ndarray:
        if self.probabilities is None:
            return self.predicate_set.query(self.rows).probabilities
        return self.probabilities


class TruthTable(pd.DataFrame):
    """Which predicates hold on each row.

    Anything derived from it is a plain DataFrame, so ``provenance`` always matches the rows.
    """

    _metadata: ClassVar[list[str]] = ["provenance"]
    provenance: Provenance | None = None

    @property
    def _constructor(self) -> type[pd.DataFrame]:
        return pd.DataFrame

    @classmethod
    def with_provenance(cls, frame: pd.DataFrame, provenance: Provenance) -> "TruthTable":
        table = cls(frame)
        table.provenance = replace(provenance, seal=(table.index, _checksum(table)))
        return table


def provenance_of(X: object) -> Provenance | None:
    """Return a truth table's provenance, or None for any other input."""
    if not isinstance(X, TruthTable) or X.provenance is None or X.provenance.seal is None:
        return None
    index, checksum = X.provenance.seal
    if not (X.index.equals(index) and (X.dtypes == "bool").all() and _checksum(X) == checksum):
        raise ValueError(
            "This truth table was changed in place, so it no longer lines up with the rows that it "
            "came from. Sort or filter those rows instead, and call transform again."
        )
    return X.provenance


def _checksum(table: pd.DataFrame) -> int:
    names = zlib.crc32(repr(list(table.columns)).encode())
    return zlib.crc32(np.packbits(table.to_numpy(dtype=bool).T, axis=1).tobytes(), names)
