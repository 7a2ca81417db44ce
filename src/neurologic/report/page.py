"""One self-contained HTML page about a fitted pipeline."""

import os
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from neurologic._checks import check_count
from neurologic.grounding.base import Grounder
from neurologic.logic import RuleSet
from neurologic.logic.display import STYLE, frame_html, rules_html
from neurologic.logic.inputs import Texts
from neurologic.logic.storage import replacing
from neurologic.predicates.table import source_of
from neurologic.rules.base import RuleClassifier
from neurologic.rules.scoring import last_step

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{title}</title>
<style>
body{{font:16px/1.5 system-ui,sans-serif;max-width:68rem;margin:2rem auto;padding:0 1rem}}
section{{overflow-x:auto}} h2{{margin:2rem 0 .3rem}} p{{margin:.3rem 0 .8rem}}
{style}
</style>
<body class="neurologic">
<h1>{title}</h1>
{sections}
</body>
</html>
"""

Section = tuple[str, str, str]  # heading, note, and markup that is already safe


def write_report(
    pipeline: Any,
    X: Any,
    path: str | os.PathLike[str],
    *,
    y: Any = None,
    title: str = "What the network has learned",
    max_rows: int = 50,
) -> Path:
    """Write an HTML page on a fitted pipeline: its rules, their fidelity, and where they fail.

    The page needs no JavaScript and no other file. It quotes rows of ``X``, so share it only where
    those may go.

    Parameters
    ----------
    pipeline : Pipeline
        Fitted, and ending in a rule learner or a grounder.
    X : rows
        Held-out input.
    path : path
        The file to write.
    y : array, optional
        True labels, to report accuracy too.
    title : str, optional
    max_rows : int, default=50
        How many disagreements to quote.

    Returns
    -------
    Path
    """
    check_count("max_rows", max_rows, 0)
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"path must name a file, not be a {type(path).__name__}. Pass labels as y=."
        )
    final, table = last_step(pipeline, X)
    if not isinstance(final, RuleClassifier):
        raise TypeError(
            f"The pipeline must end in a DNFRuleLearner or a grounder, not {type(final).__name__}."
        )
    sections = "\n".join(
        f'<section><h2>{escape(heading)}</h2><p class="quiet">{escape(note)}</p>{body}</section>'
        for heading, note, body in _sections(final, table, y, max_rows)
    )
    with replacing(path) as file:
        page = _PAGE.format(title=escape(title), style=STYLE, sections=sections)
        file.write(page.encode(errors="replace"))
    return Path(path)


def _sections(final: RuleClassifier, table: Any, y: Any, max_rows: int) -> Iterator[Section]:
    stages = final.evaluate(table, y)
    judge = "network" if "fidelity" in stages else "label"
    expected = final._expected(table, None if judge == "network" else y)
    shares = [name for name in stages if name.endswith(("fidelity", "accuracy"))]
    yield (
        "How far to trust the rules",
        f"Agreement with the {judge} on {len(expected):,} held-out rows. The balanced figure gives "
        "each class equal weight. The baseline always answers the commonest class.",
        frame_html(stages.reset_index().round({"length": 1}), percent=shares),
    )
    rows = final._rule_input(table)
    note = "Read from the top. Coverage and precision are measured on the held-out rows."
    yield "The rules", note, _rules(final.rules_.measured(rows, expected))
    if isinstance(final, Grounder):
        note = f"Over the neurons. {note}"
        yield "The hidden rules", note, _rules(final.hidden_rules_.measured(table, expected))
        yield "Groundings", *final._report_section(table)
    yield _disagreements(final, table, expected, judge, max_rows)


def _rules(rules: RuleSet) -> str:
    return rules_html(rules.clauses, rules.class_names)


def _disagreements(
    final: RuleClassifier, table: Any, expected: np.ndarray, judge: str, max_rows: int
) -> Section:
    explained = final.rules_.explain(final._rule_input(table))
    wrong = np.flatnonzero(explained["prediction"].to_numpy() != expected)
    quoted = explained.iloc[wrong[:max_rows]]
    inputs = [", ".join(map(_shown, values.items())) for values in quoted["values"]]
    if (source := source_of(table)) is not None and isinstance(source.rows, Texts):
        inputs = [source.rows.data[row] for row in wrong[:max_rows]]
    frame = pd.DataFrame(
        {
            "row": quoted.index,
            judge: _named(expected[wrong[:max_rows]], final),
            "rules": _named(quoted["prediction"], final),
            "clause": quoted["clause"].to_numpy(),
            "input": inputs,
        }
    )
    note = f"{len(wrong):,} of {len(expected):,} rows; {len(frame):,} are shown."
    body = frame_html(frame) if len(frame) else ""
    return f"Where the rules and the {judge} disagree", note, body


def _shown(item: tuple[str, Any]) -> str:
    name, value = item
    if pd.isna(value):
        return f"{name} is missing"
    return f"{name} = {value:.6g}" if isinstance(value, float) else f"{name} = {value}"


def _named(labels: Any, final: RuleClassifier) -> list[Any]:
    return [final.rules_.class_names.get(label, label) for label in labels.tolist()]
