"""What the probes show besides the rules: each predicate's words, and strong unseen ones."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from neurologic.grounding.words.teacher import Teacher
from neurologic.logic.inputs import Pair

_WORDS_PER_PREDICATE = 20
_COMMON = 10  # texts, beyond which a word counts as no commoner
_UNSEEN_WORDS = 40  # over all classes
_HOSTS = 8


def predicate_words(
    predicates: pd.DataFrame,
    words: pd.Index,
    margins: np.ndarray,
    held: sparse.csr_array,
    truth: np.ndarray,
) -> pd.DataFrame:
    """List the words that fire each predicate alone. Of equally strong ones, common ones lead."""
    counts, fired = held.sum(0), held.T @ truth.astype(float)
    tables = []
    for column, (name, label) in enumerate(
        zip(predicates["name"], predicates["class"], strict=True)
    ):
        margin = margins[:, column]
        at = np.flatnonzero(margin >= 0)
        worth = margin[at] * np.sqrt(1 + np.minimum(counts[at], _COMMON))
        at = at[np.argsort(-worth, kind="stable")[:_WORDS_PER_PREDICATE]]
        share = fired[at, column] / np.where(counts[at], counts[at], np.nan)
        columns = {"predicate": name, "class": label, "word": words[at], "margin": margin[at]}
        tables.append(pd.DataFrame(columns | {"texts": counts[at].astype(int), "fires": share}))
    return pd.concat(tables, ignore_index=True).astype({"word": str})


def unseen_words(
    teacher: Teacher,
    unseen: pd.Series,
    texts: Sequence[str],
    answers: np.ndarray,
    labels: np.ndarray,
    ask: Callable[[list[str]], np.ndarray],
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Add each class's strongest unseen words to texts of other classes, and ask the network.

    ``unseen`` maps positions to words. Only those that win a text for the class are listed.
    """
    weights = teacher.weights[unseen.index]
    lead = weights - np.sort(weights, axis=1)[:, [-2]]
    records, edited = [], []
    for code, label in enumerate(labels.tolist()):
        others = np.flatnonzero(answers != label)
        strongest = np.argsort(-lead[:, code], kind="stable")[
            : max(_UNSEEN_WORDS // len(labels), 1)
        ]
        for word in unseen.iloc[strongest[lead[strongest, code] > 0]]:
            for row in rng.permutation(others)[:_HOSTS]:
                records.append((word, label))
                edited.append(_with_word(texts[row], word, rng))
    trials = pd.DataFrame(records, columns=["word", "class"])
    trials["won"] = ask(edited) == trials["class"] if edited else False
    table = trials.groupby(["word", "class"], sort=False)["won"].agg(flips="sum", total="size")
    table = table[table["flips"] > 0].reset_index()
    return table.sort_values(["class", "flips"], ascending=[True, False], ignore_index=True)


def _with_word(text: str, word: str, rng: np.random.Generator) -> str:
    """Put a word between two others, and not at an end that truncation or a prompt may claim."""
    if isinstance(text, Pair):
        sides, side = list(text.sides), rng.integers(2)
        sides[side] = _with_word(sides[side], word, rng)
        return Pair.of(*sides)
    pieces = text.split(" ")
    pieces.insert(rng.integers(len(pieces)), word)
    return " ".join(pieces)
