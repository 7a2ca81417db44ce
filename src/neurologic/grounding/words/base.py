"""The base class of the grounders that read texts, or pairs of texts."""

from dataclasses import replace
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from neurologic.data.inputs import Texts, as_passages
from neurologic.grounding.base import Grounder
from neurologic.logic import HasAny, HasWord, MostPoints, RuleSet
from neurologic.logic.clause import conditions_in
from neurologic.logic.rows import Rows, Scalar, scalar
from neurologic.predicates.truth_table import Provenance, provenance_of
from neurologic.text.words import folded


class TextGrounder(Grounder):
    cache: str | PathLike[str] | None
    unit = "word"
    surrogate_name = "a regression on as many words"
    _constant_advice = (
        "No word was found to affect the prediction. Punctuation, such as ':(', is never a word, "
        "and a word that occurs in only one text is left out."
    )

    def _texts_of(self, provenance: Provenance) -> list[str]:
        if not (isinstance(provenance.rows, Texts) or provenance.rows.holds_pairs):
            raise ValueError(
                f"{type(self).__name__} tests words, so the PredicateExtractor needs a model, and "
                "X must be a list or Series of texts, or pairs of them. For a table, use "
                "DecisionTreeGrounder."
            )
        return as_passages(provenance.rows)

    @property
    def _cache_folder(self) -> Path | None:
        return None if self.cache is None else Path(self.cache).expanduser()

    def label_of(self, cls: Any) -> Scalar:
        return scalar(self._predicate_set.classes.translate([cls])[0])

    def rule_input(self, X: Any) -> Any:
        rows = super().rule_input(X)
        if len(rows) and rows.holds_pairs == self._predicate_set.reads_text:
            wanted = "a list or Series of texts" if rows.holds_pairs else "pairs of texts"
            raise ValueError(f"Expected {wanted}, as in fit.")
        is_named_pair = provenance_of(X) is None and rows.holds_pairs and rows.labels is not None
        # Named columns of a pair are put in the order that they had in fit.
        return self._predicate_set.prepare(X) if is_named_pair else rows

    def _windowed(self, rules: RuleSet) -> RuleSet:
        return replace(rules, window=self._window)

    def used_units(self) -> list[str]:
        words: list[str] = []
        for part in conditions_in(self.rules_.clauses):
            if isinstance(part, HasWord):
                words.append(part.word)
            elif isinstance(part, HasAny):
                words += part.entries
            elif isinstance(part, MostPoints):
                words += chain.from_iterable(part.points.awards.values())
        return list(dict.fromkeys(words))

    def _ranked_words(self) -> dict[Scalar, list[str]]:
        """Return each class's top words."""
        raise NotImplementedError

    def leading_words(self, rows: Rows, count: int) -> dict[str, Scalar]:
        """Choose the top words that most of these texts hold, from each class in turn."""
        known, _, codes = rows.lexical.mentions(1)
        in_texts = np.bincount(codes, minlength=len(known))
        ranks: dict[str, tuple[int, Any]] = {}
        for label, words in self._ranked_words().items():
            codes_of = {word: known.get(folded(word)) for word in words if " (" not in word}
            counts = {word: in_texts[code] for word, code in codes_of.items() if code is not None}
            for rank, word in enumerate(sorted(counts, key=lambda word: -counts[word])):
                ranks.setdefault(word, (rank, label))
        chosen = sorted(ranks, key=lambda word: ranks[word][0])[:count]
        return {word: ranks[word][1] for word in sorted(chosen, key=lambda word: ranks[word][1])}

    def _grounded_rules(self) -> dict[str, RuleSet]:
        return {"word rules": self.rules_}
