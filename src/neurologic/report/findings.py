"""What should worry a reader, in plain words. The page on trust gives each threshold."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from neurologic._utils.intervals import mean_of
from neurologic.audit.evaluation import MAJORITY, SURROGATE
from neurologic.audit.failures import is_unusual
from neurologic.report.results import AuditResults

_NOTABLE_EFFECT = 0.0025
_OVERSTATED = 2  # times the network's effect
_LOW_AGREEMENT = 0.85
_WEAK_CLASS = 0.7
_WEAK_CLAUSE = 0.8
_WIDE_INTERVAL = 0.1
_GAP_CLOSED = 1 / 3  # of the rows that a constant gets wrong
_NEARLY_PERFECT = 0.99
_SEEN_SHARE = 0.05
_FEWEST_TEXTS = 5
_SMALL_SHIFT = 0.02
_LISTED = 8


class Finding(NamedTuple):
    headline: str
    detail: str
    section: str


def findings_of(checks: AuditResults) -> list[Finding]:
    kinds = (
        _rows,
        _agreement,
        _baselines,
        _columns,
        _words,
        _groups,
        _classes,
        _clauses,
        _neurons,
        _failed,
    )
    return [finding for kind in kinds for finding in kind(checks)]


def _rows(checks: AuditResults) -> Iterator[Finding]:
    seen, own = checks.context.seen_in_fit, checks.stages.loc[checks.final_stage]
    if seen is not None and seen.mean() >= _SEEN_SHARE:
        yield Finding(
            "These figures may flatter the rules.",
            f"{seen.mean():.0%} of the {checks.unit}s equal one that the rules were fitted on.",
            "agreement",
        )
    if own["agreement_high"] - own["agreement_low"] > _WIDE_INTERVAL:
        yield Finding(
            f"There are too few {checks.unit}s to be sure.",
            f"From {checks.n_rows:,}, the agreement could be anywhere from "
            f"{own['agreement_low']:.0%} to {own['agreement_high']:.0%}.",
            "agreement",
        )


def _agreement(checks: AuditResults) -> Iterator[Finding]:
    if (share := checks.agrees.mean()) < _LOW_AGREEMENT:
        yield Finding(
            "The rules are only a rough sketch.",
            f"They disagree with the {checks.judge} on {1 - share:.0%} of the {checks.unit}s.",
            "failures",
        )


def _baselines(checks: AuditResults) -> Iterator[Finding]:
    found, own = checks.assessment, checks.agrees.mean()
    constant = found.expected == found.constant.clauses[0].label
    if not _beats(checks, constant) or own - constant.mean() < _GAP_CLOSED * (1 - constant.mean()):
        yield Finding(
            f"The rules {'barely beat' if own > constant.mean() else 'do not beat'} a constant.",
            f"They reach {own:.1%}. Always answering "
            f"\u201c{checks.name_of(found.constant.clauses[0].label)}\u201d, the {MAJORITY}, "
            f"reaches {constant.mean():.1%}.",
            "agreement",
        )
    elif SURROGATE in found.predicted and own < _NEARLY_PERFECT:
        plain = found.predicted[SURROGATE] == found.expected
        if not _beats(checks, plain):
            yield Finding(
                "The rules are not clearly better than a plain surrogate.",
                f"They reach {own:.1%}, and {checks.context.last._surrogate_is} reaches "
                f"{plain.mean():.1%}.",
                "agreement",
            )


def _beats(checks: AuditResults, rival_agrees: np.ndarray) -> bool:
    return mean_of("lead", checks.agrees.astype(float) - rival_agrees)["lead_low"] > 0


def _columns(checks: AuditResults) -> Iterator[Finding]:
    if checks.columns is None:
        return
    found = checks.columns.sort_values("network", ascending=False)
    omitted = found[(found["network_low"] >= _NOTABLE_EFFECT) & (found["rules"] == 0)]
    if len(omitted):
        listed = [f"{name} ({share:.1%})" for name, share in omitted["network"].items()]
        yield Finding(
            f"The rules omit {_some('column', listed)} that the network uses.",
            "A change to one never sways the rules, but it sways the network this often: "
            f"{_listed(listed)}.",
            "columns",
        )
    leaned_on = found[found["rules_low"] > _OVERSTATED * found["network_high"]]
    if len(leaned_on):
        listed = [
            f"{one.Index} ({one.rules:.1%} against {one.network:.1%})"
            for one in leaned_on.sort_values("rules", ascending=False).itertuples()
        ]
        yield Finding(
            f"The rules overstate {_some('column', listed)}.",
            f"A change to one sways them far more often than the network: {_listed(listed)}.",
            "columns",
        )


def _words(checks: AuditResults) -> Iterator[Finding]:
    if checks.words is None or not checks.credited:
        return
    own = checks.words[checks.words["class"] == checks.words["word"].map(checks.credited)]
    idle = own[(own["texts"] >= _FEWEST_TEXTS) & (own["shift_low"] > -_SMALL_SHIFT)]
    if len(idle):
        yield Finding(
            "The rules credit words that hardly move the network.",
            f"Masking one lowers its class's probability by under {100 * _SMALL_SHIFT:.0f} points: "
            f"{_listed(idle['word'].tolist())}.",
            "words",
        )


def _groups(checks: AuditResults) -> Iterator[Finding]:
    if len(weak := checks.weak_groups.head(3)):
        listed = [
            f"{one.agreement:.1%} where {one.by} is {one.group} ({one.rows:,} {checks.unit}s)"
            for one in weak.itertuples()
        ]
        yield Finding(
            f"The rules serve {_some('group', listed)} worse than the rest.",
            f"The agreement falls to {'; '.join(listed)}.",
            "groups",
        )


def _classes(checks: AuditResults) -> Iterator[Finding]:
    expected, wrong, weak = checks.assessment.expected, ~checks.agrees, []
    labels = np.unique(expected).tolist()
    for label in labels:
        missed = wrong[expected == label]
        caught = 1 - missed.mean()
        if caught < _WEAK_CLASS and is_unusual(missed.sum(), len(missed), wrong, len(labels)):
            weak.append((caught, str(checks.name_of(label))))
    if weak:
        listed = [f"{name} ({share:.0%})" for share, name in sorted(weak)]
        yield Finding(
            f"The rules often miss {_some('answer', listed)}.",
            f"Where one is due, they give it only this often: {_listed(listed)}.",
            "confusion",
        )


def _clauses(checks: AuditResults) -> Iterator[Finding]:
    weak = [one for one in checks.clauses if one["agreement_high"] < _WEAK_CLAUSE]
    if weak and len(checks.clauses) > 1:
        listed = [f"clause {one['number']} ({one['agreement']:.0%})" for one in weak]
        yield Finding(
            f"The rules have {_some('weak clause', listed)}.",
            f"The agreement is low for {_listed(listed)}.",
            "clauses",
        )


def _neurons(checks: AuditResults) -> Iterator[Finding]:
    if checks.neurons is None or not len(checks.neurons):
        return
    everything = checks.neurons
    is_all = np.average(everything["lost"], weights=everything["rows"]) < 0.5
    idle = everything if is_all else everything[everything["lost_high"] < 0.5]
    if not len(idle):
        return
    lost, random, whole = (
        np.average(idle[name], weights=idle["rows"]) for name in ("lost", "lost_random", "lost_all")
    )
    which = "each class" if is_all else _listed([str(checks.name_of(c)) for c in idle.index])
    detail = (
        f"The rules started from the {idle['neurons'].max()} that best mark {which}. With their "
        f"values from another class, the network changes {lost:.1%} of its answers. Neurons at "
        f"random change {random:.1%}."
    )
    if whole < 0.5:
        detail += f" Even the whole layer, at the positions that were read, changes {whole:.1%}."
    yield Finding("The neurons that were read are not the network's mechanism.", detail, "neurons")


def _failed(checks: AuditResults) -> Iterator[Finding]:
    for what, why in checks.failed.items():
        yield Finding(f"The effects of the {what} could not be checked.", why, "")


def _some(noun: str, items: Sequence[str]) -> str:
    return f"one {noun}" if len(items) == 1 else f"some {noun}s"


def _listed(items: Sequence[str]) -> str:
    more = f" and {len(items) - _LISTED:,} more" if len(items) > _LISTED else ""
    return ", ".join(items[:_LISTED]) + more
