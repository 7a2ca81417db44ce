"""What a report's first screen says about the model. docs/report.md gives each threshold."""

from collections.abc import Iterator

import pandas as pd
from sklearn.metrics import cohen_kappa_score

from neurologic._display.formats import listed
from neurologic._display.rendering import render
from neurologic.audit.groups import FEWEST_ROWS, group_names, small_groups
from neurologic.audit.profiles import entries_of
from neurologic.report.results import AuditResults, Record

Finding = tuple[str, str, str]  # the id of a section to link to, a headline, a detail
Findings = Iterator[Finding]

_SHOWN = 3
_CHANCE_KAPPA = 0.1
_NOTABLE_FLIPS = 0.01
_FEWEST_TEXTS = 5
_SHORTCUT_GAIN = 0.2  # beyond the control's
_SHORTCUT_EXTENT = 0.5  # at a late layer, a concept fires well beyond the pixels that cause it


def model_findings(results: AuditResults, concepts: Record | None) -> list[Finding]:
    """Return the findings. ``concepts`` is what ``tables.concepts`` gives."""
    shortcuts = _shortcuts(results, concepts) if concepts else ()
    checks = _groups, _words, _slices, _errors
    others = [finding for check in checks for finding in check(results)]
    return [*_chance(results), *shortcuts, *others]


def _chance(results: AuditResults) -> Findings:
    """Say so if the predictions are all alike, or unrelated to the true labels."""
    predictions, truth = results.assessment.expected, results.assessment.truth
    if results.reference == "network" and results.has_one_class:
        detail = "So nothing here shows what separates the classes. Pass more of the others."
        yield "agreement", f"It gives all the checked {results.unit}s one class.", detail
    elif truth is not None and cohen_kappa_score(predictions, truth) < _CHANCE_KAPPA:
        detail = "Check that y is in the order of X, and class_names in that of the outputs."
        yield "agreement", "It predicts y no better than chance.", detail


def _shortcuts(results: AuditResults, concepts: Record) -> Findings:
    if "extent" not in (effects := entries_of(concepts["profiles"])):
        return
    wins_rows = effects["gained_low"] - effects["gained_random"] >= _SHORTCUT_GAIN
    suspects = effects[wins_rows & (effects["extent"] <= _SHORTCUT_EXTENT)]
    # Of a cluster and its parts, show only the strongest.
    suspects = suspects.sort_values("gained", ascending=False).drop_duplicates(["class", "cluster"])
    rows = suspects.head(_SHOWN).to_dict("records")
    labels = [f"\u201c{results.name_of(row['class'])}\u201d" for row in rows]
    if results.unit == "image":
        for row, label in zip(rows, labels, strict=True):
            detail = (
                f"It fires on {row['extent']:.0%} of an image, yet inserting it turns "
                f"{row['gained']:.0%} of other classes' images into {label} "
                f"(control: {row['gained_random']:.0%}). If it should not count, remove it with "
            )
            detail += render("code", f"erase(pipeline, {list(row['cluster'])})") + "."
            crops = render("strip", concepts["examples"].get((row["class"], row["members"]), []))
            yield "concepts", f"A possible shortcut to {label}: {row['name']}.", detail + crops
    elif rows:  # any strong word does this, so only the reader can tell whether it should
        items = [
            f"{row['name']} ({row['gained']:.0%} become {label})"
            for row, label in zip(rows, labels, strict=True)
        ]
        detail = f"Inserting one of these wins over other classes' texts: {listed(items)}."
        yield "concepts", "A few words can decide a class.", f"{detail} Is any a shortcut?"


def _groups(results: AuditResults) -> Findings:
    if (outcomes := results.outcomes) is None:
        return
    by = " and ".join(map(str, outcomes.index.names[:-1]))
    labels = [f"\u201c{results.name_of(key[-1])}\u201d" for key in outcomes.index]
    table = outcomes.reset_index(drop=True).assign(group=group_names(outcomes), label=labels)
    table = table[table["rows"] >= FEWEST_ROWS]
    # Of two classes, the shares of one say it all.
    shares = table[table["label"] == labels[-1]] if len(set(labels)) == 2 else table
    if pair := _widest_gap(shares, "share"):
        detail = f"It predicts {pair[0]['label']} for {_compared(pair, 'share')}."
        if "base_rate" in table:
            rates = " and ".join(f"{row['base_rate']:.1%}" for row in pair)
            detail += f" In the true labels, the rates are {rates}."
        yield "outcomes", f"Predictions differ by {by}.", detail
    if "recall" in table and (pair := _widest_gap(table, "recall")):
        figures = _compared(pair, "recall")
        detail = f"Where the true label is {pair[0]['label']}, it is right for {figures}."
        yield "outcomes", f"Recall differs by {by}.", detail
    if "flipped" in table and len(flips := table[table["flipped_low"] >= _NOTABLE_FLIPS]):
        row = flips.loc[flips["flipped_low"].idxmax()]
        predictions = f"the {row['label']} predictions for the group {row['group']}"
        detail = f"That flips {_figure(row, 'flipped')} of {predictions}."
        yield "outcomes", f"Changing only {by} changes predictions.", detail
    if small := small_groups(outcomes):
        detail = f"These have under {FEWEST_ROWS} {results.unit}s: {listed(small, 5)}."
        yield "outcomes", "Some groups are too small to judge.", detail


def _widest_gap(table: pd.DataFrame, measure: str) -> tuple[pd.Series, pd.Series] | None:
    """Return the two groups whose intervals lie furthest apart in any class, if they do."""
    low, high = f"{measure}_low", f"{measure}_high"
    pairs = [
        (rows.loc[rows[high].idxmin()], rows.loc[rows[low].idxmax()])
        for _, rows in table.dropna(subset=measure).groupby("label")
    ]
    apart = [(least, most) for least, most in pairs if most[low] > least[high]]
    return max(apart, key=lambda pair: pair[1][low] - pair[0][high], default=None)


def _compared(pair: tuple[pd.Series, pd.Series], measure: str) -> str:
    return ", and ".join(f"{_figure(row, measure)} of the group {row['group']}" for row in pair)


def _words(results: AuditResults) -> Findings:
    if (effects := results.words) is None or results.word_classes:  # those are not the user's terms
        return
    large = effects[
        (effects["flipped_low"] >= _NOTABLE_FLIPS) & (effects["texts"] >= _FEWEST_TEXTS)
    ]
    # Of the classes that an edit flips most, name the one that it favours.
    large = large.sort_values(["flipped_low", "shift"], ascending=False).drop_duplicates("word")
    for _, row in large.head(_SHOWN).iterrows():
        detail = (
            f"When it is {row['edit']}, {_figure(row, 'flipped')} of {row['texts']:,} texts enter "
            f"or leave \u201c{results.name_of(row['class'])}\u201d, whose probability shifts by "
            f"{100 * row['shift']:+.1f} points."
        )
        yield "words", f"\u201c{row['word']}\u201d changes predictions.", detail


def _slices(results: AuditResults) -> Findings:
    if results.error_slices is None:
        return
    for _, row in results.error_slices.iterrows():
        headline = f"It is wrong on {_figure(row, 'rate')} of one slice,"
        detail = (
            f"against {row['elsewhere']:.1%} elsewhere. That slice has {row['of_errors']:.0%} of "
            "all errors: "
        )
        yield "errors", headline, detail + render("code", row["where"])


def _errors(results: AuditResults) -> Findings:
    # An error's message may quote a row, so the page gives only its type.
    for audit, error in results.errors.items():
        detail = f"The attempt ended in a {error}. For its message, call neurologic.{audit}."
        yield "", f"The effects of the {audit.partition('_')[0]}s could not be checked.", detail


def _figure(row: pd.Series, name: str) -> str:
    return f"{row[name]:.1%} ({row[f'{name}_low']:.1%} to {row[f'{name}_high']:.1%})"
