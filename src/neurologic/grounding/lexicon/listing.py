"""From numbered entries, sets and classes to the clauses and the table that a user reads."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from neurologic.grounding.lexicon.candidates import Candidates
from neurologic.grounding.lexicon.grouping import NO_SET, Grouping
from neurologic.grounding.lexicon.points import importance
from neurologic.grounding.lexicon.teacher import Teacher
from neurologic.logic import Clause, HasAny, HasWord, Points
from neurologic.rules.points import clauses_for

_STRENGTHS = {
    2: ("strong", "weak"),
    3: ("strong", "medium", "weak"),
    4: ("strongest", "strong", "medium", "weak"),
}


@dataclass(eq=False)
class Listing:
    candidates: Candidates
    counts: np.ndarray  # of the training texts that hold each entry
    labels: np.ndarray
    names: Sequence[str]  # of the classes

    def of_points(self, points: Teacher, default: int) -> tuple[list[Clause], pd.DataFrame]:
        labels = self.labels.tolist()
        at, codes = points.weights.nonzero()
        given = points.weights[at, codes]
        worth = np.sign(given) * importance(np.c_[given, 0 * given], self._expected(at))
        table = self._table(at, codes, given, worth, points)
        if not len(table):
            return [Clause((), labels[default])], table
        awards = {}
        for name, label in zip(self.names, self.labels, strict=True):
            own = table[table["class"] == label]
            awards[name] = dict(zip(own["word"].tolist(), own["points"].tolist(), strict=True))
        start = dict(zip(self.names, points.start.tolist(), strict=True))
        scores = Points(awards, start, tuple(table["word"][table["unseen"]].unique().tolist()))
        return clauses_for(scores, labels, default), table

    def of_sets(self, grouping: Grouping, teacher: Teacher) -> tuple[list[Clause], pd.DataFrame]:
        at = np.flatnonzero(grouping.sets != NO_SET)
        at = at[np.argsort(-self._expected(at), kind="stable")]
        members = {one: at[grouping.sets[at] == one] for one in grouping.used}
        sets = self._describe(grouping, members, teacher)
        has = {one: self._condition(sets["name"][one], own) for one, own in members.items()}
        lacks = {one: ~condition for one, condition in has.items()}
        clauses = [line.to_clause(has, lacks, self.labels) for line in grouping.lines]
        own = sets.loc[grouping.sets[at]]
        worth = importance(teacher.weights[at], self._expected(at))
        codes, points = own[["code", "points"]].to_numpy(int).T
        table = self._table(at, codes, points, worth, teacher)
        names = dict(zip(self.candidates.entries[at], own["name"], strict=True))
        return clauses, table.assign(set=table["word"].map(names))

    def _describe(
        self, grouping: Grouping, members: dict[int, np.ndarray], teacher: Teacher
    ) -> pd.DataFrame:
        """Give each set a class, a name, and as points its place from the end of the class's."""
        by_class = defaultdict(list)
        names, records = {}, {}
        for one, own in members.items():
            speaks_for = [line.code for line in grouping.lines if one in line.present]
            by_class[(speaks_for or [int(teacher.weights[own].sum(0).argmax())])[0]].append(one)
            commonest = self.candidates.entries[own[0]]
            names[one] = commonest if len(own) == 1 else f"like {commonest}"
        for code, sets in by_class.items():
            leading = [line.present for line in grouping.lines if line.code == code]
            alone = [one for one in sets if (one,) in leading and len(members[one]) > 1]
            strengths = _STRENGTHS.get(len(alone), range(1, len(alone) + 1))
            for one, strength in zip(alone, strengths, strict=True):
                names[one] = self.names[code] + (f", {strength}" if len(alone) > 1 else "")
            for place, one in enumerate(sets):
                records[one] = code, len(sets) - place, names[one]
        return pd.DataFrame.from_dict(records, "index", columns=["code", "points", "name"])

    def _condition(self, name: str, at: np.ndarray) -> HasAny | HasWord:
        entries = self.candidates.entries[at]
        unseen = entries[self.counts[at] == 0]
        if len(entries) == 1 and entries[0].isascii() and entries[0].isalnum() and unseen.empty:
            return HasWord(entries[0])
        return HasAny(name, tuple(entries), tuple(unseen))

    def _table(
        self,
        at: np.ndarray,
        codes: np.ndarray,
        points: np.ndarray,
        worth: np.ndarray,
        teacher: Teacher,
    ) -> pd.DataFrame:
        """List by class, with the entries that matter most to it first."""
        net = self.candidates.net_weights(at, teacher.weights)
        own = net[np.arange(len(at)), codes]
        table = pd.DataFrame(
            {
                "word": pd.array(self.candidates.entries[at].tolist(), dtype=str),
                "class": self.labels[codes],
                "points": points,
                "texts": self.counts[at].astype(int),
                "unseen": self.counts[at] == 0,
                "favours": (own == net.max(1)) & (own > net.min(1)),
            }
        )
        return table.iloc[np.lexsort((-worth, codes))].reset_index(drop=True)

    def _expected(self, at: np.ndarray) -> np.ndarray:
        return self.candidates.expected(self.counts)[at]
