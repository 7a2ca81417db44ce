"""Plant a shortcut, let the causal grounder expose it, and remove it with a feature function.

    python benchmarks/close_the_loop.py

In training, a word that means nothing marks most positive movie reviews. In testing it marks the
negative ones.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from loaders import load_sentiment
from sklearn.pipeline import make_pipeline

from neurologic import (
    CausalTokenGrounder,
    DNFRuleLearner,
    PredicateExtractor,
    SentenceCNN,
    drop_words,
)

SHORTCUT = "tuesday"
EXPLAINED_TEXTS = 1000

Labelled = tuple[Sequence[str], np.ndarray]


class Finding(NamedTuple):
    grounder: CausalTokenGrounder
    culprit: str
    accuracy_before: float
    accuracy_after: float


def planted(texts: Sequence[str], marked: np.ndarray, rng: np.random.Generator) -> list[str]:
    """Put the shortcut at a random place in nine tenths of the marked texts."""
    changed = []
    for text, mark in zip(texts, marked, strict=True):
        words = text.split()
        if mark and rng.random() < 0.9:
            words.insert(rng.integers(len(words) + 1), SHORTCUT)
        changed.append(" ".join(words))
    return changed


def close_the_loop(train: Labelled, test: Labelled, **cnn_options: Any) -> Finding:
    rng = np.random.default_rng(0)
    (texts, labels), (test_texts, test_labels) = train, test
    texts = planted(texts, labels == "positive", rng)
    misleading = planted(test_texts, test_labels == "negative", rng)
    fooled = SentenceCNN(random_state=0, **cnn_options).fit(texts, labels)

    explainer = make_pipeline(
        PredicateExtractor(fooled),
        DNFRuleLearner(random_state=0),
        CausalTokenGrounder(classes=["positive"], flip="class", templates=["exists"]),
    ).fit(texts[:: max(len(texts) // EXPLAINED_TEXTS, 1)])
    # Here a person would read the top words, and see that this one says nothing about a film.
    culprit = explainer[-1].top_words("positive", 1)[0]

    mended = SentenceCNN([drop_words(culprit)], random_state=0, **cnn_options).fit(texts, labels)
    scores = (cnn.score(misleading, test_labels) for cnn in (fooled, mended))
    return Finding(explainer[-1], culprit, *scores)


if __name__ == "__main__":
    found = close_the_loop(load_sentiment("sst2-train"), load_sentiment("sst2-test"))
    print(found.grounder.token_rules_.nlargest(3, "flips").round(2).to_string(index=False))
    print(f"\nAccuracy where the shortcut misleads: {found.accuracy_before:.1%}")
    print(f"After retraining with drop_words({found.culprit!r}): {found.accuracy_after:.1%}")
