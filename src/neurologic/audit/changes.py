"""Changes to the rows of a table: which there are, how large each is, and how it is made.

A plan holds, for each free column, the position of its new value or ``KEEP``.
"""

from functools import cached_property

import numpy as np
import pandas as pd

from neurologic.audit.subject import Subject
from neurologic.grounding.columns.values import Values, beside, evenly, values_named
from neurologic.logic.inputs import Frame
from neurologic.logic.rows import holds_numbers

KEEP = -1
_COARSE_NUMBERS = 9
_BATCH_CELLS = 5_000_000


class Changes:
    def __init__(self, subject: Subject, values: Values) -> None:
        self.subject, self.rows, self.names = subject, subject.columns, list(values)
        self.values = [self._fitting(name, own) for name, own in values.items()]
        self.batch_rows = max(_BATCH_CELLS // len(self.rows.columns), 1)

    def _fitting(self, name: str, values: np.ndarray) -> pd.Series:
        """Keep the values that X's own column can hold, in its type where that loses nothing."""
        dtype, found = self.rows.column(name).dtype, pd.Series(values)
        if isinstance(dtype, pd.CategoricalDtype):
            return found[found.isin(dtype.categories)].astype(dtype).reset_index(drop=True)
        if dtype.kind in "iu" and found.dtype.kind in "iuf":
            fits = found.astype(getattr(dtype, "numpy_dtype", dtype)) == found
            if not fits.all() and isinstance(self.rows.inputs, Frame):
                return found
            found = found[fits].reset_index(drop=True)
        is_all_missing = self.rows.missing(name).all()  # whose type says nothing
        return found if is_all_missing and dtype.kind == "f" else found.astype(dtype)

    @cached_property
    def sizes(self) -> list[np.ndarray]:
        """For each column, how far each value lies from each row's own: 0 for the same, up to 1."""
        return [self._sizes(name, own) for name, own in zip(self.names, self.values, strict=True)]

    def _sizes(self, name: str, values: pd.Series) -> np.ndarray:
        places = np.arange(len(values))
        if not _are_numbers(values):  # a rare category counts as the larger change
            is_own = pd.Index(values).get_indexer(self.rows.column(name))[:, None] == places
            return np.where(is_own, 0, 0.5 + 0.5 * places / max(len(values), 1))
        own, numbers = self.rows.numbers(name), values.to_numpy(float)
        steps = np.abs(np.interp(own, numbers, places)[:, None] - places)
        sizes = np.nan_to_num((steps + 1) / (len(values) + 1), nan=1)
        return np.where(own[:, None] == numbers, 0, sizes)

    @cached_property
    def coarse(self) -> list[np.ndarray]:
        """For each column, the few values to try first: a spread, and those at a rule's edge."""
        chosen = []
        for name, values in zip(self.names, self.values, strict=True):
            if not _are_numbers(values):
                chosen.append(np.arange(len(values)))
                continue
            edges = beside(values.to_numpy(float), values_named(self.subject.rules, name))
            chosen.append(np.union1d(evenly(len(values), _COARSE_NUMBERS), edges))
        return chosen

    def no_plans(self, count: int) -> np.ndarray:
        return np.full((count, len(self.names)), KEEP, dtype=np.int16)

    def cost(self, at: np.ndarray, plans: np.ndarray) -> np.ndarray:
        """One more column costs more than any size of change."""
        total = np.zeros(len(at))
        for sizes, chosen in zip(self.sizes, plans.T, strict=True):
            changed = chosen != KEEP
            total[changed] += len(self.names) + sizes[at[changed], chosen[changed]]
        return total

    def applied(self, at: np.ndarray, plans: np.ndarray) -> Subject:
        columns = {}
        for column in np.flatnonzero((plans != KEEP).any(0)):
            name, chosen = self.names[column], plans[:, column].astype(int)
            both = pd.concat([self.rows.column(name), self.values[column]], ignore_index=True)
            positions = np.where(chosen == KEEP, at, len(self.rows) + chosen)
            columns[name] = both.iloc[positions].reset_index(drop=True)
        if not columns:
            return self.subject.take(at)
        return self.subject.on(self.rows.edited(at, pd.DataFrame(columns)))

    def written(self, plans: np.ndarray) -> tuple[list[dict], list[dict]]:
        """Return each row's new values, and the ones that they replace, by X's own labels."""
        labels = dict(zip(self.rows.columns, self.subject.column_labels, strict=True))
        new: list[dict] = [{} for _ in plans]
        old: list[dict] = [{} for _ in plans]
        for row, column in np.argwhere(plans != KEEP):
            name = self.names[column]
            new[row][labels[name]] = self.values[column].tolist()[plans[row, column]]
            old[row][labels[name]] = self.rows.column(name).tolist()[row]
        return new, old

    def reach(self) -> np.ndarray:
        """Return how far each column's first and last value move the network's probabilities."""
        count, before = len(self.rows), self.subject.answers.probabilities
        reach = np.zeros(len(self.names))
        usable = np.flatnonzero(list(map(len, self.values)))
        for some in np.array_split(usable, len(usable) * 2 * count // self.batch_rows + 1):
            columns, at = np.repeat(some, 2 * count), np.tile(np.arange(count), 2 * len(some))
            ends = [end for column in some for end in (0, len(self.values[column]) - 1)]
            plans = self.no_plans(len(at))
            plans[np.arange(len(at)), columns] = np.repeat(ends, count)
            after = self.applied(at, plans).answers.probabilities
            np.add.at(reach, columns, np.abs(after - before[at]).sum(1))
        return reach


def _are_numbers(values: pd.Series) -> bool:
    return len(values) > 0 and holds_numbers(values)
