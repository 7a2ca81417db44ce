"""The report's tables, as plain records. The templates decide how they look."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from markupsafe import Markup

from neurologic._display.formats import shown_value
from neurologic._display.rendering import render
from neurologic.audit.evaluation import by_group
from neurologic.audit.examples import inputs_at, shown_input
from neurologic.audit.groups import group_names
from neurologic.audit.profiles import by_class, examples_of, profiles_of
from neurologic.grounding.base import Meaning
from neurologic.logic import OneOf
from neurologic.logic.conditions import Named
from neurologic.logic.kinds import common_categories
from neurologic.logic.legend import legend
from neurologic.logic.naming import predicates_in
from neurologic.report.results import AuditResults, Record
from neurologic.rules.assessment import MAJORITY, NETWORK

_FIRST_CLAUSES = 16
_MANY_LISTS = 30
_FIRST_CLAUSES_WITH_LISTS = 4  # each takes several lines
_PREDICATES = 40
_EXAMPLES = 3
_WORD_CLASSES = 4


def rules(results: AuditResults, max_rows: int) -> Record:
    """Return the first clauses and the last. Each note goes with the first clause that needs it."""
    clauses = results.context.rules.clauses
    notes = legend(clauses)
    n_lists = sum(note.name is not None for note in notes)
    count = _FIRST_CLAUSES_WITH_LISTS if n_lists > _MANY_LISTS else _FIRST_CLAUSES
    shown: list[Record] = []
    for clause in [*results.clauses[:-1][: count - 1], results.clauses[-1]]:
        premise = " ".join(clause["conditions"]) or f"[{clause['label']}]"
        needed = [note for note in notes if note.name is not None and f"[{note.name}]" in premise]
        notes = [note for note in notes if note not in needed]
        shown.append(clause | {"notes": needed, "illustration": ""})
    image_key = ""
    if max_rows and results.grounder:
        illustrations = results.grounder.illustrations([clauses[row["number"]] for row in shown])
        for record, illustration in zip(shown, illustrations, strict=True):
            record["illustration"] = illustration
        image_key = results.grounder.illustration_note()
    more = len(results.clauses) - len(shown)
    return {"clauses": shown, "more": more, "notes": notes, "image_key": image_key}


def confusion(results: AuditResults) -> Record:
    """Count each pair of an expected and a predicted class. The commonest mistakes come first."""
    expected = results.assessment.expected
    counts = pd.DataFrame({"expected": expected, "predicted": results.predicted}).value_counts()
    labels = sorted({*expected.tolist(), *results.predicted.tolist()})
    mistakes = [(a, b, count) for (a, b), count in counts.items() if a != b]
    headings = {label: f"rules: {results.name_of(label)}" for label in labels}
    return {"headings": headings, "counts": counts.to_dict(), "mistakes": mistakes}


def groups(results: AuditResults) -> list[Record]:
    if results.groups is None:
        return []
    scores = results.as_agreement(by_group(results.groups, results.assessment.table))
    stage = scores.index.get_level_values(-1)
    final = scores[stage == results.final_stage].copy()
    final["name"] = group_names(final)
    final["baseline"] = scores.loc[stage == MAJORITY, "agreement"].to_numpy()
    if "accuracy" in scores:
        final["accuracy"] = scores.loc[stage == NETWORK, "accuracy"].to_numpy()
    return final.to_dict("records")


def outcomes(results: AuditResults) -> list[Record]:
    if (table := results.outcomes) is None:
        return []
    labels = table.index.get_level_values(-1)
    return table.assign(name=group_names(table), label=labels).to_dict("records")


def words(results: AuditResults) -> list[Record]:
    """Show each word for its class in the rules, or else for the classes that it shifts most."""
    if results.words is None:
        return []
    records = []
    for (word, _), effects in results.words.groupby(["word", "edit"], sort=False):
        if word in results.word_classes:
            shown = effects[effects["class"] == results.word_classes[word]]
        elif len(effects) == 2:
            shown = effects.tail(1)
        else:
            shown = effects.sort_values("shift", key=abs, ascending=False).head(_WORD_CLASSES)
        records += shown.assign(label=list(map(results.name_of, shown["class"]))).to_dict("records")
    return records


def predicates(results: AuditResults, max_rows: int) -> list[Record]:
    """Describe the predicates that the hidden rules use, in the order of their first use."""
    context = results.context
    if (predicate_set := context.network_predicates) is None:
        return []
    if results.feature == "concept" and not results.grounder:  # ``concepts`` says it all
        return []
    hidden = results.grounder.hidden_rules_ if results.grounder else context.rules
    names = [name for name in hidden.used_columns if name in predicate_set.conditions][:_PREDICATES]
    if not names:
        return []
    printed = {c.column: replace(c, negated=False) for c in predicates_in(context.rules.clauses)}
    meanings = results.grounder.meanings(context.table, names) if results.grounder else {}
    by_name = predicate_set.predicates.set_index("name")
    records = []
    for name in names:
        meaning = meanings.get(name, Meaning(""))
        strongest = np.argsort(-context.activations(name), kind="stable")[:_EXAMPLES]
        first_columns = meaning.columns or context.rules.used_columns
        record = {
            "test": str(printed.get(name, predicate_set.conditions[name])),
            "label": results.name_of(by_name["class"][name]),
            "purity": by_name["purity"][name],
            "coverage": context.response.table[name].mean(),
            "meaning": meaning.text,
            "crops": meaning.crops if max_rows else None,
            "examples": _quoted(results, strongest[:max_rows], first_columns, max_columns=8),
        }
        records.append(record)
    return records


def concepts(results: AuditResults, max_rows: int) -> Record | None:
    """Show each class as its concepts. All but their effects come from all the checked rows."""
    if results.feature != "concept":
        return None
    context = results.context
    labels = results.assessment.expected
    profiles = profiles_of(context, labels)
    if (effects := results.concepts) is not None:
        profiles = profiles.join(effects.drop(columns=profiles.columns))
    for part in predicates_in(context.rules.clauses):  # the user may have renamed some there
        fitted = context.predicate_set.conditions.get(part.column)
        if isinstance(part, Named) and isinstance(fitted, Named) and part.name != fitted.name:
            profiles.loc[profiles["concept"] == part.neuron, "name"] = part.name
            profiles.loc[profiles["concept"] == part.neuron, "name_precision"] = np.nan

    def quote(indices: np.ndarray, first_columns: list[str]) -> Markup:
        quoted = _quoted(results, indices, first_columns, max_columns=6)
        rows = [[row["position"], *row["cells"]] for row in quoted["rows"]]
        return render("table", rows, ["row", *quoted["header"]], (), "cells")

    examples = examples_of(context, profiles, labels, max_rows, quote)
    classes = [label for label in context.last.classes_.tolist() if label in labels]
    return {
        "profiles": profiles,
        "examples": examples,
        "classes": by_class(profiles, examples, context.rules.class_names),
        "without": [results.name_of(x) for x in classes if x not in profiles["class"].tolist()],
    }


def disagreements(results: AuditResults, max_rows: int) -> Record:
    """Quote the rows on which the rules are wrong, from the network's most confident down."""
    context = results.context
    assessment = results.assessment
    wrong = np.flatnonzero(~results.agrees)
    confidence = np.full(len(wrong), np.nan)
    if results.reference == "network" and len(wrong):
        columns = pd.Index(context.outputs.classes.labels).get_indexer(assessment.expected[wrong])
        confidence = context.outputs.probabilities[wrong, columns]
    order = np.argsort(-confidence, kind="stable")[:max_rows]
    quoted = _quoted(results, wrong[order], context.rules.used_columns, max_columns=30)
    deciding = context.rules.decide(context.rule_rows)
    truth = assessment.truth
    for record, rank in zip(quoted["rows"], order, strict=True):
        row = wrong[rank]
        record["expected"] = results.name_of(assessment.expected[row])
        record["probability"] = confidence[rank]
        record["predicted"] = results.name_of(results.predicted[row])
        record["clause"] = deciding[row]
        record["truth"] = None if truth is None else results.name_of(truth[row])
    median = np.median(confidence) if len(wrong) else None
    return quoted | {"count": len(wrong), "median_probability": median}


def _quoted(
    results: AuditResults, indices: np.ndarray, first_columns: Sequence[str], max_columns: int
) -> Record:
    """Lay some raw rows out as cells, with only what a report may disclose."""
    if results.is_table:
        header = sorted(results.quotable_columns, key=lambda name: name not in first_columns)
        header = header[:max_columns]
        left_out = len(results.context.columns.columns) - len(header)
        columns = [_cells(results, name, indices) for name in header]
    else:
        header = ["input"]
        left_out = 0
        items = inputs_at(results.context, indices) if len(indices) else []
        columns = [list(map(_shown_item, items))]
    positions = results.positions[indices].tolist()
    rows = [{"position": p, "cells": cells} for p, *cells in zip(positions, *columns, strict=True)]
    return {"header": header, "rows": rows, "left_out": left_out}


def _cells(results: AuditResults, name: str, indices: np.ndarray) -> list[str]:
    """Show some rows' values in a column, hiding rare categories that the rules do not list."""
    rows = results.context.columns
    values = rows.column(name).iloc[indices].tolist()
    if not any(isinstance(value, str | bytes) for value in values):
        return list(map(shown_value, values))
    codes, categories = rows.categories(name)
    conditions = (c for clause in results.context.rules.clauses for c in clause.conditions)
    in_rules = (c.values for c in conditions if isinstance(c, OneOf) and c.column == name)
    shown = set(common_categories(rows, name)).union(*in_rules)
    return [
        shown_value(value) if code < 0 or categories[code] in shown else "(rare value)"
        for value, code in zip(values, codes[indices], strict=True)
    ]


def _shown_item(item: object) -> str:
    """A data set's item may carry names beside the network's input, so only its keys are shown."""
    return ", ".join(map(str, item)) if isinstance(item, Mapping) else shown_input(item)
