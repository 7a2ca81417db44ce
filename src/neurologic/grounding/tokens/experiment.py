"""Word ablation: masking each chosen word, and comparing the result with the unmasked text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from neurologic.grounding.tokens.occurrences import to_mask, words_of
from neurologic.logic import RuleSet
from neurologic.logic.rows import Scalar
from neurologic.models.interventions.masking import Outcome
from neurologic.models.interventions.word_masking import WordMasking
from neurologic.predicates.predicate_set import PredicateSet
from neurologic.predicates.truth_table import TruthTable

FLIPS = ("class", "clause", "predicate", "network")
_SAMPLE = 200
_NEARLY_ALL = 0.9
_FEWEST_TO_JUDGE = 20

Groups = dict[Scalar, pd.DataFrame]  # the occurrences in each class's texts


@dataclass
class Flips:
    """What happened to each occurrence. The last two fields need a full forward pass."""

    applies: np.ndarray  # whether the flip test applies to it
    flipped: np.ndarray
    held: np.ndarray  # whether each of the class's predicates held before masking
    lost: np.ndarray  # and whether masking turned it false
    outcome: np.ndarray  # the class afterwards, by its position
    rules_flipped: np.ndarray
    network_flipped: np.ndarray
    shift: np.ndarray  # in the probability of the network's predicted class


@dataclass
class Experiment:
    predicate_set: PredicateSet
    masking: WordMasking
    rules: RuleSet
    table: TruthTable
    texts: Sequence[str]
    flip: str

    def __post_init__(self) -> None:
        assert self.table.provenance is not None
        self._provenance = self.table.provenance
        self._by_rules = self.rules.predict(self.table)
        self._by_network = self._provenance.predictions
        # The class of each unmasked text, according to what the flip test watches.
        self.judged = self._by_rules
        if self.flip == "network" and self._by_network is not None:
            self.judged = self._by_network

    def run(self, groups: Groups) -> dict[Scalar, Flips]:
        """Mask each class's occurrences, which ``in_running_order`` has sorted."""
        flips = {label: self._before(label, group) for label, group in groups.items()}
        deciding = self.rules.decide(self.table)
        for label, part, outcome in self._shards(groups):
            result = flips[label]
            rows = groups[label]["row"].to_numpy()[part]
            table = pd.DataFrame(outcome.values, columns=list(self.predicate_set.conditions))
            holds = table[self._predicates(label)].to_numpy(dtype=bool)
            result.lost[part] = result.held[part] & ~holds
            after = self.rules.predict(table)
            result.rules_flipped[part] = after != self._by_rules[rows]
            if outcome.outputs is not None and self._by_network is not None:
                predicted = self.predicate_set.decode(outcome.outputs)
                result.network_flipped[part] = predicted.predictions != self._by_network[rows]
                cells = np.arange(len(rows)), self._positions(self._by_network[rows])
                result.shift[part] = (predicted.probabilities - self._probabilities[rows])[cells]
                after = predicted.predictions if self.flip == "network" else after
            result.outcome[part] = self._positions(after)
            if self.flip == "predicate":
                changed = result.lost[part].any(1)
            elif self.flip == "clause":
                changed = self.rules.decide(table) != deciding[rows]
            else:
                changed = after != label
            result.flipped[part] = result.applies[part] & changed
        return flips

    def each(self, occurrences: pd.DataFrame) -> pd.DataFrame:
        """Mask what can be masked, in texts of any class, and add ``flipped`` and ``shift``."""
        chosen = self.in_running_order(to_mask(occurrences).reset_index())
        groups = self._by_class(chosen)
        results = occurrences.assign(flipped=False, shift=np.nan)
        for label, result in self.run(groups).items():
            results.loc[groups[label]["index"], "flipped"] = result.flipped
            results.loc[groups[label]["index"], "shift"] = result.shift
        return results

    def in_running_order(self, occurrences: pd.DataFrame) -> pd.DataFrame:
        """Sort by the length of the text, so that each shard fills its batches."""
        rows = np.unique(occurrences["row"])
        lengths = self.masking.lengths([self.texts[row] for row in rows])
        length = lengths[np.searchsorted(rows, occurrences["row"])]
        return occurrences.iloc[np.argsort(length, kind="stable")].reset_index(drop=True)

    def confirm(self, groups: Groups, flips: dict[Scalar, Flips]) -> pd.DataFrame:
        """Check samples of the rules' flips and non-flips against the network's own prediction."""
        tested = pd.concat(
            group.assign(label=label, flipped=flips[label].flipped)[flips[label].applies]
            for label, group in groups.items()
        )
        samples = [_sample(tested[tested["flipped"] == flipped]) for flipped in (True, False)]
        both = pd.concat(samples)
        by_label = {label: both[both["label"] == label] for label in groups}
        # So few cases are not worth sending the model to workers again.
        masking = replace(self.masking, decoder=self.predicate_set.predictor.decoder, n_jobs=1)
        rerun = replace(self, masking=masking).run(by_label)
        by_rules = np.concatenate([group["flipped"] for group in by_label.values()])
        by_network = np.concatenate([result.network_flipped for result in rerun.values()])
        counts = {
            "maskings": [tested["flipped"].sum(), (~tested["flipped"]).sum()],
            "sampled": list(map(len, samples)),
            "network_flips": [by_network[by_rules].sum(), by_network[~by_rules].sum()],
        }
        frame = pd.DataFrame(counts, pd.Index(["flipped", "did not flip"], name="by the rules"))
        return frame.assign(share=frame["network_flips"] / frame["sampled"])

    def class_of_the_mask(self, flips: dict[Scalar, Flips], everything: pd.DataFrame) -> object:
        """Return the name of a class into which masking any word turns a text, or None.

        The chosen words may truly all flip to one class, so random words serve as a control.
        """
        if (code := self._common_outcome(flips)) is None:
            return None
        label = self.predicate_set.classes.labels[code]
        control = _sample(to_mask(everything[self.judged[everything["row"]] != label]))
        is_confirmed = self._common_outcome(self.run(self._by_class(control))) == code
        return self.predicate_set.classes.names[code] if is_confirmed else None

    def _common_outcome(self, flips: dict[Scalar, Flips]) -> int | None:
        """Return the class that nearly all maskings of other classes' texts flip to, if any."""
        counts = np.zeros((len(self.predicate_set.classes.labels),) * 2)
        for label, result in flips.items():
            outcomes = np.bincount(result.outcome[result.applies], minlength=len(counts))
            counts[self._positions([label])[0]] = outcomes
        arrived, left = counts.sum(0) - counts.diagonal(), counts.sum() - counts.sum(1)
        codes = np.flatnonzero((left >= _FEWEST_TO_JUDGE) & (arrived >= _NEARLY_ALL * left))
        return int(codes[0]) if len(codes) else None

    def _by_class(self, occurrences: pd.DataFrame) -> Groups:
        classes = self.judged[occurrences["row"]]
        return {label: occurrences[classes == label] for label in np.unique(classes).tolist()}

    def _before(self, label: Scalar, group: pd.DataFrame) -> Flips:
        rows = group["row"].to_numpy()
        size = len(group)
        held = self.table[self._predicates(label)].to_numpy(dtype=bool)[rows]
        return Flips(
            applies=held.any(1) if self.flip == "predicate" else self.judged[rows] == label,
            flipped=np.zeros(size, dtype=bool),
            held=held,
            lost=np.zeros_like(held),
            outcome=np.zeros(size, dtype=np.int32),
            rules_flipped=np.zeros(size, dtype=bool),
            network_flipped=np.zeros(size, dtype=bool),
            shift=np.full(size, np.nan),
        )

    def _shards(self, groups: Groups) -> Iterator[tuple[Scalar, slice, Outcome]]:
        size = self.masking.network.sizes.shard_cases
        shards = [
            (label, slice(start, start + size))
            for label, cases in groups.items()
            for start in range(0, len(cases), size)
        ]
        rows = {row for group in groups.values() for row in group["row"].unique().tolist()}
        truncated_parts = {row: self.masking.truncated_parts(self.texts[row]) for row in rows}
        words = (words_of(groups[label].iloc[part]) for label, part in shards)
        cases = (
            [(self.texts[row], [word, *truncated_parts[row]]) for row, word in run] for run in words
        )
        for shard, outcome in zip(shards, self.masking.run(cases, len(shards)), strict=True):
            yield *shard, outcome

    def _predicates(self, label: Scalar) -> list[str]:
        return self.predicate_set.names_by_class().get(label, [])

    def _positions(self, labels: ArrayLike) -> np.ndarray:
        return pd.Index(self.predicate_set.classes.labels).get_indexer(labels)

    @cached_property
    def _probabilities(self) -> np.ndarray:
        return self._provenance.network_probabilities()


def _sample(occurrences: pd.DataFrame) -> pd.DataFrame:
    """Draw the same sample in every fit, so that the cache can serve it."""
    indices = np.random.default_rng(0).permutation(len(occurrences))[:_SAMPLE]
    return occurrences.iloc[np.sort(indices)]
