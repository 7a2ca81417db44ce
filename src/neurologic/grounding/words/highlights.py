"""Explanations of texts, which a notebook shows with the words that mattered highlighted."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from neurologic.logic import Clause, HasAny, HasWord, MostPoints, Points, RuleSet
from neurologic.logic.display import Html, View, highlighted, shaded, table_html
from neurologic.logic.rows import Rows
from neurologic.text.entries import Passage, n_words
from neurologic.text.words import Word, folded

_HEADERS = {
    "network_prediction": "network",
    "hidden_prediction": "hidden rules",
    "prediction": "word rules",
    "rule": "word rule",
}
_SHADING = (
    "Orange words hold up the network's answer, and blue ones work against it, by how far masking "
    "each shifts its probability. Underlined words are causal, and grey ones were not tested."
)


class TextExplanation(View):
    def _html(self, shown: pd.DataFrame) -> Html:
        marked, note = map(highlighted, shown["text"], shown["spans"]), ""
        if "shifts" in shown:
            marked = map(shaded, shown["text"], shown["shifts"], shown["spans"])
            note = f'<p class="quiet">{_SHADING}</p>'
        names = [name for name in _HEADERS if name in shown]
        rows = zip(shown.index, marked, *(shown[name] for name in names), strict=True)
        return Html(table_html(["", "text", *map(_HEADERS.get, names)], rows) + note)


def by_text(results: pd.DataFrame, n_texts: int) -> tuple[list[Any], list[Any], list[Any]]:
    """Gather masked occurrences into each text's causal words, their spans, and all its shifts."""
    words: list[Any] = [[] for _ in range(n_texts)]
    spans, shifts = deepcopy(words), deepcopy(words)
    for one in results.itertuples():
        shifts[one.row].append((one.word, one.start, one.end, one.shift))
        if one.flipped:
            words[one.row].append(one.word)
            spans[one.row].append((one.start, one.end))
    return words, spans, shifts


def deciding_words(rules: RuleSet, rows: Rows) -> list[list[Word]]:
    """Return, for each text, where it holds the entries that gave it its class."""
    first = rules.clauses[0].conditions
    if first and isinstance(first[0], MostPoints):
        return _by_points(first[0].points, rows)
    return _by_sets(rules, rows)


def _by_sets(rules: RuleSet, rows: Rows) -> list[list[Word]]:
    passages = rows.lexical.passages
    deciding, predicted = rules.decide(rows), rules.predict(rows)
    found: list[list[Word]] = [[] for _ in passages]
    for index, clause in enumerate(rules.clauses):
        for part in clause.conditions:
            if not isinstance(part, HasAny | HasWord):
                continue
            entries = _by_key(part.entries if isinstance(part, HasAny) else [part.word])
            mattered = deciding == index
            if part.negated:  # its words matter where they alone keep the clause from holding
                others = Clause(tuple(c for c in clause.conditions if c != part), clause.label)
                mattered = (deciding > index) & others.holds(rows) & (predicted != clause.label)
            lengths = set(map(n_words, entries))
            for row in np.flatnonzero(mattered).tolist():
                found[row] += _mentions(passages[row], lengths, entries)
    return [sorted(set(words), key=lambda word: (word.start, word.text)) for words in found]


def _by_points(points: Points, rows: Rows) -> list[list[Word]]:
    entries = _by_key(chain.from_iterable(points.awards.values()))
    found, ranks = [], np.argsort(-points.totals(rows), axis=1, kind="stable")
    for passage, own in zip(rows.lexical.passages, ranks, strict=True):
        winner, runner_up = (points.awards[points.names[at]] for at in own[:2])
        words = _mentions(passage, points.lengths, entries)
        found.append([w for w in words if winner.get(w.text, 0) > runner_up.get(w.text, 0)])
    return found


def _by_key(entries: Iterable[str]) -> dict[str, str]:
    return {folded(entry): entry for entry in entries}


def _mentions(passage: Passage, lengths: set[int], entries: dict[str, str]) -> list[Word]:
    """Return where a text holds some entries, each spelled as in the rules."""
    words = (word for length in sorted(lengths) for word in passage.mentions(length))
    held = (word._replace(text=entries[word.text]) for word in words if word.text in entries)
    return sorted(held, key=lambda word: word.start)


def text_column(texts: Sequence[str], index: pd.Index) -> pd.Series:
    """pandas' own strings cannot hold a lone surrogate."""
    try:
        return pd.Series(texts, index)
    except UnicodeEncodeError:
        return pd.Series(texts, index, dtype=object)
