"""What small change to this row would make the network answer otherwise?"""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from neurologic._checks import as_list, check_count, suggestion
from neurologic._progress import progress_bar
from neurologic.audit.change_search import Goal, NetworkGoal, RulesGoal, smallest_changes
from neurologic.audit.changes import KEEP, Changes
from neurologic.audit.subject import TABLE, Subject
from neurologic.audit.views import shown_value
from neurologic.grounding.columns.kinds import usable_columns
from neurologic.grounding.columns.values import Values, occurring_values
from neurologic.logic.display import Html, View, table_html
from neurologic.logic.rows import Rows
from neurologic.networks.network import runs

_CHUNK_ROWS = 100
_VALUE_ROWS = 50_000
_VALUE_CELLS = 10_000_000
_MAX_COLUMNS = 32
_SCREENING_ROWS = 10


def counterfactuals(
    pipeline: Any,
    X: Any,
    *,
    to: Any = None,
    fixed: Any = (),
    max_changes: int = 5,
    data: Any = None,
) -> pd.DataFrame:
    """Find, for each row, a few small changes that give it another answer from the network.

    The search follows the rules and the network's probability, and the network confirms each
    result. It takes the fewest columns that it can find, and then the values nearest the row's
    own. It tries up to 32 columns, and runs the network on some hundreds of rows for each change.

    Parameters
    ----------
    pipeline : Pipeline
        Fitted on a table. The changes are to the columns of ``X``, before any earlier steps.
    X : table
        The rows to change.
    to : class, optional
        The answer that is wanted. By default any other than the row's own.
    fixed : list of column names, optional
        Columns that may not change. An array's are x0, x1... or their positions.
    max_changes : int, default=5
    data : table, optional
        Rows whose values may be used. By default the training rows, of which a table grounder keeps
        about a hundred values a column. With earlier steps, ``describe`` or no grounder, it is X.

    Returns
    -------
    DataFrame
        A row per row of ``X``.

        - ``changes``: a dict of new values. It is None if none was found, and empty if the row has
          the wanted answer already.
        - ``prediction``: the network's answer after the changes, and ``was`` its answer before.
        - ``old_values``: a dict of what the changes replace.
        - ``rules_suffice``: whether the smallest change that sways the rules alone also sways the
          network. It is missing if there is no such change, or the rules need none.
    """
    check_count("max_changes", max_changes)
    subject = Subject.of(pipeline, X, "counterfactuals").from_where_rows_are(TABLE)
    subject.require_network()
    wanted = None if to is None else subject.probe.classes.translate([to])[0]
    kept = _training_values(subject) if data is None else None
    values = kept or _values_in(subject, pipeline, data)
    values = _free(subject, values, fixed)

    parts = []
    with progress_bar("Changing rows", len(subject.rows), "row") as bar:
        for at in runs(len(subject.rows), _CHUNK_ROWS):
            parts.append(_solved(Changes(subject.take(at), values), wanted, max_changes))
            bar.update(len(at))
    found = pd.concat(parts).set_axis(subject.index)
    if kept is None and data is None and (failed := found["changes"].isna().sum()):
        warnings.warn(
            f"No change was found for {failed} of {len(found)} rows, with only X's own values to "
            "choose from. Pass more rows, such as the training rows, as data=.",
            stacklevel=2,
        )
    return Counterfactuals(found)


def _training_values(subject: Subject) -> Values | None:
    """Return what the grounder kept, under the names that X's columns have."""
    kept = getattr(subject.last, "_values", None)
    if kept is None or subject.earlier:
        return None
    in_fit = Rows(subject.columns.inputs, subject.rules.columns).columns
    pairs = zip(subject.columns.columns, in_fit, strict=True)
    return {name: kept[fitted] for name, fitted in pairs if fitted in kept}


def _values_in(subject: Subject, pipeline: Any, data: Any) -> Values:
    source, names = subject, subject.columns.columns
    if data is not None:
        source = Subject.of(pipeline, data, subject.asker).from_where_rows_are(TABLE)
        if absent := [name for name in names if name not in source.columns.columns]:
            raise ValueError(f"data lacks the columns {absent[:10]}. Give it the same ones as X.")
    count = min(_VALUE_ROWS, max(_VALUE_CELLS // len(names), 2))
    frame = source.sample(count, np.random.default_rng(0)).columns.frame(names)
    with warnings.catch_warnings(action="ignore"):  # a column of identifiers is just left alone
        frame = usable_columns(frame)
    return occurring_values(frame, None if subject.earlier else subject.rules)


def _free(subject: Subject, values: Values, fixed: Any) -> Values:
    """Keep the columns that may change, or of a wide table those most likely to help."""
    names, held = subject.columns.columns, set()
    for one in as_list(fixed):
        is_position = subject.rows.labels is None and one in range(len(names))
        if not is_position and str(one) not in names:
            raise ValueError(f"fixed names {one!r}, which X lacks.{suggestion(one, names)}")
        held.add(names[one] if is_position else str(one))
    free = {name: own for name, own in values.items() if name not in held and len(own)}
    if not free:
        raise ValueError("No column is left to change. Take some out of fixed.")
    if len(free) <= _MAX_COLUMNS:
        return free
    some = subject.sample(_SCREENING_ROWS, np.random.default_rng(0))
    reach = dict(zip(free, Changes(some, free).reach(), strict=True))
    in_rules = subject.rules.used_columns
    likeliest = sorted(free, key=lambda name: (name not in in_rules, -reach[name]))
    return {name: free[name] for name in likeliest[:_MAX_COLUMNS]}


def _solved(changes: Changes, wanted: Any, max_changes: int) -> pd.DataFrame:
    subject = changes.subject
    was, everyone = subject.answers.predictions, np.arange(len(subject.rows))
    goal: Goal = NetworkGoal(was, wanted)
    best = smallest_changes(changes, goal, max_changes)
    after = changes.applied(everyone, best)
    is_met = goal.judge(after, everyone).is_met

    by_rules = smallest_changes(changes, RulesGoal(was, wanted), max_changes)
    suffice = goal.judge(changes.applied(everyone, by_rules), everyone).is_met
    is_asked = (by_rules != KEEP).any(1) & ~goal.judge(subject, everyone).is_met

    new, old = changes.written(best)
    columns = {
        "changes": pd.Series(new, dtype=object).where(is_met, None),
        "prediction": np.where(is_met, after.answers.predictions, was),
        "was": was,
        "old_values": pd.Series(old, dtype=object).where(is_met, None),
        "rules_suffice": pd.Series(suffice, dtype="boolean").where(is_asked),
    }
    return pd.DataFrame(columns)


class Counterfactuals(View):
    def _html(self, shown: pd.DataFrame) -> Html:
        changes = map(_shown_changes, shown["changes"], shown["old_values"])
        rows = zip(shown.index, shown["was"], changes, shown["prediction"], strict=True)
        return table_html(["", "network says", "but with", "it says"], rows)


def _shown_changes(new: dict | None, old: dict) -> str:
    if not new:
        return "no change found" if new is None else "no change needed"
    steps = (f"{name}: {shown_value(old[name])} \u2192 {shown_value(new[name])}" for name in new)
    return "; ".join(steps)
