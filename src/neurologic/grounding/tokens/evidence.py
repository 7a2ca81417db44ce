"""From flips to evidence: the paper's tables, the words worth listing, and word rules."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy

from neurologic._utils.intervals import wilson_low
from neurologic.grounding.tokens.occurrences import REASONS, Status
from neurologic.logic import Clause, HasAny, HasWord, RuleSet
from neurologic.logic.rows import Scalar
from neurologic.logic.simplify import RowSets, to_bits
from neurologic.text.templates import BUILT_IN_TEMPLATES, Template, exists, needs_pair
from neurologic.text.words import folded, spellings

Rankings = Mapping[Scalar, list[str]]  # each class's words, the best first

MIN_FLIPS = 3
TOO_LITTLE, NEVER_TESTED = "too little", "never tested"
CAUSAL, FLIPS_RULES = "causal", "flips the rules"
_MIN_RATE = 0.15
_NO_SHIFT = 0.01
_MIN_RULE_RATE = 0.05  # lower, since a word must also be precise to become a clause
_GREEDY_WORDS = 50


@dataclass
class Evidence:
    """The masked occurrences with their results, and the templates that each matches."""

    results: pd.DataFrame
    matches: pd.DataFrame
    labels: Sequence[Scalar]
    idf: pd.Series
    by_network: bool

    def tested(self, label: Scalar) -> pd.DataFrame:
        return self.results[self.results["applies"] & (self.results["class"] == label)]

    def anywhere(self, label: Scalar) -> pd.DataFrame:
        return self._count(self.tested(label).assign(template="exists"))

    def by_template(self, tested: pd.DataFrame) -> pd.DataFrame:
        templates, rows = self.matches.loc[tested.index].to_numpy().T.nonzero()
        return self._count(tested.iloc[rows].assign(template=self.matches.columns[templates]))

    def by_class(self) -> pd.DataFrame:
        return stacked({c: self.by_template(self.tested(c)) for c in self.labels}, ["class"])

    def by_predicate(self, names: Mapping[Scalar, list[str]], table: pd.DataFrame) -> pd.DataFrame:
        parts = {}
        for label in self.labels:
            of_class = self.results[self.results["class"] == label]
            for j, name in enumerate(names.get(label, ())):
                held = of_class[table[name].to_numpy()[of_class["row"]]]
                lost = held.get(f"lost_{j}", False)  # the column is absent if nothing was masked
                parts[name, label] = self.by_template(held.assign(flipped=np.bool_(lost)))
        parts = parts or {("", self.labels[0]): self.by_template(self.results[:0])}  # its columns
        # These flips show no cause, since the network may not use the predicate.
        return graded(stacked(parts, ["predicate", "class"]), by_network=False)

    def by_clause(self, rules: RuleSet, table: pd.DataFrame) -> pd.DataFrame:
        deciding = rules.decide(table)
        parts: dict[tuple[int, Scalar], pd.DataFrame] = {}
        for label in self.labels:
            tested = self.tested(label)
            for index, clause in enumerate(rules.clauses):
                is_decided = (deciding[tested["row"]] == index) & (clause.label == label)
                if is_decided.any() or not parts:  # one table at least, to give the columns
                    parts[index, label] = self.by_template(tested[is_decided])
        return stacked(parts, ["clause", "class"])

    def by_word(
        self, occurrences: Mapping[Scalar, pd.DataFrame], listed: Collection[str], top: Rankings
    ) -> pd.DataFrame:
        parts = {c: _every_word(self.anywhere(c), occurrences[c], listed, top[c]) for c in top}
        return stacked(parts, ["class"]).astype({"word": str})

    def by_tenth(self) -> pd.DataFrame:
        cells = {c: self.tested(c).groupby(["word", "tenth"], observed=True) for c in self.labels}
        return stacked({label: _rates(groups) for label, groups in cells.items()}, ["class"])

    def causal_conditions(
        self, label: Scalar, templates: Mapping[str, Template], match: str
    ) -> list[HasWord | HasAny]:
        """Return the words that flip, with a template only where that clearly raises the rate."""
        overall = self.anywhere(label)
        counts = self.by_template(self.tested(label))
        if match == "first" and "exists" in templates:  # in a rule, it means anywhere
            counts = pd.concat([counts[counts["template"] != "exists"], overall], ignore_index=True)
        causal = counts[counts["rate"] >= _MIN_RULE_RATE]
        if (counts["template"] == "exists").any():
            anywhere = overall.set_index("word")["rate"].reindex(causal["word"]).to_numpy()
            placed = _is_causal(causal, MIN_FLIPS) & (causal["rate_low"] > anywhere)
            # On the wrong side of a pair a word may go with another class, which no rate shows.
            on_a_side = causal["template"].map(needs_pair).astype(bool)
            causal = causal[(causal["template"] == "exists") | on_a_side | placed]
        custom = {name: t for name, t in templates.items() if BUILT_IN_TEMPLATES.get(name) is not t}
        return [
            condition_on(word, name, custom.get(name))
            for word, name in zip(causal["word"], causal["template"], strict=True)
            if name == "exists" or " " not in word  # a rule can place only a single word
        ]

    def _count(self, tested: pd.DataFrame) -> pd.DataFrame:
        groups = tested.groupby(["word", "template"], observed=True, sort=False)
        counts = _rates(groups)
        counts["rate_low"] = wilson_low(counts["flips"], counts["total"])
        counts["score"] = counts["rate"] * self.idf.loc[counts["word"]].to_numpy()
        if self.by_network:
            counts["shift"] = groups["shift"].mean().to_numpy()
            counts["rule_flips"] = groups["rules_flipped"].sum().to_numpy()
        counts = counts.sort_values(["score", "flips", "word"], ascending=[False, False, True])
        return graded(counts.reset_index(drop=True), self.by_network)


def _rates(groups: DataFrameGroupBy) -> pd.DataFrame:
    rates = groups["flipped"].agg(flips="sum", total="size", rate="mean")
    return rates.reset_index().astype({"word": str})


def stacked(parts: Mapping, names: list[str]) -> pd.DataFrame:
    """Join tables, with their keys as the first columns."""
    return pd.concat(parts, names=names).reset_index(names).reset_index(drop=True)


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


def _every_word(
    overall: pd.DataFrame, occurrences: pd.DataFrame, listed: Collection[str], top: Sequence[str]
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
    table = graded(table, by_network="shift" in table)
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
        label, condition = pool[best]
        clauses.append(Clause((condition,), label))
        left &= ~rows[best]  # so it cannot be chosen again
    unworded = [label for label in class_rows if label not in candidates] or list(class_rows)
    default = max(unworded, key=lambda label: sets.weight(class_rows[label] & left))
    return [*clauses, Clause((), default)]
