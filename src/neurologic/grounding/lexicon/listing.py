"""From numbered entries, sets and classes to the clauses and the table that a user reads."""

from collections import defaultdict

import numpy as np
import pandas as pd

from neurologic.grounding.lexicon.grouping import NO_SET, Grouping
from neurologic.grounding.lexicon.points import importance
from neurologic.grounding.lexicon.teacher import Teacher
from neurologic.grounding.lexicon.training_set import TrainingSet
from neurologic.logic import Clause, HasAny, HasWord, Points
from neurologic.predicates.classes import Classes
from neurologic.rules.points import clauses_for

_STRENGTHS = {
    2: ("strong", "weak"),
    3: ("strong", "medium", "weak"),
    4: ("strongest", "strong", "medium", "weak"),
}


class Listing:
    def __init__(self, training_set: TrainingSet, labels: np.ndarray, classes: Classes) -> None:
        self.data = training_set
        self.entries = training_set.candidates.entries
        self.labels = labels
        self.names = [_bracketed_name(classes.name_of(label)) for label in labels.tolist()]

    def of_points(self, points: Teacher) -> tuple[list[Clause], pd.DataFrame]:
        default = self.data.commonest
        labels = self.labels.tolist()
        indices, codes = points.weights.nonzero()
        given = points.weights[indices, codes]
        priority = np.sign(given) * importance(np.c_[given, 0 * given], self.data.expected[indices])
        table = self._table(indices, codes, given, priority, points)
        if not len(table):
            return [Clause((), labels[default])], table
        awards = {}
        for name, label in zip(self.names, self.labels, strict=True):
            rows = table[table["class"] == label]
            awards[name] = dict(zip(rows["word"].tolist(), rows["points"].tolist(), strict=True))
        start = dict(zip(self.names, points.start.tolist(), strict=True))
        scores = Points(awards, start, tuple(table["word"][table["unseen"]].unique().tolist()))
        return clauses_for(scores, labels, default), table

    def of_sets(self, grouping: Grouping, teacher: Teacher) -> tuple[list[Clause], pd.DataFrame]:
        indices = np.flatnonzero(grouping.sets != NO_SET)
        indices = indices[np.argsort(-self.data.expected[indices], kind="stable")]
        members = {n: indices[grouping.sets[indices] == n] for n in grouping.used}
        sets = self._describe(grouping, members, teacher)
        has = {n: self._condition(sets["name"][n], ids) for n, ids in members.items()}
        lacks = {n: ~condition for n, condition in has.items()}
        clauses = [clause.to_clause(has, lacks, self.labels) for clause in grouping.clauses]
        described = sets.loc[grouping.sets[indices]]
        priority = importance(teacher.weights[indices], self.data.expected[indices])
        codes, points = described[["code", "points"]].to_numpy(int).T
        table = self._table(indices, codes, points, priority, teacher)
        names = dict(zip(self.entries[indices], described["name"], strict=True))
        return clauses, table.assign(set=table["word"].map(names))

    def _describe(
        self, grouping: Grouping, members: dict[int, np.ndarray], teacher: Teacher
    ) -> pd.DataFrame:
        """Give each set a class, a name, and points that count up from its class's last set."""
        by_class = defaultdict(list)
        names, records = {}, {}
        for n, ids in members.items():
            codes = [clause.code for clause in grouping.clauses if n in clause.present]
            by_class[(codes or [int(teacher.weights[ids].sum(0).argmax())])[0]].append(n)
            commonest = self.entries[ids[0]]
            names[n] = commonest if len(ids) == 1 else f"like {commonest}"
        for code, sets in by_class.items():
            leading = [clause.present for clause in grouping.clauses if clause.code == code]
            alone = [n for n in sets if (n,) in leading and len(members[n]) > 1]
            strengths = _STRENGTHS.get(len(alone), range(1, len(alone) + 1))
            for n, strength in zip(alone, strengths, strict=True):
                names[n] = self.names[code] + (f", {strength}" if len(alone) > 1 else "")
            for place, n in enumerate(sets):
                records[n] = code, len(sets) - place, names[n]
        return pd.DataFrame.from_dict(records, "index", columns=["code", "points", "name"])

    def _condition(self, name: str, indices: np.ndarray) -> HasAny | HasWord:
        entries = self.entries[indices]
        unseen = entries[self.data.counts[indices] == 0]
        if len(entries) == 1 and entries[0].isascii() and entries[0].isalnum() and unseen.empty:
            return HasWord(entries[0])
        return HasAny(name, tuple(entries), tuple(unseen))

    def _table(
        self,
        indices: np.ndarray,
        codes: np.ndarray,
        points: np.ndarray,
        priority: np.ndarray,
        teacher: Teacher,
    ) -> pd.DataFrame:
        """List by class. Entries that favour it come first, and of those the most important."""
        net = self.data.candidates.net_weights(indices, teacher.weights)
        for_class = net[np.arange(len(indices)), codes]
        columns = {
            "word": pd.array(self.entries[indices].tolist(), dtype=str),
            "class": self.labels[codes],
            "points": points,
            "texts": self.data.counts[indices].astype(int),
            "unseen": self.data.counts[indices] == 0,
            "favours": (for_class == net.max(1)) & (for_class > net.min(1)),
        }
        order = np.lexsort((-priority, ~columns["favours"], codes))
        return pd.DataFrame(columns).iloc[order].reset_index(drop=True)


def _bracketed_name(name: object) -> str:
    """Sets print as [name], where a number or a band would look like an index or an interval."""
    return str(name) if isinstance(name, str) and name.strip()[:1].isalpha() else f"class {name}"
