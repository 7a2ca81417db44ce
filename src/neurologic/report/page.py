"""One self-contained HTML page about a fitted pipeline."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from neurologic._display.rendering import environment
from neurologic._utils.call_cache import one_call
from neurologic._utils.checks import Seed, check_count, check_option
from neurologic._utils.files import replacing
from neurologic.audit.context import AuditContext
from neurologic.logic import RuleSet
from neurologic.logic.legend import legend
from neurologic.report import tables
from neurologic.report.facts import facts_of
from neurologic.report.findings import rule_findings
from neurologic.report.model_findings import Finding, model_findings
from neurologic.report.results import AuditResults

TITLE = "What the network has learned"
QUOTED_ROWS = 50


class Report(NamedTuple):
    page: bytes
    findings: list[Finding]


class Origin(NamedTuple):
    """What ``explain`` did to get the pipeline, which its report tells."""

    sampling: str  # empty if every row was used
    choice: str  # of a grounder, or empty if there was none to make
    code: str


@one_call()
def write_report(
    pipeline: BaseEstimator,
    X: object,
    path: str | os.PathLike[str],
    *,
    y: ArrayLike | None = None,
    by: ArrayLike | None = None,
    rules: RuleSet | None = None,
    words: Collection[str] | Mapping[str, str] | None = None,
    effects: bool = True,
    title: str = TITLE,
    max_rows: int = QUOTED_ROWS,
    random_state: Seed = 0,
) -> Path:
    """Audit a fitted pipeline, and write an HTML page of findings about the model and its rules.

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
        True labels, to report accuracy, and where the network is wrong.
    by : array, column name, or list of names, optional
        Groups to report on, as for ``group_outcomes``. Their names are shown, whatever the column.
        The categories that the network reads are searched for low fidelity in any case.
    rules : RuleSet, optional
        Certified or edited rules, to check in place of the last step's. If they abstain, the page
        says how often, and measures everything else on the rows that they answer.
    words : list or dict, optional
        Terms to test, as for ``word_effects``. A listed term that under 30 texts hold is inserted
        too. By default, the top words of word rules.
    effects : bool, default=True
        Whether to run the interventions on columns, words, and neurons or concepts. For texts and
        images they take about as long as a forward pass over 4,000 inputs, or more.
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
    context = AuditContext.of(pipeline, X, "write_report", rules)
    with replacing(path) as file:  # first, so that a wrong folder fails before the long work
        results = AuditResults(context, y, by, random_state)
        if effects:
            results.measure_effects(words)
        file.write(render_report(results, max_rows, title).page)
    return Path(path)


def render_report(
    results: AuditResults, max_rows: int, title: str = TITLE, origin: Origin | None = None
) -> Report:
    grounder = results.grounder
    # A region grounder's rules are the hidden rules, which need not be shown twice.
    hidden = grounder.hidden_rules_ if grounder and grounder.unit != "predicate" else None
    concepts = tables.concepts(results, max_rows)
    about_model = model_findings(results, concepts)
    about_rules = rule_findings(results)
    contents = {
        "facts": facts_of(results, is_held_out=origin is not None),
        "model_findings": about_model,
        "rule_findings": about_rules,
        "outcomes": tables.outcomes(results),
        "concepts": concepts,
        "rules": tables.rules(results, max_rows),
        "hidden": results.score_clauses(hidden, results.context.table) if hidden else [],
        "hidden_legend": legend(hidden.clauses) if hidden else [],
        "confusion": tables.confusion(results),
        "groups": tables.groups(results),
        "words": tables.words(results),
        "predicates": tables.predicates(results, max_rows),
        "grounder_section": grounder and grounder.report_section(results.context.table),
        "disagreements": tables.disagreements(results, max_rows),
    }
    template = environment().get_template("report/page.html")
    page = template.render(contents, results=results, title=title, max_rows=max_rows, origin=origin)
    return Report(page.encode(errors="replace"), about_model + about_rules)
