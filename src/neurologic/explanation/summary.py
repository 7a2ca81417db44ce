"""The short text that an explanation prints."""

import textwrap

from markupsafe import Markup

from neurologic._display.formats import and_more, percent
from neurologic.report.model_findings import Finding
from neurologic.report.page import Origin
from neurologic.report.results import AuditResults
from neurologic.rules.assessment import MAJORITY

_WIDTH = 100
_RULE_LINES = 50
_FINDINGS = 5
_CLASSES = 10
_CONCEPTS = 3  # of each class


def summary(results: AuditResults, findings: list[Finding], origin: Origin) -> str:
    blocks = [
        _lead(results, origin),
        _rules(results),
        _concepts(results),
        # Rules over columns or words do not rest on the neurons.
        _findings([found for found in findings if found[0] != "neurons" or not results.grounder]),
        origin.code,
    ]
    return "\n\n".join(block for block in blocks if block)


def _lead(results: AuditResults, origin: Origin) -> str:
    final = results.stages.loc[results.final_stage]
    interval = f"{percent(final['agreement_low'])} to {percent(final['agreement_high'])}"
    constant = percent(results.stages.loc[MAJORITY, "agreement"])
    text = (
        f"The rules agree with the network on {percent(final['agreement'])} of "
        f"{results.n_rows:,} held-out {results.unit}s (95% interval: {interval}). A constant "
        f"would agree on {constant}. {origin.sampling}"
    )
    return textwrap.fill(text, _WIDTH)


def _rules(results: AuditResults) -> str:
    if results.grounder is None:  # their concepts have only numbers, which say little in text
        return (
            "Each class gets points from concepts, and the class with the most points wins. The\n"
            "points are in .rules. The report, from .save(path), shows each concept's examples."
        )
    lines = str(results.context.rules).splitlines()
    if len(lines) > _RULE_LINES:
        lines[_RULE_LINES:] = [f"... and {len(lines) - _RULE_LINES:,} more lines in .rules"]
    return "\n".join(lines)


def _concepts(results: AuditResults) -> str:
    """List the concepts that matter most to the commonest classes."""
    if results.concepts is None:
        return ""
    effects = results.concepts.dropna(subset="class_lost")
    effects = effects.assign(strength=effects["lost"] + effects["gained"])
    expected = results.assessment.expected
    classes = sorted(effects.groupby("class"), key=lambda pair: -(expected == pair[0]).sum())
    lines = []
    for label, predicates in classes[:_CLASSES]:
        names = predicates.sort_values("strength", ascending=False)["name"].unique().tolist()
        lost = predicates["class_lost"].iloc[0]
        shown = ", ".join(and_more(names[:_CONCEPTS], len(names)))
        lines.append(f"{results.name_of(label)} ({lost:.0%}): {shown}")
    heading = "Each class's concepts, and the fraction of its predictions that change without them:"
    return _bulleted(heading, and_more(lines, len(classes)))


def _findings(findings: list[Finding]) -> str:
    texts = [
        f"{headline} {detail.striptags() if isinstance(detail, Markup) else detail}"
        for _, headline, detail in findings[:_FINDINGS]
    ]
    return _bulleted("Findings:", and_more(texts, len(findings))) if findings else ""


def _bulleted(heading: str, items: list[str]) -> str:
    wrapper = textwrap.TextWrapper(_WIDTH, "- ", "  ", break_on_hyphens=False)
    return "\n".join([heading, *map(wrapper.fill, items)])
