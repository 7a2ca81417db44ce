"""The two forms of a lexicon, and their fidelity as a function of the number of words."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from neurologic._utils.progress import progress_bar
from neurologic._utils.warn import warn
from neurologic.grounding.lexicon.grouping import Grouping
from neurologic.grounding.lexicon.points import whole_points
from neurologic.grounding.lexicon.sets import SetSearch
from neurologic.grounding.lexicon.teacher import Teacher
from neurologic.grounding.lexicon.training_set import TrainingSet
from neurologic.rules.measures import balanced_agreement

# Sets get fewer sizes, since each takes seconds.
_SIZES = {"points": (10, 30, 100, 300, 1000, 3000, 10_000, None), "sets": (10, 50, 200, 1000)}


@dataclass
class Form:
    name: str
    max_clauses: int | None
    rng: np.random.Generator

    def distil(self, teacher: Teacher, data: TrainingSet, size: int | None) -> Teacher | Grouping:
        """Reduce the teacher to whole points, or to clauses over sets, of up to ``size`` words."""
        if self.name == "points":
            return whole_points(teacher, data, size)
        return SetSearch(teacher, data, size, self.max_clauses, self.rng).best()

    def size_curve(
        self, teacher: Teacher, training: TrainingSet, held_out: TrainingSet, max_words: int | None
    ) -> pd.DataFrame:
        """Measure held-out fidelity at growing word limits. ``chosen`` marks the user's limit."""
        real = held_out.take(held_out.is_real)
        is_known = training.candidates.known_without(training.counts, real.counts)
        bags = real.bags.multiply(is_known).tocsr()
        caps = sorted({size or np.inf for size in (*_SIZES[self.name], max_words)})
        records = []
        with progress_bar("Measuring by size", len(caps), "size") as bar:
            for cap in caps:
                fitted = self.distil(teacher, training, None if cap == np.inf else int(cap))
                predicted = fitted.predict(bags)
                fidelity = np.average(predicted == real.codes, weights=real.weights)
                balanced = balanced_agreement(real.codes, predicted)
                records.append((fitted.n_words, fidelity, balanced))
                bar.update()
                if fitted.n_words < cap / 2:
                    break
        curve = pd.DataFrame(records, columns=["words", "fidelity", "balanced_fidelity"])
        curve["texts"] = len(real)
        curve["baseline"] = np.average(real.codes == training.commonest, weights=real.weights)
        chosen = min(caps.index(max_words or np.inf), len(curve) - 1)
        _warn_if_no_better_than_a_constant(curve.iloc[chosen])
        return curve.assign(chosen=curve.index == chosen)


def _warn_if_no_better_than_a_constant(row: pd.Series) -> None:
    error = np.sqrt(row["fidelity"] * (1 - row["fidelity"]) / row["texts"])
    if row["fidelity"] - error <= row["baseline"] < 1 and row["words"]:
        warn(
            f"On {row['texts']:.0f} held-out texts, fidelity is {row['fidelity']:.0%} for the "
            f"lexicon and {row['baseline']:.0%} for a constant, so its words may be noise. "
            "Pass more texts, or check whether the network relies on punctuation or length."
        )
