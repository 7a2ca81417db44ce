"""Which columns does the network read? Those in which another value moves any of its outputs."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pandas as pd

from neurologic.data.inputs import Inputs
from neurologic.grounding.tabular.description import described
from neurologic.grounding.tabular.outputs import Run, accepted, outputs_of
from neurologic.grounding.tabular.sample import MAX_CELLS, Sample
from neurologic.grounding.tabular.synthetic import gathered
from neurologic.logic import RuleSet
from neurologic.logic.rows import Rows, holds_numbers
from neurologic.models.runtime.errors import RejectedRowsError, on_edited_rows
from neurologic.predicates.predicate_set import PredicateSet

_Coded = tuple[np.ndarray, np.ndarray]  # each row's code, and a row that holds each code's value

_ROUNDING = 1e-6  # of a row's largest output
_STEP_COLUMNS = 1024
_STEP_ROWS = 32
_STEP_CELLS = 2_000_000
_MAX_CALLS = 250  # enough to judge each of the first rows by itself
_FIRST_ROWS = 100
_FEWEST_ACCEPTED = 0.1  # of those rows. Below it, only near-equal values may have got through.


@dataclass
class Usage:
    """A column with a single value is in none of these, since nothing can be put in its place."""

    read: set[str] = field(default_factory=set)
    unread: set[str] = field(default_factory=set)
    untestable: dict[str, str] = field(default_factory=dict)  # the error that a change gave


def find_usage(
    predicate_set: PredicateSet, describe: object, raw: Inputs, training: Rows, sample: Sample
) -> Usage:
    """Sort a sample's columns. A described one is unread if it is made from unread raw ones."""
    names = list(sample.frame)
    if not predicate_set.has_network:
        return Usage(set(names))
    run = partial(outputs_of, predicate_set)
    if describe is None:
        return usage_of(sample.with_every_category(training), names, run)
    unread: set[str] = set()
    is_small_table = raw.width is not None and len(sample.rows) * raw.width <= MAX_CELLS
    if raw.labels is not None or is_small_table:
        order = np.random.default_rng(0).permutation(len(raw))
        rows = Rows(raw.take(np.sort(order[: len(sample.rows)])))
        if raw_unread := usage_of(rows, rows.columns, run).unread:
            unread = _made_from(rows, raw_unread, describe)
    return Usage(set(names) - unread, unread)


def usage_of(rows: Rows, names: Sequence[str], run: Run) -> Usage:
    """Sort some columns by whether the network reads them.

    A few rows show most columns to be read. The rest count as unread only after every row has had
    other values in them, among these the lowest, the highest and a missing one.
    """
    test = _UsageTest(rows, names, run)
    test.classify(list(names))
    return test.usage


def _made_from(rows: Rows, names: set[str], describe: object) -> set[str]:
    """Return the described columns that depend on nothing but some of the raw ones."""
    indices = np.arange(len(rows))
    donors = np.random.default_rng(0).permutation(indices)
    with suppress(RejectedRowsError), on_edited_rows():
        mixed = Rows(described(describe, rows.mixed(indices, dict.fromkeys(names, donors))))
        whole = Rows(described(describe, rows.mixed(donors, dict.fromkeys(names, donors))))
        expected = {name: pd.Index(whole.column(name)) for name in whole.columns}
        return {name for name in expected if pd.Index(mixed.column(name)).equals(expected[name])}
    return set()


class _UsageTest:
    """``donors[column, row]`` is the row from which that cell takes its value.

    Outputs are only compared between batches of one shape, which round alike.
    """

    def __init__(self, rows: Rows, names: Sequence[str], run: Run) -> None:
        self.rows = rows
        self.frame = rows.frame(names)
        self.run = run
        self.usage = Usage()
        self.rng = np.random.default_rng(0)  # its own, so that a fit's draws do not depend on it
        self.order = self.rng.permutation(len(rows))

    def classify(self, names: list[str]) -> None:
        try:
            self._classify_together(names)
        except RejectedRowsError as error:
            names = self._not_read(names)
            if len(names) > 1:
                self.classify(names[: len(names) // 2])
                self.classify(names[len(names) // 2 :])
            elif names and not self._classify_alone(names[0]):
                self.usage.untestable[names[0]] = str(error)

    def _classify_together(self, names: list[str]) -> None:
        if len(self.rows) > 1:
            donors = np.tile(self.order[::-1], (len(names), 1))
            self._take_steps(names, self.order, donors, each_last=False)
        values = {name: _distinct(self.rows.column(name)) for name in self._not_read(names)}
        values = {name: coded for name, coded in values.items() if len(coded[1]) > 1}
        for trial in self._trials(values):
            while suspects := self._not_read(list(trial)):
                donors = np.array([trial[name] for name in suspects])
                after = self._outputs(self._edited(self.order, suspects, donors))
                change = _change(self._unedited_outputs, after)
                moved = np.argsort(-change)[: np.count_nonzero(change > _ROUNDING)]
                for each_last in (False, True):
                    self._take_steps(suspects, self.order[moved], donors[:, moved], each_last)
                if self._not_read(suspects) == suspects:
                    break
        self.usage.unread.update(self._not_read(list(values)))

    def _take_steps(
        self, names: list[str], indices: np.ndarray, donors: np.ndarray, each_last: bool
    ) -> None:
        """Change the first rows a column at a step, and note the steps that move an output.

        In order, one step must move it if all of them together do. With ``each_last``, each column
        changes after all the others, which finds those that back each other up, as in an "or".
        """
        if not names or not len(indices):
            return
        count = np.clip(_STEP_CELLS // (len(names) * len(self.rows.columns)), 1, _STEP_ROWS)
        indices = indices[:count]
        for start in range(0, len(names), _STEP_COLUMNS):
            batch = names[start : start + _STEP_COLUMNS]
            new = donors[start : start + len(batch), None, :count]
            stepped = np.eye(len(batch), dtype=bool)  # (columns, steps)
            before = ~stepped if each_last else np.triu(~stepped)
            ends = []
            for is_changed in (before, before | stepped):
                origins = np.where(is_changed[:, :, None], new, indices).reshape(len(batch), -1)
                edited = self._edited(np.tile(indices, len(batch)), batch, origins)
                ends.append(self._outputs(edited))
            is_read = (_change(*ends) > _ROUNDING).reshape(len(batch), -1).any(1)
            self.usage.read.update(batch[step] for step in np.flatnonzero(is_read))

    def _classify_alone(self, name: str) -> bool:
        """Judge a column by the changes that are accepted. Return whether there were enough."""
        values = _distinct(self.rows.column(name))
        if len(values[1]) == 1:
            return True
        for number, trial in enumerate(self._trials({name: values})):
            edited = self._edited(self.order, [name], trial[name][None])
            is_accepted = accepted(edited, self.run, _MAX_CALLS)
            if is_accepted.any():
                indices = self.order[is_accepted]
                try:
                    before = self._outputs(self._edited(indices, [name], indices[None]))
                    after = self._outputs(edited.take(np.flatnonzero(is_accepted)))
                except RejectedRowsError:
                    return False
                if _change(before, after).max() > _ROUNDING:
                    self.usage.read.add(name)
                    return True
            if number == 0 and is_accepted[:_FIRST_ROWS].mean() < _FEWEST_ACCEPTED:
                return False
        self.usage.unread.add(name)
        return True

    def _trials(self, values: dict[str, _Coded]) -> Iterator[dict[str, np.ndarray]]:
        """Yield donors for all rows: of any other value, of each extreme, and of another again."""
        # A missing value sorts last, which makes the one before it the highest.
        for extreme in (None, 0, -1, -2, None):
            trial = {}
            for name in self._not_read(list(values)):
                codes, holders = values[name]
                if extreme is None:
                    others = codes[self.order] + self.rng.integers(1, len(holders), len(codes))
                    trial[name] = holders[others % len(holders)]
                else:
                    trial[name] = np.full(len(codes), holders[extreme])
            yield trial

    def _not_read(self, names: list[str]) -> list[str]:
        return [name for name in names if name not in self.usage.read]

    def _edited(self, indices: np.ndarray, names: list[str], donors: np.ndarray) -> Inputs:
        """Rebuild all the columns, since pandas is slow with a wide table in many pieces."""
        every = np.tile(indices.astype(np.int32), (self.frame.shape[1], 1))
        every[self.frame.columns.get_indexer(names)] = donors
        return self.rows.edited(indices, gathered(self.frame, every))

    @cached_property
    def _unedited_outputs(self) -> np.ndarray:
        """These rows are rebuilt too, so that only the values differ from the edited ones."""
        return self._outputs(self._edited(self.order, [self.frame.columns[0]], self.order[None]))

    def _outputs(self, rows: Inputs) -> np.ndarray:
        with on_edited_rows():
            outputs = self.run(rows)
        if np.isnan(outputs).any():
            raise RejectedRowsError("its output was NaN")
        return outputs


def _change(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return how far each row's outputs moved, as a fraction of its largest."""
    largest = np.maximum(np.abs(before).max(1), np.abs(after).max(1))
    return np.abs(after - before).max(1) / np.where(largest > 0, largest, 1)


def value_codes(column: pd.Series, sort: bool = False) -> np.ndarray:
    """Number a column's distinct values, including the missing value."""
    try:
        return pd.factorize(column, sort=sort, use_na_sentinel=False)[0]
    except (NotImplementedError, TypeError):  # cells that hold lists or arrays
        return np.arange(len(column))


def _distinct(column: pd.Series) -> _Coded:
    codes = value_codes(column, sort=holds_numbers(column))
    return codes.astype(np.int32), np.unique(codes, return_index=True)[1].astype(np.int32)


def check_columns_are_read(stages: Iterable[RuleSet], usage: Usage) -> None:
    """Refuse rules that name a column of which it cannot be told whether the network reads it."""
    named = dict.fromkeys(name for rules in stages for name in rules.used_columns)
    if doubtful := [name for name in named if name in usage.untestable]:
        raise ValueError(
            f"Cannot tell whether the network reads the columns {doubtful!r:.200}. It or its "
            "preprocessor failed on synthetic rows, in which one of them has another row's value: "
            f"{usage.untestable[doubtful[0]]}. Make it accept such rows. Or pass synthetic_rows=0 "
            "to the grounder, for rules that may name a column that is only correlated with the "
            "one that the network reads."
        )
