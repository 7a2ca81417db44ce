"""Choosing the words to run the network on."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence

from neurologic._utils.warn import warn
from neurologic.predicates.training_words import TrainingWords
from neurologic.text.entries import Passage, as_entry, printed_tokens, split_entry
from neurologic.text.words import find_words, folded

Vocabulary = Collection[str] | Callable[[list[str]], Collection[str]] | None

_UNSEEN_FRACTION = 0.25  # of max_probes is reserved for words that no training text holds


def check_vocabulary(vocabulary: object) -> None:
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
    """Return the model's tokens that are whole words, without duplicates."""
    split = (find_words(token) for token in tokens if isinstance(token, str) and token.isalpha())
    return distinct(words[0].text for words in split if len(words) == 1 and len(words[0].text) > 1)


def distinct(words: Iterable[str]) -> list[str]:
    """Keep the first spelling of each word."""
    first: dict[str, str] = {}
    for word in words:
        first.setdefault(folded(word), word)
    return list(first.values())


def choose_words(
    vocabulary: Vocabulary,
    passages: Sequence[Passage],
    training_words: TrainingWords,
    known: Sequence[str],
    max_probes: int,
) -> tuple[list[str], int]:
    """Return the words and phrases that rules may use, and how many of the first to query.

    ``known`` holds the model's own words. Most tokenizers number the commonest first.
    """
    counts = Counter(word for passage in passages for word in dict.fromkeys(passage.tokens) if word)
    keys = [key for key, _ in counts.most_common() if training_words.is_public(key)]
    default = list(map(training_words.spelled, keys))
    if not isinstance(vocabulary, str):
        default += [word for word in known if folded(word) not in counts]
    words = default
    added = []
    if not isinstance(vocabulary, str | None):
        words = as_words(vocabulary(default[:]) if callable(vocabulary) else vocabulary)
        usual = set(map(folded, default))
        added = [word for word in words if folded(word) not in usual]
    if not words:
        raise ValueError(
            "No word occurs in two different texts. A word of a single text may be personal data, "
            "so no rule uses it unless you list it. Pass more texts, or vocabulary=[...]. In a "
            "script without spaces, such as Thai, put spaces between the words first."
        )
    if len(words) <= max_probes:
        return words, len(words)

    n_texts = {word: counts[folded(word)] for word in words}
    seen = sorted(filter(n_texts.get, words), key=lambda word: -n_texts[word])
    added = [word for word in added if not n_texts[word]]
    unseen = list(dict.fromkeys(added + [word for word in words if not n_texts[word]]))
    n_unseen = min(len(unseen), max(int(_UNSEEN_FRACTION * max_probes), max_probes - len(seen)))
    if len(added) > n_unseen:
        warn(
            f"{len(added) - n_unseen:,} words of vocabulary are left out, since no text holds them "
            f"and max_probes is {max_probes:,}. Raise max_probes to include them all."
        )
    return unseen[:n_unseen] + seen, max_probes


def as_listed(lexicon: Collection[str]) -> list[str]:
    """Return the words to mask in lower case, and the phrases as rules spell them."""
    listed = []
    for typed in lexicon:
        tokens = printed_tokens(typed)
        is_phrase = len(tokens) > 1 and all(tokens)
        listed.append(" ".join(tokens) if is_phrase else typed.strip())
    return distinct(word.lower() if word.isascii() else word for word in listed)


def as_words(typed: object) -> list[str]:
    """Return a user's words and phrases as rules spell them."""
    if isinstance(typed, str) or not isinstance(typed, Collection):
        raise ValueError(f"vocabulary must give a list of words, got {typed!r:.80}.")
    words = []
    for item in typed:
        try:
            words.append(split_entry(as_entry(item))[0])
        except (AttributeError, ValueError):
            raise ValueError(
                f"vocabulary holds {item!r:.80}, which is neither a word nor a phrase without "
                "punctuation. Remove it."
            ) from None
    return distinct(words)
