"""What a report's first screen says about the rules. docs/report.md gives each threshold."""

from collections.abc import Sized

import numpy as np

from neurologic._display.formats import listed
from neurologic._utils.intervals import mean_of
from neurologic.audit.slices import is_unusual
from neurologic.grounding.base import SURROGATE
from neurologic.report.model_findings import Finding, Findings
from neurologic.report.results import AuditResults

_NOTABLE_EFFECT = 0.0025
_OVERSTATED = 2  # times the network's effect
_LOW_AGREEMENT = 0.85
_POOR_AGREEMENT = 0.7
_LOW_RECALL = 0.7
_WEAK_CLAUSE = 0.8
_WIDE_INTERVAL = 0.1
_GAP_CLOSED = 1 / 3  # of the rows that a constant gets wrong
_NEARLY_PERFECT = 0.99
_SEEN_FRACTION = 0.05
_FEWEST_TEXTS = 5
_SMALL_SHIFT = 0.02
_SMALL_LOSS = 0.2


def rule_findings(results: AuditResults) -> list[Finding]:
    checks = _rows, _agreement, _columns, _words, _groups, _classes, _clauses, _neurons, _concepts
    return [finding for check in checks for finding in check(results)]


def _rows(results: AuditResults) -> Findings:
    seen = results.context.seen_in_fit
    if seen is not None and seen.mean() >= _SEEN_FRACTION:
        detail = f"{seen.mean():.0%} of the {results.unit}s are identical to ones used in the fit."
        yield "agreement", "These figures may be too optimistic.", detail
    low, high = results.stages.loc[results.final_stage, ["agreement_low", "agreement_high"]]
    if high - low > _WIDE_INTERVAL:
        detail = f"With {results.n_rows:,}, agreement could be from {low:.0%} to {high:.0%}."
        yield "agreement", f"There are too few {results.unit}s to be sure.", detail


def _agreement(results: AuditResults) -> Findings:
    """Compare the rules' agreement with a fixed bar, a constant, and the plain surrogate."""
    if (agreement := results.agrees.mean()) < _LOW_AGREEMENT:
        headline = f"The rules are only a rough approximation of the {results.reference}."
        detail = f"They disagree on {1 - agreement:.0%} of the {results.unit}s."
        if results.unit == "image" and results.feature == "concept" and agreement < _POOR_AGREEMENT:
            detail += " If the network has a hidden dense layer, try layer=-1. That gives no crops."
        yield "failures", headline, detail
    assessment = results.assessment
    if advice := assessment.scorecard_advice(results.context.rules):
        yield "agreement", "A linear model beats the rules.", advice
    majority = assessment.constant.clauses[0].label
    constant_agrees = assessment.expected == majority
    baseline = constant_agrees.mean()
    if not _beats(results, constant_agrees) or agreement - baseline < _GAP_CLOSED * (1 - baseline):
        verdict = "barely beat" if agreement > baseline else "do not beat"
        rival = f"Always predicting the majority class, \u201c{results.name_of(majority)}\u201d,"
        detail = f"They reach {agreement:.1%}. {rival} reaches {baseline:.1%}."
        yield "agreement", f"The rules {verdict} a constant.", detail
    elif results.grounder and SURROGATE in assessment.predicted and agreement < _NEARLY_PERFECT:
        rival_agrees = assessment.predicted[SURROGATE] == assessment.expected
        if not _beats(results, rival_agrees):
            rival = results.grounder.surrogate_name
            detail = f"They reach {agreement:.1%}, and {rival} reaches {rival_agrees.mean():.1%}."
            yield "agreement", "The rules are not clearly better than a plain surrogate.", detail


def _beats(results: AuditResults, rival_agrees: np.ndarray) -> bool:
    return mean_of("lead", results.agrees.astype(float) - rival_agrees)["lead_low"] > 0


def _columns(results: AuditResults) -> Findings:
    if results.columns is None:
        return
    effects = results.columns.sort_values("network", ascending=False)
    # On few rows, a column that the rules name may by chance change none of their predictions.
    is_unused = (effects["rules"] == 0) & ~effects.index.isin(results.context.rules.used_columns)
    omitted = effects[is_unused & (effects["network_low"] >= _NOTABLE_EFFECT)]
    if items := [f"{name} ({effect:.1%})" for name, effect in omitted["network"].items()]:
        headline = f"The rules omit {_counted('column', items)} that the network uses."
        change = "none of the rules' predictions, but this fraction of the network's"
        yield "columns", headline, f"Permuting such a column changes {change}: {listed(items)}."
    overstated = effects[effects["rules_low"] > _OVERSTATED * effects["network_high"]]
    rows = overstated.sort_values("rules", ascending=False).itertuples()
    if items := [f"{row.Index} ({row.rules:.1%} against {row.network:.1%})" for row in rows]:
        headline = f"The rules overstate {_counted('column', items)}."
        change = "far more of the rules' predictions than of the network's"
        yield "columns", headline, f"Permuting such a column changes {change}: {listed(items)}."


def _words(results: AuditResults) -> Findings:
    if results.words is None or not results.word_classes:
        return
    if results.context.outputs.values.ndim == 1:  # bare labels have no probability to lower
        return
    words = results.words[results.words["class"] == results.words["word"].map(results.word_classes)]
    weak = words[(words["texts"] >= _FEWEST_TEXTS) & (words["shift_low"] > -_SMALL_SHIFT)]
    if items := weak["word"].tolist():
        change = f"lowers its class's probability by under {100 * _SMALL_SHIFT:.0f} points"
        detail = f"Masking such a word {change}: {listed(items)}."
        yield "words", "The rules use words that hardly affect the network.", detail


def _groups(results: AuditResults) -> Findings:
    items = [
        f"{row.agreement:.1%} where {row.by} is {row.group} ({row.rows:,} {results.unit}s)"
        for row in results.weak_groups.head(3).itertuples()
    ]
    if items:
        reference = "model" if results.reference == "network" else "labels"
        headline = f"The rules match the {reference} less often for {_counted('group', items)}."
        yield "groups", headline, f"Agreement falls to {'; '.join(items)}."


def _classes(results: AuditResults) -> Findings:
    expected = results.assessment.expected
    wrong = ~results.agrees
    labels = np.unique(expected).tolist()
    weak = []
    for label in labels:
        missed = wrong[expected == label]
        recall = 1 - missed.mean()
        if recall < _LOW_RECALL and is_unusual(missed.sum(), len(missed), wrong, len(labels)):
            weak.append((recall, str(results.name_of(label))))
    if items := [f"{name} ({recall:.0%})" for recall, name in sorted(weak)]:
        reference = "model's predictions" if results.reference == "network" else "labels"
        headline = f"The rules often miss {'one class' if len(items) == 1 else 'some classes'}."
        yield "confusion", headline, f"Recall against the {reference} is low for {listed(items)}."


def _clauses(results: AuditResults) -> Findings:
    weak = [clause for clause in results.clauses if clause["agreement_high"] < _WEAK_CLAUSE]
    if weak and len(results.clauses) > 1:
        items = [f"clause {clause['number']} ({clause['agreement']:.0%})" for clause in weak]
        headline = f"The rules have {_counted('weak clause', items)}."
        yield "clauses", headline, f"Agreement is low for {listed(items)}."


def _neurons(results: AuditResults) -> Findings:
    if (effects := results.neurons) is None or effects.empty or results.patches_whole_layer:
        return
    is_weak_overall = np.average(effects["lost"], weights=effects["rows"]) < 0.5
    weak = effects if is_weak_overall else effects[effects["lost_high"] < 0.5]
    if weak.empty:
        return
    lost, lost_random, lost_all = (
        np.average(weak[name], weights=weak["rows"]) for name in ("lost", "lost_random", "lost_all")
    )
    names = [str(results.name_of(label)) for label in weak.index]
    detail = (
        f"The hidden rules read {weak['neurons'].max()} neurons for "
        f"{'each class' if is_weak_overall else listed(names)}. Giving those the activations of "
        f"another class changes {lost:.1%} of the network's predictions, against "
        f"{lost_random:.1%} for as many random neurons."
    )
    if lost_all < 0.5:
        detail += f" Even the whole layer, at the positions that were read, changes {lost_all:.1%}."
    yield "neurons", "The predicates' neurons are not the network's mechanism.", detail


def _concepts(results: AuditResults) -> Findings:
    if results.concepts is None:
        return
    classes = results.concepts.drop_duplicates("class")
    weak = classes[classes["class_lost_high"] < _SMALL_LOSS]
    pairs = zip(weak["class"], weak["class_lost"], strict=True)
    if items := [f"{results.name_of(label)} ({lost:.0%})" for label, lost in pairs]:
        detail = f"Removing all of a class's concepts changes few predictions for {listed(items)}."
        yield "concepts", "The network relies on more than these concepts.", detail


def _counted(noun: str, items: Sized) -> str:
    return f"one {noun}" if len(items) == 1 else f"some {noun}s"
