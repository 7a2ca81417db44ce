"""Word ablation: masking each chosen word, and comparing the result with the unmasked text."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from neurologic._utils.warn import warn
from neurologic.data.inputs import as_passages
from neurologic.grounding.tokens.occurrences import to_mask, words_of
from neurologic.logic import RuleSet
from neurologic.models.interventions.masking import Outcome
from neurologic.models.interventions.word_masking import WordMasking
from neurologic.predicates.predicate_set import PredicateSet
from neurologic.predicates.truth_table import TruthTable

FLIPS = ("class", "clause", "predicate", "network")
_SAMPLE = 200
_NEARLY_ALL = 0.9
_FEWEST_TO_JUDGE = 20
# The columns that masking adds. So does lost_j: whether the class's j-th predicate turned false.
_RESULTS = {
    "applies": False,  # whether the flip test applies to the occurrence
    "flipped": False,
    "outcome": 0,  # the class afterwards, by its position
    "rules_flipped": False,
    "network_flipped": False,  # this and the next need a full forward pass
    "shift": np.nan,  # in the probability of the network's predicted class
}


@dataclass
class Experiment:
    predicate_set: PredicateSet
    masking: WordMasking
    rules: RuleSet
    table: TruthTable
    flip: str

    def __post_init__(self) -> None:
        provenance = self.table.provenance
        assert provenance is not None
        self._texts = as_passages(provenance.rows)
        self._deciding = self.rules.decide(self.table)
        self._by_rules = self.rules.predict(self.table)
        self._by_network = provenance.predictions
        if self._by_network is not None:
            self._probabilities = provenance.network_probabilities()
        # The class of each unmasked text, according to what the flip test watches.
        self._unmasked = self._by_rules
        if self.flip == "network" and self._by_network is not None:
            self._unmasked = self._by_network

    def in_running_order(self, occurrences: pd.DataFrame) -> pd.DataFrame:
        """Return those to mask, by the length of the text, so that each shard fills its batches."""
        chosen = to_mask(occurrences)
        rows, positions = np.unique(chosen["row"], return_inverse=True)
        lengths = self.masking.lengths([self._texts[row] for row in rows])
        return chosen.iloc[np.argsort(lengths[positions], kind="stable")]

    def run(self, occurrences: pd.DataFrame) -> pd.DataFrame:
        """Mask each occurrence, test whether its text keeps its ``class``, and add the results."""
        size = self.masking.network.sizes.shard_cases
        groups = (group for _, group in occurrences.groupby("class", sort=False))
        shards = [group.iloc[i : i + size] for group in groups for i in range(0, len(group), size)]
        texts = {row: self._texts[row] for row in occurrences["row"].unique().tolist()}
        truncated = {row: self.masking.truncated_parts(text) for row, text in texts.items()}
        cases = (
            [(texts[row], [word, *truncated[row]]) for row, word in words_of(shard)]
            for shard in shards
        )
        outcomes = zip(shards, self.masking.run(cases, len(shards)), strict=True)
        results = [self._compared(shard, outcome) for shard, outcome in outcomes]
        return pd.concat(results or [occurrences.assign(**_RESULTS)])

    def run_with_control(self, chosen: pd.DataFrame, everything: pd.DataFrame) -> pd.DataFrame:
        """Mask the words. If the model reacts to the mask token itself, delete them instead."""
        results = self.run(chosen)
        name = self._class_of_the_mask(results, everything)
        if name is not None and self.masking.description != "deleted":
            self.masking.deletes = True
            return self.run_with_control(chosen, everything)
        if name is not None:
            warn(
                f"Deleting nearly any word turns a text into {name!r}, so the flips do not tell "
                "words apart. The model may need them all, or rely on text length."
            )
        return results

    def run_on_any_class(self, occurrences: pd.DataFrame) -> pd.DataFrame:
        """Mask what can be masked, and add ``flipped`` and ``shift`` to every occurrence."""
        results = self.run(self._with_class(self.in_running_order(occurrences)))
        flipped = results["flipped"].reindex(occurrences.index, fill_value=False)
        return occurrences.assign(flipped=flipped, shift=results["shift"])

    def confirm(self, results: pd.DataFrame) -> pd.DataFrame:
        """Check samples of the rules' flips and non-flips against the network's own prediction."""
        groups = results[results["flipped"]], results[results["applies"] & ~results["flipped"]]
        samples = list(map(_sample, groups))
        # So few cases are not worth sending the model to workers again.
        masking = replace(self.masking, decoder=self.predicate_set.predictor.decoder, n_jobs=1)
        by_network = replace(self, masking=masking).run(pd.concat(samples))["network_flipped"]
        frame = pd.DataFrame(index=pd.Index(["flipped", "did not flip"], name="by the rules"))
        frame["maskings"] = list(map(len, groups))
        frame["sampled"] = list(map(len, samples))
        frame["network_flips"] = [by_network.loc[sample.index].sum() for sample in samples]
        return frame.assign(share=frame["network_flips"] / frame["sampled"])

    def _compared(self, shard: pd.DataFrame, outcome: Outcome) -> pd.DataFrame:
        """Add the results to a shard, whose occurrences are all of one class."""
        rows = shard["row"].to_numpy()
        label = shard["class"].iloc[0]
        names = self.predicate_set.names_by_class().get(label, [])
        table = pd.DataFrame(outcome.values, columns=list(self.predicate_set.conditions))
        held = self.table[names].iloc[rows].to_numpy(dtype=bool)
        lost = held & ~table[names].to_numpy(dtype=bool)
        after = self.rules.predict(table)
        results = _RESULTS | {f"lost_{j}": column for j, column in enumerate(lost.T)}
        results["rules_flipped"] = after != self._by_rules[rows]
        if outcome.outputs is not None and self._by_network is not None:
            predicted = self.predicate_set.decode(outcome.outputs)
            results["network_flipped"] = predicted.predictions != self._by_network[rows]
            shifts = (predicted.probabilities - self._probabilities[rows]).astype(float)
            results["shift"] = shifts[np.arange(len(rows)), self._positions(self._by_network[rows])]
            after = predicted.predictions if self.flip == "network" else after
        applies = held.any(1) if self.flip == "predicate" else self._unmasked[rows] == label
        if self.flip == "predicate":
            changed = lost.any(1)
        elif self.flip == "clause":
            changed = self.rules.decide(table) != self._deciding[rows]
        else:
            changed = after != label
        results["outcome"] = self._positions(after)
        return shard.assign(**results).assign(applies=applies, flipped=applies & changed)

    def _class_of_the_mask(self, results: pd.DataFrame, everything: pd.DataFrame) -> object:
        """Return the name of a class into which masking any word turns a text, or None.

        The chosen words may truly all flip to one class, so random words serve as a control.
        """
        if (code := self._common_outcome(results)) is None:
            return None
        classes = self.predicate_set.classes
        maskable = self._with_class(to_mask(everything))
        control = _sample(maskable[maskable["class"] != classes.labels[code]])
        return classes.names[code] if self._common_outcome(self.run(control)) == code else None

    def _common_outcome(self, results: pd.DataFrame) -> int | None:
        """Return the class that nearly all maskings of other classes' texts flip to, if any."""
        tested = results[results["applies"]]
        counts = np.zeros((len(self.predicate_set.classes.labels),) * 2)
        np.add.at(counts, (self._positions(tested["class"]), tested["outcome"]), 1)
        arrived = counts.sum(0) - counts.diagonal()
        of_others = counts.sum() - counts.sum(1)
        is_common = (of_others >= _FEWEST_TO_JUDGE) & (arrived >= _NEARLY_ALL * of_others)
        return int(is_common.argmax()) if is_common.any() else None

    def _with_class(self, occurrences: pd.DataFrame) -> pd.DataFrame:
        return occurrences.assign(**{"class": self._unmasked[occurrences["row"]]})

    def _positions(self, labels: ArrayLike) -> np.ndarray:
        return pd.Index(self.predicate_set.classes.labels).get_indexer(labels)


def _sample(occurrences: pd.DataFrame) -> pd.DataFrame:
    """Draw the same sample in every fit, so that the cache can serve it."""
    indices = np.random.default_rng(0).permutation(len(occurrences))[:_SAMPLE]
    return occurrences.iloc[np.sort(indices)]
