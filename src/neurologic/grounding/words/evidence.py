"""From flips to evidence: counts and scores per word, the words worth listing, and word rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from neurologic.grounding.words.occurrences import Flips
from neurologic.logic import Clause, HasWord
from neurologic.logic.rows import Scalar
from neurologic.logic.simplify import RowSets, to_bits
from neurologic.logic.templates import TEMPLATES, Template

_Z = 1.96
_MIN_RATE = 0.15
_MIN_FLIPS = 3
_MIN_RULE_RATE = 0.05  # lower, since a word must also be precise to become a clause
_GREEDY_WORDS = 50


def wilson_low(hits: np.ndarray, total: np.ndarray, z: float = _Z) -> np.ndarray:
    """Return the lower end of Wilson's interval for a rate: the 95% one by default."""
    spread = z * np.sqrt(hits * (total - hits) / total + z**2 / 4)
    return np.maximum((hits + z**2 / 2 - spread) / (total + z**2), 0)


@dataclass
class Evidence:
    """One class's masked occurrences, the templates that each matches, and what flipped."""

    occurrences: pd.DataFrame
    matches: pd.DataFrame
    flips: Flips
    idf: pd.Series

    def by_template(self, within: np.ndarray | None = None) -> pd.DataFrame:
        applies = self.flips.applies if within is None else within
        return self._count(self.matches, applies, self.flips.flipped)

    def anywhere(self) -> pd.DataFrame:
        exists = pd.DataFrame({"exists": np.ones(len(self.occurrences), dtype=bool)})
        return self._count(exists, self.flips.applies, self.flips.flipped)

    def for_predicate(self, j: int) -> pd.DataFrame:
        return self._count(self.matches, self.flips.held[:, j], self.flips.lost[:, j])

    def by_tenth(self, label: Scalar) -> pd.DataFrame:
        tested = self.occurrences.assign(**{"class": label, "flipped": self.flips.flipped})
        cells = tested[self.flips.applies].groupby(["class", "word", "tenth"], observed=True)
        return cells["flipped"].agg(flips="sum", total="size", rate="mean").reset_index()

    def _count(self, matches: Any, applies: np.ndarray, flipped: np.ndarray) -> pd.DataFrame:
        """Tally the occurrences that a test applies to, by word and by each template."""
        words = self.occurrences["word"].cat
        codes, names = words.codes.to_numpy(), words.categories.to_numpy(dtype=object)
        parts = []
        for template, matched in matches.items():
            counted = applies & matched.to_numpy()
            total = np.bincount(codes[counted], minlength=len(names))
            flips = np.bincount(codes[counted & flipped], minlength=len(names))
            seen = np.flatnonzero(total)
            flips, total = flips[seen], total[seen]
            part = {"word": names[seen], "template": template, "flips": flips, "total": total}
            part |= {"rate": flips / total, "rate_low": wilson_low(flips, total)}
            parts.append(pd.DataFrame(part).assign(score=part["rate"] * self.idf.to_numpy()[seen]))
        order, ascending = ["score", "flips", "word"], [False, False, True]
        return pd.concat(parts).sort_values(order, ascending=ascending, ignore_index=True)


def _is_causal(counts: pd.DataFrame, min_flips: int) -> pd.Series:
    return (counts["flips"] >= min_flips) & (counts["rate"] >= _MIN_RATE)


def rank_words(overall: pd.DataFrame, sets: RowSets, in_class: np.ndarray) -> list[str]:
    """Order a class's causal words so that each adds most to the F1 of "has any of these".

    The paper's score alone would put rare noise first. Words with too few flips for that
    follow, by the lower bound of their rate.
    """
    overall = overall.sort_values("rate_low", ascending=False, kind="stable")
    words, own = overall["word"], to_bits(in_class)
    rows = {word: sets.of(HasWord(word)) for word in words[_is_causal(overall, _MIN_FLIPS)]}
    chosen: list[str] = []
    covered = 0

    def f1(word: str) -> float:
        union = covered | rows[word]
        return 2 * sets.weight(union & own) / (sets.weight(union) + sets.weight(own) or 1)

    while rows and len(chosen) < _GREEDY_WORDS:
        chosen.append(max(rows, key=f1))
        covered |= rows.pop(chosen[-1])
    return list(dict.fromkeys([*chosen, *rows, *words[_is_causal(overall, 1)]]))


def causal_conditions(
    counts: pd.DataFrame, overall: pd.DataFrame, own_templates: Mapping[str, Template]
) -> list[HasWord]:
    """Return the words that flip, with a place only where that clearly raises the rate."""
    causal = counts[counts["rate"] >= _MIN_RULE_RATE]
    anywhere = overall.set_index("word")["rate"].reindex(causal["word"]).to_numpy()
    if (counts["template"] == "exists").any():
        placed = _is_causal(causal, _MIN_FLIPS) & (causal["rate_low"] > anywhere)
        causal = causal[(causal["template"] == "exists") | placed]
    pairs = zip(causal["word"], causal["template"], strict=True)
    return [HasWord(word, name, function=own_templates.get(name)) for word, name in pairs]


def word_clauses(
    candidates: Mapping[Scalar, Sequence[HasWord]], sets: RowSets, target: np.ndarray
) -> list[Clause]:
    """List the surest word first, then the surest on the texts left, while it beats a guess."""
    own = {label: to_bits(target == label) for label in np.unique(target).tolist()}
    pool = [(label, one) for label, conditions in candidates.items() for one in conditions]
    sets.rows.corpus.place([(one.word, one.function or TEMPLATES[one.template]) for _, one in pool])
    rows = [sets.of(condition) for _, condition in pool]
    right = [sets.of(condition) & own[label] for label, condition in pool]
    clauses, left = [], sets.everything
    while pool:
        total = np.array([sets.weight(bits & left) for bits in rows])
        hits = np.array([sets.weight(bits & left) for bits in right])
        sureness = np.where(2 * hits > total, wilson_low(hits, np.where(total, total, 1), z=1.0), 0)
        best = int(sureness.argmax())
        if sureness[best] <= 1 / len(own):
            break
        label, condition = pool.pop(best)
        clauses.append(Clause((condition,), label))
        left &= ~rows.pop(best)
        del right[best]
    unworded = [label for label in own if label not in candidates] or list(own)
    default = max(unworded, key=lambda label: sets.weight(own[label] & left))
    return [*clauses, Clause((), default)]
