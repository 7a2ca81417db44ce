"""Explaining rows by the concepts that support their class, and by where those fire."""

from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from neurologic._display.notebook import View
from neurologic._display.rendering import marked_text, render
from neurologic.data.input_kind import InputKind
from neurologic.data.inputs import Inputs, as_passages
from neurologic.logic import Clause, RuleSet
from neurologic.logic.clause import points_in
from neurologic.logic.naming import predicates_in
from neurologic.models.colours import Colours, images_of
from neurologic.predicates.concepts.showing import (
    firing_pixels,
    firing_words,
    outlined_image,
    read_codes,
)
from neurologic.predicates.predicate_set import PredicateSet
from neurologic.predicates.truth_table import Provenance

_CONCEPTS = 4  # for each row
_TEXT_KINDS = (InputKind.TEXTS, InputKind.TEXT_PAIRS)


def explain_by_concepts(
    rules: RuleSet, predicate_set: PredicateSet, truth: pd.DataFrame, provenance: Provenance | None
) -> pd.DataFrame:
    """Add ``concepts`` to ``RuleSet.explain``. A bare truth table gives only their names."""
    frame = rules.explain(truth)
    supporting = [_supporting(rules, clause, predicate_set) for clause in rules.clauses]
    holds = {name: column.to_numpy() for name, column in truth.items()}
    frame["concepts"] = [
        _one_per_concept([name for name in supporting[clause] if holds[name][row]], predicate_set)
        for row, clause in enumerate(frame["clause"])
    ]
    if provenance is None or predicate_set.input_kind is InputKind.TABLE:
        return frame
    rows = provenance.rows
    colours = None
    if predicate_set.input_kind in _TEXT_KINDS:
        frame["text"] = pd.Series(as_passages(rows), frame.index, object)
    elif (colours := Colours.if_images(predicate_set.network(), rows)) is None:
        return frame
    entries = [entry for of_row in frame["concepts"] for entry in of_row]
    indices = np.repeat(np.arange(len(frame)), frame["concepts"].map(len))
    concepts = np.array([entry["concept"] for entry in entries])
    places = where_fired(predicate_set, rows, colours, indices, concepts)
    for entry, place in zip(entries, places, strict=True):
        entry.update(place)
    return ConceptExplanation(frame)


def _supporting(rules: RuleSet, clause: Clause, predicate_set: PredicateSet) -> list[str]:
    """Return the predicates that give a clause's class points, or else its own and its class's."""
    if clause.label is None:
        return []
    if tables := points_in(rules.clauses):
        awards = tables[0].awards[str(rules.class_names.get(clause.label, clause.label))]
        return [member.column for member, points in awards.items() if points > 0]
    wanted = tuple(part for part in clause.conditions if not getattr(part, "negated", False))
    in_clause = [part.column for part in predicates_in([Clause(wanted, clause.label)])]
    return in_clause + predicate_set.names_by_class().get(clause.label, [])


def _one_per_concept(holding: list[str], predicate_set: PredicateSet) -> list[dict[str, Any]]:
    """Keep the first few concepts, each at its highest threshold."""
    highest: dict[int, Any] = {}
    for part in (predicate_set.conditions[name] for name in holding):
        if part.threshold > highest.setdefault(part.neuron, part).threshold:
            highest[part.neuron] = part
    parts = list(highest.values())[:_CONCEPTS]
    return [{"predicate": part.column, "concept": part.neuron, "name": part.name} for part in parts]


def where_fired(
    predicate_set: PredicateSet,
    rows: Inputs,
    colours: Colours | None,
    indices: np.ndarray,
    concepts: np.ndarray,
) -> list[dict[str, Any]]:
    """Locate each concept in its row: an image that has ``colours``, or else a text."""
    network = predicate_set.network()
    places: list[dict[str, Any]] = []
    for index, codes in zip(
        indices, read_codes(predicate_set, rows, indices, concepts), strict=True
    ):
        row = rows.take(np.array([index]))
        if colours is None:
            words = firing_words(network, as_passages(row)[0], codes)
            spans = [(word.start, word.end) for word in words]
            places.append({"words": [word.text for word in words], "spans": spans})
        else:
            (image,) = colours.of(images_of(network, row))
            mask = firing_pixels(codes, image.shape[:2])
            places.append({"mask": mask, "picture": outlined_image(image, codes, crops=False)})
    return places


class ConceptExplanation(View):
    def _html(self, shown: pd.DataFrame) -> Markup:
        columns = {"prediction": shown["prediction"]}
        if "text" in shown:
            spans = (
                {span: None for entry in of_row for span in entry["spans"]}
                for of_row in shown["concepts"]
            )
            columns = {"text": map(marked_text, shown["text"], spans)} | columns
        columns["concepts"] = [render("fired_concepts", of_row) for of_row in shown["concepts"]]
        return render("table", zip(shown.index, *columns.values(), strict=True), ["", *columns])
