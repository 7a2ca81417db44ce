"""One self-contained HTML page about a fitted pipeline."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from neurologic._display.rendering import environment
from neurologic._utils.call_cache import one_call
from neurologic._utils.checks import check_count, check_option
from neurologic._utils.files import replacing
from neurologic.audit.context import AuditContext
from neurologic.grounding.base import Grounder
from neurologic.logic.legend import legend
from neurologic.report import tables
from neurologic.report.facts import disclosure_of, facts_of
from neurologic.report.findings import findings_of
from neurologic.report.results import AuditResults, Record, Seed


@one_call()
def write_report(
    pipeline: BaseEstimator,
    X: object,
    path: str | os.PathLike[str],
    *,
    y: ArrayLike | None = None,
    by: ArrayLike | None = None,
    words: Collection[str] | Mapping[str, str] | None = None,
    effects: bool = True,
    title: str = "What the network has learned",
    max_rows: int = 50,
    random_state: Seed = 0,
) -> Path:
    """Audit a fitted pipeline, and write an HTML page: its rules, and what should worry a reader.

    The page needs no JavaScript and no other file. Its first screen says what data it quotes. For
    a table, it shows no value of an identifier, of free text, or of a column that the network does
    not read. Rows are identified by their position in ``X``, and never by its index.

    Parameters
    ----------
    pipeline : Pipeline
        Fitted, and ending in a rule learner or a grounder.
    X : rows
        Raw rows that were not used in ``fit``. If there are over 100,000, a sample is used.
    path : path
        The file to write.
    y : array, optional
        True labels, to report accuracy too.
    by : array, column name, or list of names, optional
        Groups to report on, as for ``evaluate``. Their names are shown, whatever the column. The
        categories that the network reads are searched in any case.
    words : list or dict, optional
        Terms to test, as for ``word_effects``. By default, the top words of word rules.
    effects : bool, default=True
        Whether to run the interventions on columns, words and neurons. For texts and images they
        take about as long as a forward pass over 4,000 inputs.
    title : str, optional
    max_rows : int, default=50
        How many disagreements to quote. All but the first few are folded away. With 0 the page
        quotes no row, text or image at all.
    random_state : int or RandomState, default=0

    Returns
    -------
    Path
    """
    check_count("max_rows", max_rows, 0)
    check_option("effects", effects, (True, False))
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must name a file, got a {type(path).__name__}. Pass labels as y=.")
    if words is not None and not effects:
        raise ValueError("words are tested only with effects=True. Drop one of the two arguments.")
    results = AuditResults.of(AuditContext.of(pipeline, X, "write_report"), y, by, random_state)
    with replacing(path) as file:  # first, so that a wrong folder fails before the long work
        contents = _contents(results, max_rows)
        if effects:
            results.measure_effects(words)
        contents |= {"words": tables.words(results), "findings": findings_of(results)}
        page = environment().get_template("report/page.html").render(contents, title=title)
        file.write(page.encode(errors="replace"))
    return Path(path)


def _contents(results: AuditResults, max_rows: int) -> Record:
    context = results.context
    last = context.last
    is_grounded = isinstance(last, Grounder)
    has_hidden = is_grounded and last.unit != "predicate"  # that differ from its rules_
    return {
        "results": results,
        "facts": facts_of(results),
        "disclosure": disclosure_of(results, max_rows),
        "rules": tables.rules(results, max_rows),
        "surrogate_is": last.surrogate_name if is_grounded else "",
        "hidden": results.score_clauses(last.hidden_rules_, context.table) if has_hidden else [],
        "hidden_legend": legend(last.hidden_rules_.clauses) if has_hidden else [],
        "confusion": tables.confusion(results),
        "groups": tables.groups(results),
        "predicates": tables.predicates(results, max_rows),
        "grounder_section": last.report_section(context.table) if is_grounded else None,
        "disagreements": tables.disagreements(results, max_rows),
        "max_rows": max_rows,
    }
