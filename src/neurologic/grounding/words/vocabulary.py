"""Which words to ask the network about."""

import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from neurologic.logic.entries import Passage, as_entry, split_entry

_UNSEEN_SHARE = 0.25  # of the probes, at least, however many words the texts hold


def check_vocabulary(vocabulary: Any) -> None:
    if isinstance(vocabulary, str):
        is_valid = vocabulary == "texts"
    else:
        is_list = isinstance(vocabulary, Collection) and len(vocabulary) > 0
        is_valid = vocabulary is None or callable(vocabulary) or is_list
    if not is_valid:
        raise ValueError(
            "vocabulary must be a list of words, a function from the default list to another, "
            f"'texts' or None, got {vocabulary!r:.80}."
        )


def whole_words(tokens: Sequence[str]) -> list[str]:
    """Keep the model's tokens that are words as rules read them, each once."""
    words = (token.lower() for token in tokens if isinstance(token, str) and token.isalpha())
    spelled = (word for word in dict.fromkeys(words) if len(word) > 1)
    return [word for word in spelled if Passage(word).tokens == [word]]


def choose_words(
    vocabulary: Any, passages: Sequence[Passage], known: Sequence[str], max_probes: int
) -> tuple[list[str], int]:
    """Return the words and phrases that rules may use, and how many of the first to probe.

    ``known`` holds the model's own words. Most tokenizers number the commonest first.
    """
    counts = Counter(word for passage in passages for word in dict.fromkeys(passage.tokens) if word)
    default = [word for word, _ in counts.most_common()]
    if not isinstance(vocabulary, str):
        default += [word for word in known if word not in counts]
    words, added = default, []
    if not isinstance(vocabulary, str | None):
        words = as_words(
            "vocabulary", vocabulary(default[:]) if callable(vocabulary) else vocabulary
        )
        usual = set(default)
        added = [word for word in words if word not in usual]
    if not words:
        raise ValueError("There is no word to ask about: the texts and the vocabulary hold none.")
    if len(words) <= max_probes:
        return words, len(words)

    own = set(added)
    seen = sorted((word for word in words if word in counts), key=lambda word: -counts[word])
    unseen = added + [word for word in words if word not in counts and word not in own]
    n_unseen = min(len(unseen), max(int(_UNSEEN_SHARE * max_probes), max_probes - len(seen)))
    if len(added) > n_unseen:
        warnings.warn(
            f"{len(added) - n_unseen:,} words of vocabulary are left out, since no text holds them "
            f"and max_probes is {max_probes:,}. Raise it to ask about them all.",
            stacklevel=4,
        )
    return unseen[:n_unseen] + seen, max_probes


def as_listed(lexicon: Collection[str]) -> list[str]:
    """Return the words to mask in lower case, and the phrases as rules spell them."""
    listed = []
    for typed in lexicon:
        tokens = Passage(typed).tokens
        is_phrase = len(tokens) > 1 and all(tokens)
        listed.append(" ".join(tokens) if is_phrase else typed.strip().lower())
    return list(dict.fromkeys(listed))


def as_words(name: str, typed: Any) -> list[str]:
    """Return a user's words and phrases as rules spell them."""
    if isinstance(typed, str) or not isinstance(typed, Collection):
        raise ValueError(f"{name} must give a list of words, got {typed!r:.80}.")
    words = []
    for one in typed:
        try:
            words.append(split_entry(as_entry(one))[0])
        except (AttributeError, ValueError):
            raise ValueError(
                f"{name} holds {one!r:.80}, which is no word, and no phrase without punctuation. "
                "Remove it."
            ) from None
    return list(dict.fromkeys(words))
