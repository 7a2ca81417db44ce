"""Results besides the rules: the words that fire each predicate, and strong unseen words."""

import numpy as np
import pandas as pd
from numpy.random import Generator

from neurologic._utils.intervals import wilson_low
from neurologic.data.inputs import Pair
from neurologic.grounding.lexicon.training_set import TrainingSet

_WORDS_PER_PREDICATE = 20
_COUNT_CAP = 10  # a word's count of texts is capped here when words are ranked
_UNSEEN_WORDS = 40  # over all classes
_TEXTS_PER_WORD = 8


def predicate_words(
    predicates: pd.DataFrame, margins: np.ndarray, training_set: TrainingSet, truth: np.ndarray
) -> pd.DataFrame:
    """List the words that fire each predicate alone, and also raise its rate in real texts.

    They are ranked by their margin above the threshold, weighted in favour of common words.
    """
    real = training_set.take(training_set.is_real)
    bags = real.bags[:, : len(margins)]
    counts = bags.sum(0)
    base_rates = np.average(truth, axis=0, weights=real.weights)
    seen = np.flatnonzero(counts)
    words, count = real.candidates.entries[seen], counts[seen]
    rates = (bags.T @ (truth * real.weights[:, None]))[seen] / (bags.T @ real.weights)[seen, None]
    tables = []
    for column, (name, label) in enumerate(predicates[["name", "class"]].itertuples(index=False)):
        margin, rate = margins[seen, column], rates[:, column].clip(0, 1)
        fires_alone = (margin >= 0) & (margin > np.median(margins[:, column]))  # unlike most words
        raises_rate = wilson_low(rate * count, count, z=1.0) > base_rates[column]
        kept = np.flatnonzero(fires_alone & raises_rate)
        priority = margin[kept] * np.sqrt(1 + np.minimum(count[kept], _COUNT_CAP))
        kept = kept[np.argsort(-priority, kind="stable")[:_WORDS_PER_PREDICATE]]
        columns = {"predicate": name, "class": label, "word": words[kept], "margin": margin[kept]}
        columns |= {"texts": count[kept].astype(int), "fires": rate[kept]}
        tables.append(pd.DataFrame(columns | {"base_rate": base_rates[column]}))
    return pd.concat(tables, ignore_index=True).astype({"word": str})


def unseen_word_trials(
    weights: np.ndarray, unseen: pd.Index, texts: list[str], codes: np.ndarray, rng: Generator
) -> pd.DataFrame:
    """Insert each class's strongest unseen words into texts of other classes.

    The texts include copies with a strong word deleted, where an inserted word can have an effect.
    """
    n_classes = weights.shape[1]
    lead = weights - np.sort(weights, axis=1)[:, [-2]]
    records = []
    for code in range(n_classes):
        others = np.flatnonzero(codes != code)
        strongest = np.argsort(-lead[:, code], kind="stable")[: max(_UNSEEN_WORDS // n_classes, 1)]
        for word in unseen[strongest[lead[strongest, code] > 0]]:
            for row in rng.permutation(others)[:_TEXTS_PER_WORD].tolist():
                records.append((word, code, row, _with_word(texts[row], word, rng)))
    columns = ["word", "code", "row", "text"]  # as objects, or a Pair would become a plain string
    return pd.DataFrame(records, columns=columns, dtype=object).astype({"code": int, "row": int})


def confirmed(trials: pd.DataFrame, predictions: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
    """List the inserted words that flipped at least one text to their class."""
    classes = labels[trials["code"]]
    trials = trials.assign(**{"class": classes, "won": predictions == classes})
    table = trials.groupby(["word", "class"], sort=False)["won"].agg(flips="sum", total="size")
    table = table[table["flips"] > 0].reset_index().astype({"word": str})
    return table.sort_values(["class", "flips"], ascending=[True, False], ignore_index=True)


def _with_word(text: str, word: str, rng: Generator) -> str:
    """Insert a word anywhere but at the end, which may be truncated or belong to a prompt."""
    if isinstance(text, Pair):
        sides = list(text.sides)
        side = rng.integers(2)
        sides[side] = _with_word(sides[side], word, rng)
        return Pair.of(*sides)
    pieces = text.split(" ")
    pieces.insert(rng.integers(len(pieces)), word)
    return " ".join(pieces)
