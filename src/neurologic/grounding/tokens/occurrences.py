"""Choosing which words to mask, and keeping the reason for each one that is not.

Occurrences are the rows of a DataFrame: the text's ``row``, the ``word`` or phrase, its ``start``
and ``end``, the ``tenth`` of the text that it stands in, and its ``status``.
"""

from array import array
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import compress

import numpy as np
import pandas as pd

from neurologic._utils.progress import progress_bar
from neurologic.grounding.tokens.protection import Protection
from neurologic.logic.window import blanked
from neurologic.models.interventions.word_masking import WordMasking
from neurologic.predicates.training_words import TrainingWords
from neurologic.text.entries import Passage, n_words
from neurologic.text.templates import Nlp, Template, locate
from neurologic.text.words import Word, find_words, folded, spellings

_CHUNK_TEXTS = 256
_TESTS_PER_WORD = 24  # under a budget; enough to tell a rate of 0.15 from none


class Status(IntEnum):
    """How far an occurrence got on its way to being masked."""

    ABSENT = 0
    UNLISTED = 1
    UNREAD = 2
    PROTECTED = 3
    RARE = 4
    OVER_BUDGET = 5
    MASKED = 6


# Why a word has no result, by the highest status of its occurrences.
REASONS = {
    Status.ABSENT: "in no text of the class",
    Status.UNLISTED: "not in lexicon",
    Status.UNREAD: "cut off, or its text's only word",
    Status.PROTECTED: "under protect",
    Status.RARE: "rarer than min_count",
    Status.OVER_BUDGET: "beyond the budget",
    Status.MASKED: "its texts did not get the class even unmasked",
}


def find_occurrences(
    texts: Sequence[str],
    masking: WordMasking,
    phrases: Collection[str],
    protection: Protection,
    training_words: TrainingWords | None = None,
) -> pd.DataFrame:
    """List every occurrence of a word or of one of the phrases, in the order of the texts.

    With ``training_words``, the private words are left out, and the others get their spelling.
    """
    codes: dict[str, int] = {}
    names: list[str] = []
    by_key = {folded(phrase): phrase for phrase in phrases}
    numbers = array("i")
    for first in range(0, len(texts), _CHUNK_TEXTS):
        chunk = texts[first : first + _CHUNK_TEXTS]
        by_text = [_words_in(text, blanked(text, masking.window), by_key) for text in chunk]
        for offset, is_read in enumerate(masking.maskable(chunk, by_text)):
            words = by_text[offset]
            protected = protection.spans(chunk[offset])
            starts = [word.start for word in compress(words, is_read) if " " not in word.text]
            for word, read in zip(words, is_read, strict=True):
                status = Status.MASKED if read else Status.UNREAD
                if read and any(word.start < end and start < word.end for start, end in protected):
                    status = Status.PROTECTED
                code = codes.setdefault(folded(word.text), len(codes))
                if code == len(names):
                    names.append(word.text)
                tenth = int(10 * (bisect_left(starts, word.start) + 0.5) / max(len(starts), 1))
                numbers.extend((first + offset, code, word.start, word.end, tenth, status))
    columns = ["row", "word", "start", "end", "tenth", "status"]
    frame = pd.DataFrame(np.array(numbers, dtype=np.int32).reshape(-1, 6), columns=columns)
    column = pd.Categorical.from_codes(frame["word"], names)
    if training_words is not None:
        public = list(filter(training_words.is_public, names))
        column = column.set_categories(public).rename_categories(training_words.spelled)
    return frame.assign(word=column).dropna()


def _words_in(text: str, read: str, phrases: dict[str, str]) -> list[Word]:
    """Return the words that are ``read``, then those that are cut off, then the phrases."""
    words = find_words(read)
    if read != text:
        words += [word for word in find_words(text) if read[word.start : word.end].isspace()]
    lengths = sorted(set(map(n_words, phrases)))
    runs = (run for length in lengths for run in Passage(read).mentions(length))
    return words + [run._replace(text=phrases[run.text]) for run in runs if run.text in phrases]


def with_whole_phrases(occurrences: pd.DataFrame) -> pd.DataFrame:
    """Drop the words that stand inside a phrase."""
    phrases = [word for word in occurrences["word"].cat.categories if " " in word]
    is_phrase = occurrences["word"].isin(phrases)
    pairs = occurrences[~is_phrase].reset_index().merge(occurrences[is_phrase], on="row")
    inside = pairs["start_x"].between(pairs["start_y"], pairs["end_y"], inclusive="left")
    return occurrences.drop(index=pairs["index"][inside]).sort_values(["row", "start"])


def texts_per_word(occurrences: pd.DataFrame) -> pd.Series:
    read = occurrences[occurrences["status"] != Status.UNREAD]
    return read.groupby("word", observed=False)["row"].nunique()


def narrowed(group: pd.DataFrame, listed: Collection[str] | None, min_count: int) -> pd.DataFrame:
    """Mark the occurrences of one class that lie outside the lexicon, or are too rare."""
    status = group["status"].to_numpy(copy=True)
    words = group["word"]
    if listed is not None:
        keys = set(map(folded, listed))
        wanted = [word for word in words.cat.categories if not keys.isdisjoint(spellings(word))]
        status[~words.isin(wanted)] = Status.UNLISTED
    counts = words[status == Status.MASKED].value_counts()
    status[(status == Status.MASKED) & words.isin(counts.index[counts < min_count])] = Status.RARE
    return group.assign(status=status)


def within_budget(
    occurrences: pd.DataFrame, in_all: pd.Series, fraction: float, budget: float
) -> pd.DataFrame:
    """Spend the budget on a class's most typical words. The class has ``fraction`` of the texts."""
    maskable = to_mask(occurrences)
    excess = (texts_per_word(maskable) - fraction * in_all) / np.sqrt(in_all.clip(lower=1))
    by_word = maskable.groupby("word", observed=True)["row"]
    rank, count = by_word.cumcount(), by_word.transform("size")
    spread = maskable[(rank * _TESTS_PER_WORD) % count < _TESTS_PER_WORD]  # evenly over the texts
    costs = spread["word"].value_counts(sort=False)
    costs = costs.iloc[np.argsort(-excess.to_numpy(), kind="stable")]
    costs = costs[costs > 0]
    affordable = costs.index[costs.cumsum() - costs < budget * len(maskable)]
    dropped = maskable.index.difference(spread.index[spread["word"].isin(affordable)])
    status = occurrences["status"].mask(occurrences.index.isin(dropped), int(Status.OVER_BUDGET))
    return occurrences.assign(status=status)


def to_mask(occurrences: pd.DataFrame) -> pd.DataFrame:
    return occurrences[occurrences["status"] == Status.MASKED]


def words_of(occurrences: pd.DataFrame) -> Iterator[tuple[int, Word]]:
    columns = (occurrences[name].tolist() for name in ("row", "word", "start", "end"))
    return ((row, Word(*word)) for row, *word in zip(*columns, strict=True))


def match_templates(
    occurrences: pd.DataFrame, texts: Sequence[str], templates: Mapping[str, Template], nlp: Nlp
) -> pd.DataFrame:
    """Return which templates each occurrence matches. Those of one text must be consecutive."""
    starts = np.flatnonzero(np.diff(occurrences["row"], prepend=-1, append=-1))
    matches = np.zeros((len(occurrences), len(templates)), dtype=bool)
    tests = list(templates.values())
    with progress_bar("Parsing", len(occurrences), "word") as bar:
        for first in range(0, len(starts) - 1, _CHUNK_TEXTS):
            part = slice(starts[first], starts[min(first + _CHUNK_TEXTS, len(starts) - 1)])
            words: dict[int, list[Word]] = {}
            for row, word in words_of(occurrences.iloc[part]):
                words.setdefault(row, []).append(word)
            chunk = [texts[row] for row in words]
            matches[part] = np.concatenate(locate(chunk, list(words.values()), tests, nlp))
            bar.update(part.stop - part.start)
    return pd.DataFrame(matches, occurrences.index, list(templates))
