"""Which words of a text gave it its class, under a lexicon's rules."""

from collections.abc import Iterable
from itertools import chain

import numpy as np

from neurologic.logic import Clause, HasAny, HasWord, Points, RuleSet
from neurologic.logic.clause import points_in
from neurologic.logic.rows import Rows
from neurologic.text.entries import Passage, n_words
from neurologic.text.words import Word, folded


def deciding_words(rules: RuleSet, rows: Rows) -> list[list[Word]]:
    """Return, for each text, where it contains the entries that gave it its class."""
    if tables := points_in(rules.clauses):
        return _by_points(tables[0], rows)
    passages = rows.lexical.passages
    deciding = rules.decide(rows)
    predicted = rules.predict(rows)
    per_text: list[list[Word]] = [[] for _ in passages]
    for index, clause in enumerate(rules.clauses):
        for test in clause.conditions:
            if not isinstance(test, HasAny | HasWord):
                continue
            entries = _by_key(test.entries if isinstance(test, HasAny) else [test.word])
            mattered = deciding == index
            if test.negated:  # its words matter where they alone keep the clause from holding
                others = Clause(tuple(c for c in clause.conditions if c != test), clause.label)
                mattered = (deciding > index) & others.holds(rows) & (predicted != clause.label)
            lengths = set(map(n_words, entries))
            for row in np.flatnonzero(mattered).tolist():
                per_text[row] += _mentions(passages[row], lengths, entries)
    return [sorted(set(words), key=lambda word: (word.start, word.text)) for words in per_text]


def _by_points(points: Points, rows: Rows) -> list[list[Word]]:
    entries = _by_key(chain.from_iterable(points.awards.values()))
    per_text = []
    ranks = np.argsort(-points.totals(rows), axis=1, kind="stable")
    for passage, ranking in zip(rows.lexical.passages, ranks, strict=True):
        winner, runner_up = (points.awards[points.names[index]] for index in ranking[:2])
        words = _mentions(passage, points.lengths, entries)
        per_text.append([w for w in words if winner.get(w.text, 0) > runner_up.get(w.text, 0)])
    return per_text


def _by_key(entries: Iterable[str]) -> dict[str, str]:
    return {folded(entry): entry for entry in entries}


def _mentions(passage: Passage, lengths: set[int], entries: dict[str, str]) -> list[Word]:
    """Return where a text contains some entries, each spelled as in the rules."""
    words = (word for length in sorted(lengths) for word in passage.mentions(length))
    present = (word._replace(text=entries[word.text]) for word in words if word.text in entries)
    return sorted(present, key=lambda word: word.start)
