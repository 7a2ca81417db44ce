"""From flips to evidence: counts and scores per word, the words worth listing, and word rules."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from neurologic.logic import Clause, HasWord
from neurologic.logic.rows import Scalar
from neurologic.logic.simplify import RowSets, to_bits
from neurologic.logic.templates import TEMPLATES, Template

COUNT_COLUMNS = ["word", "template", "flips", "total", "rate", "rate_low", "score"]
_Z = 1.96
_MIN_RATE = 0.15
_MIN_FLIPS = 3
_MIN_RULE_RATE = 0.05  # lower, since a word must also be precise to become a clause
_GREEDY_WORDS = 50


def wilson_low(hits: np.ndarray, total: np.ndarray, z: float = _Z) -> np.ndarray:
    """Return the lower end of Wilson's interval for a rate: the 95% one by default."""
    spread = z * np.sqrt(hits * (total - hits) / total + z**2 / 4)
    return np.maximum((hits + z**2 / 2 - spread) / (total + z**2), 0)


def count_flips(
    words: pd.Series,
    matches: pd.DataFrame,
    applies: np.ndarray,
    flipped: np.ndarray,
    idf: pd.Series,
) -> pd.DataFrame:
    """Tally the occurrences that a test applies to, by word and by each template they match."""
    codes, names = words.cat.codes.to_numpy(), words.cat.categories.to_numpy(dtype=object)
    parts = []
    for template, matched in matches.items():
        counted = applies & matched.to_numpy()
        total = np.bincount(codes[counted], minlength=len(names))
        flips = np.bincount(codes[counted & flipped], minlength=len(names))
        seen = np.flatnonzero(total)
        flips, total = flips[seen], total[seen]
        rate = flips / total
        values = (
            names[seen],
            template,
            flips,
            total,
            rate,
            wilson_low(flips, total),
            rate * idf.to_numpy()[seen],
        )
        parts.append(pd.DataFrame(dict(zip(COUNT_COLUMNS, values, strict=True))))
    order = ["score", "flips", "word"]
    return pd.concat(parts).sort_values(order, ascending=[False, False, True], ignore_index=True)


def _is_causal(counts: pd.DataFrame, min_flips: int) -> pd.Series:
    return (counts["flips"] >= min_flips) & (counts["rate"] >= _MIN_RATE)


def rank_words(overall: pd.DataFrame, sets: RowSets, in_class: np.ndarray) -> list[str]:
    """Order a class's causal words so that each adds most to the F1 of "has any of these".

    The paper's score alone would put rare noise first. Words with too few flips for that
    follow, by the lower bound of their rate.
    """
    overall = overall[_is_causal(overall, 1)].sort_values(
        "rate_low", ascending=False, kind="stable"
    )
    own = to_bits(in_class)
    rows = {
        word: sets.of(HasWord(word)) for word in overall["word"][_is_causal(overall, _MIN_FLIPS)]
    }
    chosen: list[str] = []
    covered = 0

    def f1(word: str) -> float:
        union = covered | rows[word]
        return 2 * (union & own).bit_count() / (union.bit_count() + own.bit_count())

    while rows and len(chosen) < _GREEDY_WORDS:
        chosen.append(max(rows, key=f1))
        covered |= rows.pop(chosen[-1])
    return list(dict.fromkeys([*chosen, *rows, *overall["word"]]))


def causal_conditions(
    counts: pd.DataFrame,
    overall: pd.DataFrame,
    own_templates: Mapping[str, Template],
) -> list[HasWord]:
    """Return the words that flip, with a place only where that clearly raises the rate."""
    causal = counts[counts["rate"] >= _MIN_RULE_RATE]
    anywhere = causal["word"].map(overall.set_index("word")["rate"])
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
    clauses, left = [], sets.everything
    while pool:
        total = np.array([(bits & left).bit_count() for bits in rows])
        hits = np.array(
            [(bits & left & own[c]).bit_count() for bits, (c, _) in zip(rows, pool, strict=True)]
        )
        sureness = wilson_low(hits, np.maximum(total, 1), z=1.0) * (2 * hits > total)
        if sureness[best := int(sureness.argmax())] <= 1 / len(own):
            break
        label, condition = pool.pop(best)
        clauses.append(Clause((condition,), label))
        left &= ~rows.pop(best)
    unworded = [label for label in own if label not in candidates] or list(own)
    default = max(unworded, key=lambda label: (own[label] & left).bit_count())
    return [*clauses, Clause((), default)]
