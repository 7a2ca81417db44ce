"""One self-contained HTML page about a fitted pipeline."""

import math
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from neurologic._utils.call_cache import one_call
from neurologic._utils.checks import check_count, check_option
from neurologic.audit.context import AuditContext
from neurologic.grounding.base import Grounder
from neurologic.logic.display import STYLE, Html
from neurologic.logic.io.rule_files import replacing
from neurologic.logic.legend import legend
from neurologic.report import tables
from neurologic.report.facts import facts_of, quotes_of
from neurologic.report.findings import findings_of
from neurologic.report.results import AuditResults


@one_call()
def write_report(
    pipeline: Any,
    X: Any,
    path: str | os.PathLike[str],
    *,
    y: Any = None,
    by: Any = None,
    words: Collection[str] | Mapping[str, str] | None = None,
    effects: bool = True,
    title: str = "What the network has learned",
    max_rows: int = 50,
    random_state: Any = 0,
) -> Path:
    """Audit a fitted pipeline, and write an HTML page: its rules, and what should worry a reader.

    The page needs no JavaScript and no other file. Its first screen says what it quotes. Of a
    table, it shows no value of an identifier, of free text, or of a column that the network does
    not read. Rows are known by their position in ``X``, and never by its index.

    Parameters
    ----------
    pipeline : Pipeline
        Fitted, and ending in a rule learner or a grounder.
    X : rows
        Raw rows that played no part in ``fit``. Of more than 100,000, a sample is used.
    path : path
        The file to write.
    y : array, optional
        True labels, to report accuracy too.
    by : array, column name, or list of names, optional
        Groups to report on, as for ``evaluate``. Their names are shown, whatever the column. The
        categories that the network reads are searched in any case.
    words : list or dict, optional
        Terms to test, as for ``word_effects``. By default, the leading words of word rules.
    effects : bool, default=True
        Whether to change columns, words and neurons, and run the network. For texts and images
        that takes about as long as a pass over 4,000 of them.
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
        raise TypeError(
            f"path must name a file, not be a {type(path).__name__}. Pass labels as y=."
        )
    if words is not None and not effects:
        raise ValueError("words are tested only with effects=True. Drop one of the two.")
    checks = AuditResults.of(AuditContext.of(pipeline, X, "write_report"), y, by, random_state)
    with replacing(path) as file:  # first, so that a wrong folder shows before the long work
        contents = _contents(checks, max_rows)
        if effects:
            checks.query_the_network(words)
        contents |= {"words": tables.words(checks), "findings": findings_of(checks)}
        page = _templates().get_template("page.html").render(contents, title=title)
        file.write(page.encode(errors="replace"))
    return Path(path)


def _contents(checks: AuditResults, max_rows: int) -> dict[str, Any]:
    context, last = checks.context, checks.context.last
    is_grounded = isinstance(last, Grounder)
    has_hidden = is_grounded and last._unit != "predicate"  # rules other than its own
    return {
        "checks": checks,
        "facts": facts_of(checks),
        "quotes": quotes_of(checks, max_rows),
        "rules": tables.rules(checks, max_rows),
        "surrogate_is": last._surrogate_is if is_grounded else "",
        "hidden": checks.measured(last.hidden_rules_, context.table) if has_hidden else [],
        "hidden_legend": legend(last.hidden_rules_.clauses) if has_hidden else [],
        "confusion": tables.confusion(checks),
        "groups": tables.groups(checks),
        "predicates": tables.predicates(checks, max_rows),
        "own_section": last._report_section(context.table) if is_grounded else None,
        "disagreements": tables.disagreements(checks, max_rows),
        "max_rows": max_rows,
        "shared_style": Html(STYLE),
    }


def _percent(share: float) -> str:
    if pd.isna(share):
        return ""
    text = f"{share:.1%}"
    return ">99.9%" if text == "100.0%" and not math.isclose(share, 1) else text


def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("neurologic.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["percent"] = _percent
    templates.filters["number"] = lambda count: "" if pd.isna(count) else f"{count:,.0f}"
    templates.tests["known"] = pd.notna
    return templates
