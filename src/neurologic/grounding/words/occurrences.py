"""Choosing which words to mask, masking them, and recording what flipped.

Occurrences are the rows of a DataFrame: the text's ``row``, the ``word``, its ``start`` and
``end``, and the ``tenth`` of the text that it stands in.
"""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from neurologic._progress import progress_bar
from neurologic.logic import RuleSet
from neurologic.logic.templates import Template, locate
from neurologic.logic.words import Word, find_words
from neurologic.networks.masking import Case
from neurologic.networks.word_masking import WordMasking
from neurologic.predicates.probe import Probe

FLIPS = ("class", "clause", "predicate")
_CHUNK_TEXTS = 256
_SHARD_CASES = 512
_TESTS_PER_WORD = 24  # under a budget; enough to tell a rate of 0.15 from none


def find_occurrences(texts: Sequence[str], masking: WordMasking) -> pd.DataFrame:
    """List every word that the network sees."""
    vocabulary: dict[str, int] = {}
    numbers = array("i")
    for first in range(0, len(texts), _CHUNK_TEXTS):
        chunk = texts[first : first + _CHUNK_TEXTS]
        words = [find_words(text) for text in chunk]
        for offset, seen in enumerate(masking.maskable(chunk, words)):
            kept = list(compress(words[offset], seen))
            for place, word in enumerate(kept):
                code = vocabulary.setdefault(word.text, len(vocabulary))
                tenth = int(10 * (place + 0.5) / len(kept))
                numbers.extend((first + offset, code, word.start, word.end, tenth))
    columns = ["row", "word", "start", "end", "tenth"]
    frame = pd.DataFrame(np.array(numbers, dtype=np.int32).reshape(-1, 5), columns=columns)
    return frame.assign(word=pd.Categorical.from_codes(frame["word"], list(vocabulary)))


def texts_per_word(occurrences: pd.DataFrame) -> pd.Series:
    return occurrences.groupby("word", observed=False)["row"].nunique()


def within_budget(
    own: pd.DataFrame, in_all: pd.Series, in_class: np.ndarray, budget: float
) -> pd.DataFrame:
    """Keep a share of one class's occurrences: a few of each of its most typical words."""
    share = in_class.mean()
    excess = (texts_per_word(own) - share * in_all) / np.sqrt(in_all.clip(lower=1))
    by_word = own.groupby("word", observed=True)["row"]
    place, count = by_word.cumcount(), by_word.transform("size")
    spread = own[(place * _TESTS_PER_WORD) % count < _TESTS_PER_WORD]  # evenly over the texts
    costs = spread["word"].value_counts(sort=False)
    costs = costs.iloc[np.argsort(-excess.to_numpy(), kind="stable")]
    costs = costs[costs > 0]
    affordable = costs.index[costs.cumsum() - costs < budget * len(own)]
    return spread[spread["word"].isin(affordable)]


@dataclass
class Flips:
    """Per occurrence: whether the test applies and whether it flipped, overall and by predicate."""

    applies: np.ndarray
    flipped: np.ndarray
    held: np.ndarray
    lost: np.ndarray


@dataclass
class Experiment:
    """Masks words in some texts, and judges each result against the unmasked text."""

    probe: Probe
    masking: WordMasking
    rules: RuleSet
    table: pd.DataFrame
    texts: Sequence[str]
    flip: str

    def run(self, groups: dict[Any, pd.DataFrame]) -> dict[Any, Flips]:
        """Mask each class's occurrences, which ``in_running_order`` has sorted."""
        shards = [
            (label, slice(start, start + _SHARD_CASES))
            for label, cases in groups.items()
            for start in range(0, len(cases), _SHARD_CASES)
        ]
        cases = (self._cases(groups[label].iloc[at]) for label, at in shards)
        results = self.masking.run(cases, len(shards))

        names, owned = list(self.probe.conditions), self.probe.names_by_class()
        labels = np.array([clause.label for clause in self.rules.clauses])
        before, truth = self.rules.decide(self.table), self.table.to_numpy(dtype=bool)
        flips = {}
        for label, group in groups.items():
            rows = group["row"].to_numpy()
            held = truth[:, [names.index(name) for name in owned[label]]][rows]
            applies = held.any(1) if self.flip == "predicate" else labels[before[rows]] == label
            flips[label] = Flips(applies, np.zeros_like(applies), held, np.zeros_like(held))
        for (label, at), masked in zip(shards, results, strict=True):
            found, table = flips[label], pd.DataFrame(masked.values, columns=names)
            found.lost[at] = found.held[at] & ~table[owned[label]].to_numpy()
            if self.flip == "predicate":
                changed = found.lost[at].any(1)
            elif self.flip == "clause":
                changed = self.rules.decide(table) != before[groups[label]["row"].iloc[at]]
            else:
                changed = self.rules.predict(table) != label
            found.flipped[at] = found.applies[at] & changed
        return flips

    def in_running_order(self, occurrences: pd.DataFrame) -> pd.DataFrame:
        """Sort by the length of the text, so that each shard fills its batches."""
        rows = np.unique(occurrences["row"])
        lengths = self.masking.lengths([self.texts[row] for row in rows])
        length = lengths[np.searchsorted(rows, occurrences["row"])]
        return occurrences.iloc[np.argsort(length, kind="stable")].reset_index(drop=True)

    def _cases(self, occurrences: pd.DataFrame) -> list[Case]:
        return [(self.texts[row], word) for row, word in _words(occurrences)]


def _words(occurrences: pd.DataFrame) -> Iterator[tuple[int, Word]]:
    columns = (occurrences[name].tolist() for name in ("row", "word", "start", "end"))
    return ((row, Word(*word)) for row, *word in zip(*columns, strict=True))


def match_templates(
    occurrences: pd.DataFrame, texts: Sequence[str], templates: Sequence[Template], nlp: Any
) -> np.ndarray:
    """Return which templates each occurrence matches. Those of one text must be consecutive."""
    starts = np.flatnonzero(np.diff(occurrences["row"], prepend=-1, append=-1))
    held = np.zeros((len(occurrences), len(templates)), dtype=bool)
    with progress_bar("Parsing", len(occurrences), "word") as bar:
        for first in range(0, len(starts) - 1, _CHUNK_TEXTS):
            at = slice(starts[first], starts[min(first + _CHUNK_TEXTS, len(starts) - 1)])
            words: dict[int, list[Word]] = {}
            for row, word in _words(occurrences.iloc[at]):
                words.setdefault(row, []).append(word)
            chunk = [texts[row] for row in words]
            held[at] = np.concatenate(list(locate(chunk, list(words.values()), templates, nlp)))
            bar.update(at.stop - at.start)
    return held
