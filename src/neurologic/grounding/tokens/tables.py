"""The paper's tables: flips by class, by predicate, by clause and by place in the text."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from neurologic.grounding.tokens.evidence import Evidence
from neurologic.logic import RuleSet
from neurologic.logic.rows import Scalar


@dataclass
class Tables:
    evidence: dict[Scalar, Evidence]
    min_count: int
    min_score: float

    def by_class(self) -> pd.DataFrame:
        parts = [self._reported(evidence.by_template(), c) for c, evidence in self.evidence.items()]
        return pd.concat(parts, ignore_index=True)

    def by_predicate(self, names: dict[Scalar, list[str]]) -> pd.DataFrame:
        parts = [
            self._reported(evidence.for_predicate(j), label, predicate=name)
            for label, evidence in self.evidence.items()
            for j, name in enumerate(names[label])
        ]
        return pd.concat(parts, ignore_index=True)

    def by_clause(self, rules: RuleSet, deciding: np.ndarray) -> pd.DataFrame:
        parts: list[pd.DataFrame] = []
        for label, evidence in self.evidence.items():
            clause_of = deciding[evidence.occurrences["row"]]
            for index, clause in enumerate(rules.clauses):
                within = evidence.flips.applies & (clause_of == index) & (clause.label == label)
                if within.any() or not parts:  # one table at least, to give the columns
                    parts.append(self._reported(evidence.by_template(within), label, clause=index))
        return pd.concat(parts, ignore_index=True)

    def by_tenth(self) -> pd.DataFrame:
        parts = []
        for label, evidence in self.evidence.items():
            flips = evidence.flips
            tested = evidence.occurrences.assign(**{"class": label, "flipped": flips.flipped})
            cells = tested[flips.applies].groupby(["class", "word", "tenth"], observed=True)
            parts.append(cells["flipped"].agg(flips="sum", total="size", rate="mean").reset_index())
        return pd.concat(parts, ignore_index=True).astype({"word": str})

    def _reported(self, counts: pd.DataFrame, label: Scalar, **keys: Scalar) -> pd.DataFrame:
        kept = (counts["total"] >= self.min_count) & (counts["score"] >= self.min_score)
        keys["class"] = label
        return counts[kept].assign(**keys)[[*keys, *counts.columns]]
