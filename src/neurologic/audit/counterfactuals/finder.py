"""What small change to this row would make the network predict otherwise?"""

from collections.abc import Collection

import numpy as np
import pandas as pd
from markupsafe import Markup
from sklearn.base import BaseEstimator

from neurologic._display.formats import shown_value
from neurologic._display.notebook import View
from neurologic._display.rendering import render
from neurologic._utils.call_cache import one_call
from neurologic._utils.checks import as_list, check_count, suggestion
from neurologic._utils.progress import progress_bar
from neurologic.audit.context import TABLE, AuditContext
from neurologic.audit.counterfactuals.beam_search import Goal, smallest_changes
from neurologic.audit.counterfactuals.changes import Changes
from neurologic.audit.counterfactuals.variables import KEEP, Column, Dummies, Numbers, Variable
from neurologic.audit.disclosure import read_columns
from neurologic.grounding.tabular.grounder import TableGrounder
from neurologic.grounding.tabular.values import Values, listed, occurring_values, values_named
from neurologic.logic.bands import shown_labels
from neurologic.logic.kinds import HUGE, NESTED, flaws_of
from neurologic.logic.rows import Rows, Scalar, holds_numbers
from neurologic.models.network import index_chunks

_CHUNK_PLANS = 300_000
_DATA_CELLS = 10_000_000
_MAX_VARIABLES = 32
_MAX_TEXTS = 1000
_SCREENING_ROWS = 10


@one_call()
def counterfactuals(
    pipeline: BaseEstimator,
    X: object,
    *,
    to: Scalar | None = None,
    fixed: Collection[str | int] = (),
    max_changes: int = 5,
    data: object = None,
) -> pd.DataFrame:
    """Find, for each row, a few small changes that change the network's prediction.

    The search follows the rules and the network's logits, or a regressor's value, and the network
    confirms each result. It takes the fewest changes that it can find, and then the values nearest
    the row's own. A one-hot group stays valid, and counts as one change. It tries up to 32 columns
    or groups, and runs the network on about a hundred rows for each, for each row of ``X``.

    Parameters
    ----------
    pipeline : Pipeline
        Fitted on a table. The changes are to the columns of ``X``, before any earlier steps.
    X : table
        The rows to change.
    to : class, optional
        The class that is wanted, or a band's number. By default any other than the row's own.
    fixed : list of column names, optional
        Columns that may not change. An array's are x0, x1... or their positions.
    max_changes : int, default=5
    data : table, optional
        Rows whose values may be used. By default the training rows, of which a table grounder keeps
        categories, and quantiles between which a number may lie. With earlier steps, ``describe``
        or no grounder, X stands in. If some training values could not be tried, a row for which no
        change is found is an error.

    Returns
    -------
    DataFrame
        A row per row of ``X``.

        - ``changes``: a dict of new values. It is None if none was found, and empty if the row has
          the wanted class already.
        - ``prediction``: the network's class after the changes, and ``was`` its class before.
        - ``old_values``: a dict of what the changes replace.
        - ``rules_suffice``: whether the smallest change that sways the rules alone also sways the
          network. It is missing if there is no such change, or the rules need none.
    """
    check_count("max_changes", max_changes)
    given = AuditContext.of(pipeline, X, "counterfactuals")
    context = given.advanced_to(TABLE)
    context.require_network()
    wanted = None if to is None else context.predicate_set.classes.translate([to])[0]
    donor_rows = None
    if data is not None or (values := _training_values(context)) is None:
        donor = context if data is None else AuditContext.of(pipeline, data, "counterfactuals")
        donor_rows, values = _values_in(donor.advanced_to(TABLE), context)
    context = _with_all_categories(context, values)
    frozen = _fixed_columns(context, fixed)
    variables = _most_influential(context, _variables(context, values, donor_rows, frozen))
    for variable in variables:
        variable.fill_in(donor_rows)

    parts = []
    n_landmarks = sum(len(variable.landmarks) for variable in variables)
    with progress_bar("Changing rows", len(context.rows), "row") as bar:
        for indices in index_chunks(len(context.rows), _CHUNK_PLANS // (n_landmarks + 1) + 1):
            parts.append(_solve(Changes(context.take(indices), variables), wanted, max_changes))
            if data is None and parts[-1]["changes"].isna().any():
                _require_every_value(context, frozen)
            bar.update(len(indices))
    result = pd.concat(parts).set_axis(given.index)
    for name in ("prediction", "was"):
        result[name] = shown_labels(result[name], context.predicate_set.classes.printed)
    return Counterfactuals(result)


def _training_values(context: AuditContext) -> Values | None:
    """Return what the grounder kept, under the names that X's columns have."""
    last = context.last
    kept = last.column_summary().values if isinstance(last, TableGrounder) else None
    if kept is None or context.earlier:
        return None
    pairs = context.names_by_fitted_name.items()
    return {name: kept[fitted] for fitted, name in pairs if fitted in kept}


def _values_in(donor: AuditContext, context: AuditContext) -> tuple[Rows, Values]:
    """Return a sample of the donor's rows, and the values that it offers for X's columns."""
    names = context.columns.columns
    if absent := [name for name in names if name not in donor.columns.columns]:
        raise ValueError(f"data lacks the columns {absent[:10]}. Give it the same ones as X.")
    donor = donor.sample(max(_DATA_CELLS // len(names), 2))
    frame = donor.columns.frame(names)
    # Columns of text, identifiers or dates have many values, so count only if they are read.
    flaws = flaws_of(frame)
    texts = read_columns(donor, [name for name in flaws if flaws[name] not in (HUGE, NESTED)])
    frame = frame.drop(columns=[name for name in flaws if name not in texts])
    for name in texts:
        commonest = frame[name].value_counts().index[:_MAX_TEXTS]
        frame[name] = frame[name].where(frame[name].isin(commonest))
    return donor.columns, occurring_values(frame, None if context.earlier else context.rules)


def _require_every_value(context: AuditContext, fixed: set[str]) -> None:
    """That no change exists can only be said after trying the values that the training rows had."""
    if not isinstance(context.last, TableGrounder) or _training_values(context) is None:
        summary = context.last.fit_summary()
        if summary is not None and len(context.rows) >= summary.n_rows:
            return
        raise ValueError(
            "For some rows no counterfactual was found among the values in X, and this pipeline "
            "stores no training values. Pass them: counterfactuals(pipe, X, data=X_train)."
        )
    incomplete = context.last.column_summary().incomplete
    pairs = context.names_by_fitted_name.items()
    if names := [name for fitted, name in pairs if fitted in incomplete and name not in fixed]:
        raise ValueError(
            "No change was found for some rows, but the pipeline does not keep every value of the "
            f"columns {names[:10]}, as it keeps none that may identify a person. Pass the rows to "
            "take values from, as in counterfactuals(pipe, X, data=X_train), or put these columns "
            "in fixed."
        )


def _with_all_categories(context: AuditContext, values: Values) -> AuditContext:
    """Widen the dtype of a categorical column, which in a row typed by hand knows one category."""
    widened = {}
    for name, known in values.items():
        column = context.columns.column(name)
        if isinstance(column.dtype, pd.CategoricalDtype):
            fitted = pd.Categorical(listed(known)).dtype
            if not fitted.categories.isin(column.cat.categories).all():
                categories = fitted.categories.union(column.cat.categories, sort=False)
                widened[name] = column.cat.set_categories(categories, ordered=fitted.ordered)
    return context.take(np.arange(len(context.rows)), widened)


def _fixed_columns(context: AuditContext, fixed: object) -> set[str]:
    names = context.columns.columns
    frozen = set()
    for key in as_list(fixed):
        is_position = context.rows.labels is None and key in range(len(names))
        if not is_position and str(key) not in names:
            raise ValueError(
                f"fixed lists {key!r}, which is not a column of X.{suggestion(key, names)}"
            )
        frozen.add(names[key] if is_position else str(key))
    if len(frozen) == len(names):
        raise ValueError("No column is left to change. Take some out of fixed.")
    return frozen


def _variables(
    context: AuditContext, values: Values, donor_rows: Rows | None, fixed: set[str]
) -> list[Variable]:
    """Return what may change, in the order of X's columns."""
    rows = context.columns
    groups = context.one_hot_groups(rows if donor_rows is None else donor_rows)
    variables: list[Variable] = [
        Dummies(group, fixed, donor_rows) for group in groups if values.keys() & set(group.columns)
    ]
    taken = fixed.union(*(group.columns for group in groups))
    for name, known in values.items():
        if name in taken or not len(listed(known)):
            continue
        column = rows.column(name)
        is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
        if holds_numbers(pd.Series(listed(known))) and not is_categorical:
            thresholds = values_named(None if context.earlier else context.rules, name)
            variables.append(Numbers(name, known, column, thresholds))
        else:
            variables.append(Column(name, listed(known), column))
    return sorted(variables, key=lambda variable: rows.positions[variable.columns[0]])


def _most_influential(context: AuditContext, variables: list[Variable]) -> list[Variable]:
    """Of a wide table, keep what the rules name, and then what moves the network most."""
    if len(variables) <= _MAX_VARIABLES:
        return variables
    reach = Changes(context.sample(_SCREENING_ROWS), variables).reach()
    in_rules = set(context.rules.used_columns)
    is_unnamed = np.array([in_rules.isdisjoint(variable.columns) for variable in variables])
    return [variables[i] for i in np.lexsort([-reach, is_unnamed])[:_MAX_VARIABLES]]


def _solve(changes: Changes, wanted: Scalar | None, max_changes: int) -> pd.DataFrame:
    context = changes.context
    was = context.outputs.predictions
    all_rows = np.arange(len(was))
    goal = Goal(was, wanted, of_network=True)
    best = smallest_changes(changes, goal, max_changes)
    after = changes.applied(all_rows, best)
    is_met = goal.is_met(after)

    by_rules = smallest_changes(changes, Goal(was, wanted, of_network=False), max_changes)
    suffice = goal.is_met(changes.applied(all_rows, by_rules))
    rules_advise = (by_rules != KEEP).any(1) & ~goal.is_met(context)

    new, old = changes.written(best)
    columns = {
        "changes": pd.Series(new, dtype=object).where(is_met, None),
        "prediction": np.where(is_met, after.outputs.predictions, was),
        "was": was,
        "old_values": pd.Series(old, dtype=object).where(is_met, None),
        "rules_suffice": pd.Series(suffice, dtype="boolean").where(rules_advise),
    }
    return pd.DataFrame(columns)


class Counterfactuals(View):
    def _html(self, shown: pd.DataFrame) -> Markup:
        changes = map(_shown_changes, shown["changes"], shown["old_values"])
        rows = zip(shown.index, shown["was"], changes, shown["prediction"], strict=True)
        return render("table", rows, ["", "network says", "but with", "it says"])


def _shown_changes(new: dict | None, old: dict) -> str:
    if not new:
        return "no change found" if new is None else "no change needed"
    steps = (f"{name}: {shown_value(old[name])} \u2192 {shown_value(new[name])}" for name in new)
    return "; ".join(steps)
