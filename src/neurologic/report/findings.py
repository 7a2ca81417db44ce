"""What should worry a reader, in plain words. The page on trust gives each threshold."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from neurologic._intervals import mean_of, share_of
from neurologic.audit.evaluation import MAJORITY, SURROGATE
from neurologic.report.checks import Checks

_NOTABLE_EFFECT = 0.01
_OVERSTATED = 2  # times the network's effect
_LOW_AGREEMENT = 0.85
_WEAK_CLASS = 0.7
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


def findings_of(checks: Checks) -> list[Finding]:
    kinds = _rows, _agreement, _baselines, _columns, _words, _groups, _classes, _neurons, _failed
    return [finding for kind in kinds for finding in kind(checks)]


def _rows(checks: Checks) -> Iterator[Finding]:
    seen, own = checks.subject.seen_in_fit, checks.stages.loc[checks.final_stage]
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


def _agreement(checks: Checks) -> Iterator[Finding]:
    if (share := checks.agrees.mean()) < _LOW_AGREEMENT:
        yield Finding(
            "The rules are only a rough sketch.",
            f"They disagree with the {checks.judge} on {1 - share:.0%} of the {checks.unit}s.",
            "failures",
        )


def _baselines(checks: Checks) -> Iterator[Finding]:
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
                f"They reach {own:.1%}, and {checks.subject.last._surrogate_is} reaches "
                f"{plain.mean():.1%}.",
                "agreement",
            )


def _beats(checks: Checks, rival_agrees: np.ndarray) -> bool:
    return mean_of("lead", checks.agrees.astype(float) - rival_agrees)["lead_low"] > 0


def _columns(checks: Checks) -> Iterator[Finding]:
    if checks.columns is None:
        return
    found = checks.columns.sort_values("network", ascending=False)
    is_sure = found["network_low"] >= _NOTABLE_EFFECT / 2
    omitted = found[is_sure & (found["network"] >= _NOTABLE_EFFECT) & (found["rules"] == 0)]
    if len(omitted):
        listed = [f"{name} ({share:.1%})" for name, share in omitted["network"].items()]
        yield Finding(
            f"The rules omit {'a column' if len(listed) == 1 else 'columns'} that the network uses.",
            "Another row's value changes none of the rules' answers, but this share of the "
            f"network's: {_listed(listed)}.",
            "columns",
        )
    leaned_on = found[found["rules_low"] > _OVERSTATED * found["network_high"]]
    if len(leaned_on):
        listed = [
            f"{one.Index} ({one.rules:.1%} against {one.network:.1%})"
            for one in leaned_on.sort_values("rules", ascending=False).itertuples()
        ]
        yield Finding(
            f"The rules overstate {'a column' if len(listed) == 1 else 'some columns'}.",
            "Another row's value changes far more of their answers than of the network's: "
            f"{_listed(listed)}.",
            "columns",
        )


def _words(checks: Checks) -> Iterator[Finding]:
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


def _groups(checks: Checks) -> Iterator[Finding]:
    if len(weak := checks.weak_groups.head(3)):
        listed = [
            f"{one.agreement:.1%} where {one.by} is {one.group} (others: {one.others:.1%})"
            for one in weak.itertuples()
        ]
        yield Finding(
            f"{'A group is' if len(listed) == 1 else 'Some groups are'} served badly.",
            f"The agreement is {'; '.join(listed)}.",
            "groups",
        )


def _classes(checks: Checks) -> Iterator[Finding]:
    expected, weak = checks.assessment.expected, []
    for label in np.unique(expected).tolist():
        found = share_of("own", checks.agrees[expected == label])
        if found["own"] < _WEAK_CLASS and found["own_high"] < checks.agrees.mean():
            weak.append((found["own"], str(checks.name_of(label))))
    if weak:
        listed = [f"{name} ({share:.0%})" for share, name in sorted(weak)]
        yield Finding(
            f"{'A class is' if len(weak) == 1 else 'Some classes are'} served badly.",
            f"The rules recognise only this share of its {checks.unit}s: {_listed(listed)}.",
            "confusion",
        )


def _neurons(checks: Checks) -> Iterator[Finding]:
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
    which = "a class" if is_all else _listed([str(checks.name_of(label)) for label in idle.index])
    detail = (
        f"Swapping the {idle['neurons'].max()} behind the predicates of {which} changes only "
        f"{lost:.1%} of its answers, against {random:.1%} for neurons at random. "
    )
    if whole < 0.5:
        detail += f"Even the whole layer, where it is pooled, changes only {whole:.1%}."
    else:
        detail += "They show the decision, but other neurons can make it without them."
    yield Finding("The predicates' neurons are not the network's mechanism.", detail, "neurons")


def _failed(checks: Checks) -> Iterator[Finding]:
    for what, why in checks.failed.items():
        yield Finding(f"The effects of the {what} could not be checked.", why, "")


def _listed(items: Sequence[str]) -> str:
    more = f" and {len(items) - _LISTED:,} more" if len(items) > _LISTED else ""
    return ", ".join(items[:_LISTED]) + more
