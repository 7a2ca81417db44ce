"""The words of the training texts: how each is spelled, and which of them may be shown."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import chain

from neurologic.data.inputs import Pair
from neurologic.models.interventions.word_masking import TextMasking
from neurologic.text.entries import printed_tokens
from neurologic.text.words import folded, sides_of

_NONSENSE = ("qzx", "xjqvkz", "zqxjvkwqxz")
_OTHER_LETTERS = "qx"


class TrainingWords:
    """A word in only one text may be a name or a number. It is private, and is kept nowhere.

    Copies of a text count once. So do copies of one side of a pair, and the two sides of one pair.
    A word is not private if it is in the model's own vocabulary, or the user has ``listed`` it.
    """

    def __init__(self, texts: Sequence[str], masking: TextMasking, listed: Iterable[str]) -> None:
        sides = {side: None for text in texts for side in sides_of(text)}
        printed = {side: list(filter(None, printed_tokens(side))) for side in sides}
        self._spellings: dict[str, str] = {}
        for word, _ in Counter(chain.from_iterable(printed.values())).most_common():
            self._spellings.setdefault(folded(word), word)

        self.model_tokens = masking.network.vocabulary()
        in_model = {folded(word) for word in self.model_tokens if isinstance(word, str)}
        self._public = in_model | {word for entry in listed for word in folded(entry).split(" ")}
        self._public |= shared_words(texts)
        if not in_model:
            rest = [word for key, word in self._spellings.items() if key not in self._public]
            self._public.update(map(folded, _looked_up(rest, masking)))

    def is_public(self, entry: str) -> bool:
        """Tell whether a word, a #hashtag or a phrase may be in a rule or a table."""
        return all(word in self._public for word in folded(entry).removeprefix("#").split(" "))

    def spelled(self, entry: str) -> str:
        """Write a word, a #hashtag or a phrase as the texts most often do."""
        mark, words = "#" * entry.startswith("#"), entry.removeprefix("#").split(" ")
        return mark + " ".join(self._spellings.get(folded(word), word) for word in words)


def shared_words(texts: Sequence[str]) -> set[str]:
    """Return the folded words of two or more texts. The two sides of one pair count as one text."""
    sides = {side for text in texts for side in sides_of(text)}
    keys = {side: tuple(map(folded, filter(None, printed_tokens(side)))) for side in sides}
    distinct = {frozenset(keys[side] for side in sides_of(text)) for text in texts}
    n_sides = Counter(word for side in set(keys.values()) for word in set(side))
    pairs = (pair for pair in distinct if len(pair) == 2)
    repeated = {word for first, second in pairs for word in set(first).intersection(second)}
    return {word for word, count in n_sides.items() if count > (2 if word in repeated else 1)}


def _looked_up(words: Collection[str], masking: TextMasking) -> list[str]:
    """Return the words that are in the vocabulary of a model that does not expose it.

    Such a model maps all unknown words to one input, including misspellings of a known word.
    """

    def input_for(word: str) -> str | None:
        return masking.input_digest(Pair.of(word, word) if masking.like.holds_pairs else word)

    unknown = set(map(input_for, _NONSENSE)) if words else set()
    if len(unknown) != 1:
        return []
    return [
        word
        for word in words
        if not any(map(str.isdigit, word))  # or a checksum feature would expose card numbers
        and input_for(word) not in unknown
        and unknown.issuperset(map(input_for, _misspellings(word)))
    ]


def _misspellings(word: str) -> list[str]:
    places = sorted({0, len(word) // 2, len(word) - 1})
    edits = (word[:i] + letter + word[i + 1 :] for i in places for letter in _OTHER_LETTERS)
    return [edited for edited in edits if edited != word]
