"""The report's tables, as plain records. The templates decide how they look."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from neurologic.audit.context import TABLE
from neurologic.audit.examples import STRONGEST, examples_of, inputs_at
from neurologic.audit.views import shown_input, shown_value
from neurologic.grounding.base import Grounder, Meaning
from neurologic.grounding.tabular.rare import common_categories
from neurologic.logic import OneOf
from neurologic.logic.legend import legend
from neurologic.logic.naming import predicates_in
from neurologic.report.results import AuditResults

Record = dict[str, Any]

_FIRST_CLAUSES = 16
_MANY_LISTS, _FIRST_AMONG_LISTS = 30, 4  # each such clause takes several lines
_MATRIX_CLASSES = 12
_CONFUSIONS = 12
_PREDICATES = 40
_EXAMPLES = 3
_EXAMPLE_COLUMNS, _ROW_COLUMNS = 8, 30
_WORD_CLASSES = 4
_RARE = "(rare value)"


def rules(checks: AuditResults, max_rows: int) -> Record:
    """Return the first clauses and the last, each with the notes that it is the first to need."""
    clauses, notes = checks.clauses, legend(checks.context.rules.clauses)
    count = _FIRST_AMONG_LISTS if len(notes) > _MANY_LISTS else _FIRST_CLAUSES
    shown, records = [*clauses[:-1][: count - 1], clauses[-1]], []
    for clause in shown:
        premise = " ".join(clause["conditions"])
        own = [note for note in notes if note.name is not None and f"[{note.name}]" in premise]
        notes = [note for note in notes if note not in own]
        records.append(clause | {"notes": own, "illustration": ""})
    found = {"clauses": records, "more": len(clauses) - len(shown), "notes": notes, "key": ""}
    if max_rows and isinstance(last := checks.context.last, Grounder):
        own_clauses = [last.rules_.clauses[one["number"] - 1] for one in shown]
        for record, image in zip(records, last._illustrations(own_clauses), strict=True):
            record["illustration"] = image
        found["key"] = last._illustration_note()
    return found


def confusion(checks: AuditResults) -> Record:
    """Return the whole matrix, or where there are many classes only the commonest mistakes."""
    expected = checks.assessment.expected
    predicted = checks.assessment.predicted[checks.final_stage]
    counts = pd.DataFrame({"expected": expected, "predicted": predicted}).value_counts()
    labels = sorted({*expected.tolist(), *predicted.tolist()})
    if len(labels) <= _MATRIX_CLASSES:
        matrix = [[int(counts.get((one, other), 0)) for other in labels] for one in labels]
        return {"names": list(map(checks.name_of, labels)), "matrix": matrix}
    mistakes = [(*map(checks.name_of, pair), n) for pair, n in counts.items() if pair[0] != pair[1]]
    return {"matrix": None, "mistakes": mistakes[:_CONFUSIONS]}


def groups(checks: AuditResults) -> list[Record]:
    if checks.by_group is None:
        return []
    stages, records = checks.by_group, []
    has_accuracy = "accuracy" in stages
    for start in range(0, len(stages), len(checks.stages)):
        own = stages.iloc[start : start + len(checks.stages)]
        name = ", ".join(map(shown_value, own.index[0][:-1]))
        own = own.set_axis(checks.stages.index)
        record = own.loc[checks.final_stage].to_dict() | {"name": name}
        record["baseline"] = own.loc["majority baseline", "agreement"]
        record["accuracy"] = own.loc["network", "accuracy"] if has_accuracy else None
        records.append(record)
    return records


def words(checks: AuditResults) -> list[Record]:
    """Show each word for the class that the rules give it, or else for those that it moves most."""
    if checks.words is None:
        return []
    records = []
    for word, own in checks.words.groupby("word", sort=False):
        if word in checks.credited:
            own = own[own["class"] == checks.credited[word]]
        else:
            is_binary = len(own) == 2
            moved = own.loc[own["shift"].abs().sort_values(ascending=False).index[:_WORD_CLASSES]]
            own = own.tail(1) if is_binary else moved
        records += own.assign(label=list(map(checks.name_of, own["class"]))).to_dict("records")
    return records


def predicates(checks: AuditResults, max_rows: int) -> list[Record]:
    """Describe the predicates that the hidden rules use, in the order of their first use."""
    context = checks.context
    if context.network_predicates is None:
        return []
    predicate_set, last = context.predicate_set, context.last
    hidden = last.hidden_rules_ if isinstance(last, Grounder) else last.rules_
    names = [name for name in hidden.used_columns if name in predicate_set.conditions][:_PREDICATES]
    if not names:
        return []
    printed = {
        one.column: replace(one, negated=False) for one in predicates_in(last.rules_.clauses)
    }
    meanings = last._meanings(context.table, names) if isinstance(last, Grounder) else {}
    examples = examples_of(context, names, _EXAMPLES)
    known = predicate_set.predicates.set_index("name")
    records = []
    for name in names:
        own, meaning = examples.loc[name], meanings.get(name, Meaning(""))
        at = own.loc[own["kind"] == STRONGEST, "row"].to_numpy()[:max_rows]
        record: Record = {
            "test": str(printed.get(name, predicate_set.conditions[name])),
            "meaning": meaning if max_rows else meaning._replace(crops=None),
        }
        record |= {"label": checks.name_of(known["class"][name]), "purity": known["purity"][name]}
        record["share"] = context.response.table[name].mean()
        first = meaning.columns or context.rules.used_columns
        record["examples"] = _quoted(checks, at, first, _EXAMPLE_COLUMNS)
        records.append(record)
    return records


def disagreements(checks: AuditResults, count: int) -> Record:
    """Quote the rows on which the rules are wrong, those that the network is surest of first."""
    context, found = checks.context, checks.assessment
    wrong, sureness = np.flatnonzero(~checks.agrees), None
    if checks.judge == "network" and len(wrong):
        positions = context.positions(found.expected[wrong])
        sureness = context.answers.probabilities[wrong, positions]
        order = np.argsort(-sureness, kind="stable")
        wrong, sureness = wrong[order], sureness[order]
    at = wrong[:count]
    quoted = _quoted(checks, at, context.rules.used_columns, _ROW_COLUMNS)
    deciding = context.rules.decide(context.rule_rows)
    for place, (row, record) in enumerate(zip(at, quoted["rows"], strict=True)):
        record["expected"] = checks.name_of(found.expected[row])
        record["probability"] = None if sureness is None else sureness[place]
        record["rules"] = checks.name_of(found.predicted[checks.final_stage][row])
        record["clause"] = deciding[row] + 1
        record["truth"] = None if found.truth is None else checks.name_of(found.truth[row])
    median = None if sureness is None else np.median(sureness)
    return quoted | {"count": len(wrong), "median_probability": median}


def _quoted(checks: AuditResults, at: np.ndarray, first: Sequence[str], width: int) -> Record:
    """Lay raw rows out as cells. Up to ``width`` columns fit, and some come ``first``."""
    context = checks.context
    if context.kind == TABLE:
        header = sorted(checks.quotable_columns, key=lambda name: name not in first)[:width]
        left_out = len(context.columns.columns) - len(header)
        columns = [_cells(checks, name, at) for name in header]
    else:
        header, left_out = ["input"], 0
        columns = [[_shown_item(item) for item in inputs_at(context, at)] if len(at) else []]
    rows = [
        {"position": position, "cells": [column[place] for column in columns]}
        for place, position in enumerate(checks.positions[at].tolist())
    ]
    kinds = {"is_table": checks.context.kind == TABLE, "are_images": checks.unit == "image"}
    return {"header": header, "rows": rows, "left_out": left_out, **kinds}


def _cells(checks: AuditResults, name: str, at: np.ndarray) -> list[str]:
    """Show some rows' values in a column, but for rare texts that the rules do not list."""
    rows = checks.context.columns
    values = rows.column(name).iloc[at].tolist()
    if not any(isinstance(value, str | bytes) for value in values):
        return list(map(shown_value, values))
    codes, categories = rows.categories(name)
    conditions = (one for clause in checks.context.rules.clauses for one in clause.conditions)
    lists = (one.values for one in conditions if isinstance(one, OneOf) and one.column == name)
    shown = set(common_categories(rows, name)).union(*lists)
    return [
        shown_value(value) if code < 0 or categories[code] in shown else _RARE
        for value, code in zip(values, codes[at], strict=True)
    ]


def _shown_item(item: object) -> str:
    """A data set's item may carry names beside the network's input, so only its keys are shown."""
    return ", ".join(map(str, item)) if isinstance(item, Mapping) else shown_input(item)
