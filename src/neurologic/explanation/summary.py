"""The short text that an explanation prints."""

import textwrap
from collections import Counter

import pandas as pd
from markupsafe import Markup

from neurologic._display.formats import and_more, listed, percent
from neurologic.predicates.concepts.names import TRUE_ENOUGH
from neurologic.report.model_findings import Finding
from neurologic.report.page import Origin
from neurologic.report.results import AuditResults
from neurologic.rules.assessment import MAJORITY, NETWORK

_WIDTH = 100
_NOTABLE_GAP = 0.15
_FEWEST_ROWS = 10  # of a class, to say what removing its concepts does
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
    sentences = [
        f"The rules agree with the network on {percent(final['agreement'])} of "
        f"{results.n_rows:,} held-out {results.unit}s (95% interval: {interval}).",
        f"A constant would agree on {constant}.",
    ]
    by_class = pd.Series(results.agrees).groupby(results.assessment.expected)
    label = by_class.mean().idxmin()
    if (agrees := by_class.get_group(label)).mean() < final["agreement"] - _NOTABLE_GAP:
        name = results.name_of(label)
        sentences.append(f"For the class {name}, they agree on {agrees.sum()} of {len(agrees)}.")
    if results.assessment.truth is not None:
        accuracy = percent(results.stages.loc[NETWORK, "accuracy"])
        sentences.append(f"The network itself is right on {accuracy}.")
    return textwrap.fill(" ".join([*sentences, origin.sampling]), _WIDTH)


def _rules(results: AuditResults) -> str:
    if results.grounder is None:  # their concepts have only numbers, which say little in text
        text = (
            "Each class gets points from concepts, and the class with the most points wins. The "
            "points are in .rules. The report, from .save(path), shows each concept's examples."
        )
        if results.unit == "row":
            text += " For rules over columns, pass X as a DataFrame, with a preprocessor."
        return textwrap.fill(text, _WIDTH)
    lines = str(results.context.rules).splitlines()
    if len(lines) > _RULE_LINES:
        lines[_RULE_LINES:] = [f"... and {len(lines) - _RULE_LINES:,} more lines in .rules"]
    return "\n".join(lines)


def _concepts(results: AuditResults) -> str:
    """List the concepts that matter most to the commonest classes."""
    if results.concepts is None:
        return ""
    effects = results.concepts.dropna(subset="class_lost")
    is_loose = effects.groupby("concept")["name_precision"].transform("max") < TRUE_ENOUGH
    effects = effects.assign(
        name=effects["name"].mask(is_loose, "like " + effects["name"]),
        strength=effects["lost"] + effects["gained"],
    )
    counts = Counter(results.assessment.expected.tolist())
    classes = sorted(effects.groupby("class"), key=lambda pair: -counts[pair[0]])
    lines = []
    for label, predicates in classes[:_CLASSES]:
        names = predicates.sort_values("strength", ascending=False)["name"].unique().tolist()
        lost = f"{predicates['class_lost'].iloc[0]:.0%}"
        lost = lost if counts[label] >= _FEWEST_ROWS else f"too few {results.unit}s"
        lines.append(f"{results.name_of(label)} ({lost}): {listed(names, _CONCEPTS)}")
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
