"""The two forms of a lexicon, and their fidelity as a function of the number of words."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from neurologic._utils.progress import progress_bar
from neurologic._utils.warn import warn
from neurologic.grounding.lexicon.candidates import Candidates
from neurologic.grounding.lexicon.grouping import Grouping
from neurologic.grounding.lexicon.listing import Listing
from neurologic.grounding.lexicon.points import whole_points
from neurologic.grounding.lexicon.sets import FindLines, SetSearch
from neurologic.grounding.lexicon.teacher import Teacher
from neurologic.grounding.lexicon.training_set import TrainingSet
from neurologic.logic import Clause
from neurologic.rules.measures import balanced_agreement


class PointsForm:
    correction = 0.35  # the prior standard deviation of the teacher's per-entry corrections
    sizes = (10, 30, 100, 300, 1000, 3000, 10_000, None)

    def fit(self, teacher: Teacher, training_set: TrainingSet, max_words: int | None) -> Teacher:
        return whole_points(teacher, training_set, max_words)

    def publish(
        self, teacher: Teacher, training_set: TrainingSet, listing: Listing, max_words: int | None
    ) -> tuple[list[Clause], pd.DataFrame]:
        return listing.of_points(self.fit(teacher, training_set, max_words), training_set.commonest)


@dataclass
class SetsForm:
    find_lines: FindLines
    rng: np.random.Generator
    correction = 0.12  # less, since the search for sets reads the real texts a second time
    sizes = (10, 50, 200, 1000)  # fewer, since each takes seconds

    def fit(self, teacher: Teacher, training_set: TrainingSet, max_words: int | None) -> Grouping:
        return SetSearch(teacher, training_set, max_words, self.find_lines, self.rng).best()

    def publish(
        self, teacher: Teacher, training_set: TrainingSet, listing: Listing, max_words: int | None
    ) -> tuple[list[Clause], pd.DataFrame]:
        return listing.of_sets(self.fit(teacher, training_set, max_words), teacher)


Form = PointsForm | SetsForm


def words_curve(
    form: Form,
    teacher: Teacher,
    candidates: Candidates,
    training: TrainingSet,
    held_out: TrainingSet,
    max_words: int | None,
) -> pd.DataFrame:
    """Measure held-out fidelity at growing word limits. ``chosen`` marks the user's limit."""
    real = held_out.take(held_out.is_real)
    bags = real.bags.multiply(candidates.known_without(training.counts, real.counts)).tocsr()
    caps = sorted({size or np.inf for size in (*form.sizes, max_words)})
    records = []
    with progress_bar("Measuring by size", len(caps), "size") as bar:
        for cap in caps:
            fitted = form.fit(teacher, training, None if cap == np.inf else int(cap))
            predicted = fitted.predict(bags)
            fidelity = np.average(predicted == real.codes, weights=real.weights)
            records.append((fitted.n_words, fidelity, balanced_agreement(real.codes, predicted)))
            bar.update()
            if fitted.n_words < cap / 2:
                break
    curve = pd.DataFrame(records, columns=["words", "fidelity", "balanced_fidelity"])
    curve["texts"] = len(real)
    curve["baseline"] = np.average(real.codes == training.commonest, weights=real.weights)
    return curve.assign(chosen=curve.index == min(caps.index(max_words or np.inf), len(curve) - 1))


def warn_if_no_better_than_a_constant(curve: pd.DataFrame) -> None:
    chosen = curve[curve["chosen"]].iloc[0]
    error = np.sqrt(chosen["fidelity"] * (1 - chosen["fidelity"]) / chosen["texts"])
    if chosen["fidelity"] - error <= chosen["baseline"] < 1 and chosen["words"]:
        warn(
            f"On {chosen['texts']} held-out texts, fidelity is {chosen['fidelity']:.0%} for the "
            f"lexicon and {chosen['baseline']:.0%} for a constant, so its words may be noise. "
            "Pass more texts, or check whether the network relies on punctuation or length."
        )
