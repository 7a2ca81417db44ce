"""From flips to evidence: counts and scores per word, the words worth listing, and word rules."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from neurologic._utils.intervals import wilson_low
from neurologic.grounding.tokens.experiment import Flips
from neurologic.grounding.tokens.occurrences import REASONS, Status
from neurologic.logic import Clause, HasAny, HasWord
from neurologic.logic.rows import Scalar
from neurologic.logic.simplify import RowSets, to_bits
from neurologic.text.templates import Template, exists, needs_pair
from neurologic.text.words import folded, spellings

MIN_FLIPS = 3
TOO_LITTLE, NEVER_TESTED = "too little", "never tested"
CAUSAL, FLIPS_RULES = "causal", "flips the rules"
_MIN_RATE = 0.15
_NO_SHIFT = 0.01
_MIN_RULE_RATE = 0.05  # lower, since a word must also be precise to become a clause
_GREEDY_WORDS = 50


@dataclass
class Evidence:
    """One class's masked occurrences, the templates that each matches, and what flipped."""

    occurrences: pd.DataFrame
    matches: pd.DataFrame
    flips: Flips
    idf: pd.Series
    by_network: bool

    def by_template(self, within: np.ndarray | None = None) -> pd.DataFrame:
        applies = self.flips.applies if within is None else within
        return self._count(self.matches, applies, self.flips.flipped)

    def anywhere(self) -> pd.DataFrame:
        exists = pd.DataFrame({"exists": np.ones(len(self.occurrences), dtype=bool)})
        return self._count(exists, self.flips.applies, self.flips.flipped)

    def for_predicate(self, j: int) -> pd.DataFrame:
        counts = self._count(self.matches, self.flips.held[:, j], self.flips.lost[:, j])
        return graded(counts, by_network=False)  # the network may not use the predicate

    def _count(
        self, matches: pd.DataFrame, applies: np.ndarray, flipped: np.ndarray
    ) -> pd.DataFrame:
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
            part["score"] = part["rate"] * self.idf.to_numpy()[seen]
            if self.by_network:
                shifts = np.bincount(codes[counted], self.flips.shift[counted], len(names))
                by_rules = np.bincount(codes[counted & self.flips.rules_flipped], None, len(names))
                part |= {"shift": shifts[seen] / total, "rule_flips": by_rules[seen]}
            parts.append(graded(pd.DataFrame(part), self.by_network))
        order = ["score", "flips", "word"]
        return pd.concat(parts).sort_values(
            order, ascending=[False, False, True], ignore_index=True
        )


def _is_causal(counts: pd.DataFrame, min_flips: int) -> pd.Series:
    return (counts["flips"] >= min_flips) & (counts["rate"] >= _MIN_RATE)


def graded(counts: pd.DataFrame, by_network: bool) -> pd.DataFrame:
    """Add the ``evidence`` column, which grades how far each row's flips can be trusted.

    Only a change in the network's own prediction shows a cause.
    """
    grades = {
        NEVER_TESTED: counts["total"] == 0,
        CAUSAL if by_network else FLIPS_RULES: _is_causal(counts, MIN_FLIPS),
        "seldom": counts["flips"] >= MIN_FLIPS,
        TOO_LITTLE: counts["flips"] > 0,
        "shift only": np.abs(counts.get("shift", np.zeros(len(counts)))) > _NO_SHIFT,
    }
    return counts.assign(evidence=np.select(list(grades.values()), list(grades), "no effect"))


def every_word(
    overall: pd.DataFrame,
    occurrences: pd.DataFrame,
    listed: Collection[str],
    top: Sequence[str],
    by_network: bool,
) -> pd.DataFrame:
    """Return a row for each word of a class's texts or of the lexicon, with its top words first."""
    furthest = occurrences.groupby("word", observed=True)["status"].max().to_dict()
    present = {form for word in furthest for form in spellings(word)}
    furthest |= {word: Status.ABSENT for word in listed if folded(word) not in present}
    order = list(dict.fromkeys([*top, *overall["word"], *furthest]))
    table = overall.drop(columns=["template", "evidence"]).set_index("word").reindex(order)
    counts = [name for name in ("flips", "total", "rule_flips") if name in table]
    table[counts] = table[counts].fillna(0).astype(int)
    reasons = pd.Series([REASONS[furthest[word]] for word in order], table.index, dtype=str)
    table = graded(table, by_network)
    return table.assign(reason=reasons.where(table["total"] == 0)).reset_index()


def condition_on(word: str, name: str = "exists", test: Template | None = None) -> HasWord | HasAny:
    return HasAny(word, (word,)) if " " in word else HasWord(word, name, function=test)


def rank_words(overall: pd.DataFrame, sets: RowSets, in_class: np.ndarray) -> list[str]:
    """Order a class's causal words so that each adds most to the F1 of "has any of these".

    The paper's score alone would put rare noise first. Words with too few flips for that
    follow, by the lower bound of their rate.
    """
    overall = overall.sort_values("rate_low", ascending=False, kind="stable")
    words = overall["word"]
    wanted = to_bits(in_class)
    rows = {word: sets.of(condition_on(word)) for word in words[_is_causal(overall, MIN_FLIPS)]}
    chosen: list[str] = []
    covered = 0

    def f1(word: str) -> float:
        union = covered | rows[word]
        return 2 * sets.weight(union & wanted) / (sets.weight(union) + sets.weight(wanted) or 1)

    while rows and len(chosen) < _GREEDY_WORDS:
        chosen.append(max(rows, key=f1))
        covered |= rows.pop(chosen[-1])
    return list(dict.fromkeys([*chosen, *rows, *words[_is_causal(overall, 1)]]))


def causal_conditions(
    counts: pd.DataFrame, overall: pd.DataFrame, user_templates: Mapping[str, Template]
) -> list[HasWord | HasAny]:
    """Return the words that flip, with a template only where that clearly raises the rate."""
    causal = counts[counts["rate"] >= _MIN_RULE_RATE]
    anywhere = overall.set_index("word")["rate"].reindex(causal["word"]).to_numpy()
    if (counts["template"] == "exists").any():
        placed = _is_causal(causal, MIN_FLIPS) & (causal["rate_low"] > anywhere)
        # On the wrong side of a pair a word may go with another class, which no rate here shows.
        is_anywhere = causal["template"] == "exists"
        causal = causal[is_anywhere | causal["template"].map(needs_pair).astype(bool) | placed]
    pairs = zip(causal["word"], causal["template"], strict=True)
    return [
        condition_on(word, name, user_templates.get(name))
        for word, name in pairs
        if name == "exists" or " " not in word  # a rule can place only a single word
    ]


def word_clauses(
    candidates: Mapping[Scalar, Sequence[HasWord | HasAny]], sets: RowSets, target: np.ndarray
) -> list[Clause]:
    """Build a decision list greedily, by precision on the remaining texts, while above chance."""
    class_rows = {label: to_bits(target == label) for label in np.unique(target).tolist()}
    pool = [(label, part) for label, conditions in candidates.items() for part in conditions]
    placed = [part for _, part in pool if isinstance(part, HasWord) and part.test is not exists]
    holders = {row for part in placed for row in sets.rows.lexical.rows_with(part.word)}
    sets.rows.corpus.parse(sorted(holders), list(dict.fromkeys(part.test for part in placed)))
    rows = [sets.of(condition) for _, condition in pool]
    right = [sets.of(condition) & class_rows[label] for label, condition in pool]
    clauses = []
    left = sets.everything
    while pool:
        total = np.array([sets.weight(bits & left) for bits in rows])
        hits = np.array([sets.weight(bits & left) for bits in right])
        lower_bound = wilson_low(hits, np.where(total, total, 1), z=1.0)
        precision = np.where(2 * hits > total, lower_bound, 0)
        best = int(precision.argmax())
        if precision[best] <= 1 / len(class_rows):
            break
        label, condition = pool.pop(best)
        clauses.append(Clause((condition,), label))
        left &= ~rows.pop(best)
        del right[best]
    unworded = [label for label in class_rows if label not in candidates] or list(class_rows)
    default = max(unworded, key=lambda label: sets.weight(class_rows[label] & left))
    return [*clauses, Clause((), default)]
