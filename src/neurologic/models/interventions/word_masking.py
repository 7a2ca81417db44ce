"""The two ways to hide a word, in the text or in its tokens, and running texts as they are."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from neurologic.data.inputs import Inputs, passages_like
from neurologic.logic.window import Window, blanked, edited
from neurologic.models.adapters.huggingface import TokenNetwork
from neurologic.models.interventions.masking import Case, Masking
from neurologic.models.network import Batches, Network
from neurologic.models.runtime.cache import digest
from neurologic.models.runtime.errors import suppress_unless_out_of_memory
from neurologic.models.runtime.tensors import tensors_in
from neurologic.text.words import Word, has_word, without


@dataclass(eq=False, kw_only=True)
class OnTexts(Masking):
    like: Inputs  # a row in the user's container, which says how the network takes pairs

    def lengths(self, texts: Sequence[str]) -> np.ndarray:
        """Measure texts so that those of one length batch well together."""
        if not texts:
            return np.zeros(0, dtype=int)
        return self.network.lengths(self._rows(texts))

    def input_digest(self, text: str) -> str | None:
        """Digest what the module receives for a text, or return None if the text is refused."""
        # A made-up text may be too long for the model, or hold a word that it cannot look up.
        with suppress_unless_out_of_memory(Exception):
            return digest("", tensors_in(next(self.network.batches(self._rows([text])))[1]))
        return None

    def output_digest(self, text: str) -> str | None:
        """Do the same for the layer's activations, and any outputs."""
        with suppress_unless_out_of_memory(Exception):
            batches = self.network.batches(self._rows([text]))
            values, outputs = self.network.read(batches, [self.layer], None, self._reducer)
            return digest("", values if outputs is None else [*values, outputs.plain])
        return None

    def _rows(self, texts: Sequence[str]) -> Inputs:
        return passages_like(self.like, texts)


class Probing(OnTexts):
    """Hides nothing. A case is a text of the caller's making, such as a word alone, and None."""

    activity = "Asking the network"

    def batches(self, network: Network, cases: Sequence[Case]) -> Batches:
        return network.batches(self._rows([text for text, _ in cases]))


@dataclass(eq=False, kw_only=True)
class WordMasking(OnTexts):
    """Deletes words from the text itself, which suits any model. A part is a list of them."""

    window: Window | None = None
    deletes: bool = False  # even where the tokenizer has a token to put in a word's place

    @property
    def description(self) -> str:
        """Say what happens to a masked word."""
        return "deleted"

    def maskable(self, texts: Sequence[str], words: Sequence[Sequence[Word]]) -> list[list[bool]]:
        """Tell which words of each text can be masked. Many models fail on a text with none."""
        read = (blanked(text, self.window) for text in texts)
        return [
            [
                not text[word.start : word.end].isspace() and has_word(without(text, word))
                for word in found
            ]
            for text, found in zip(read, words, strict=True)
        ]

    def cut_off(self, text: str) -> list[Word]:
        """Return what to delete along with a word, or the shorter text would bring it into view."""
        if self.window is None or not (stretches := self.window.unread(text)):
            return []
        part = edited(text, {}, stretches)
        digests = self.input_digest, self.output_digest
        # A preprocessor that drops markup first reads further than its window.
        return stretches if any(respond(part) == respond(text) for respond in digests) else []

    def batches(self, network: Network, cases: Sequence[Case]) -> Batches:
        return network.batches(self._rows([edited(text, {}, words) for text, words in cases]))


class TokenMasking(WordMasking):
    """Replaces the word's tokens by the mask token, or drops them if there is none."""

    network: TokenNetwork

    @property
    def description(self) -> str:
        if (stand_in := self._stand_in()) is None:
            return "deleted"
        return f"replaced by {self.network.tokenizer.convert_ids_to_tokens(stand_in)}"

    def maskable(self, texts: Sequence[str], words: Sequence[Sequence[Word]]) -> list[list[bool]]:
        encoded = self.network.encode_with_offsets(texts)
        return [
            [bool(_overlaps(offsets, word).any()) for word in found]
            for (_, offsets), found in zip(encoded, words, strict=True)
        ]

    def cut_off(self, text: str) -> list[Word]:
        return [] if self.window is None else self.window.unread(text)

    def batches(self, network: Any, cases: Sequence[Case]) -> Batches:
        texts = list(dict.fromkeys(text for text, _ in cases))
        stand_in = self._stand_in()
        encoded = dict(zip(texts, network.encode_with_offsets(texts), strict=True))
        return network.group(_mask(encoded[text], words, stand_in) for text, words in cases)

    def _stand_in(self) -> int | None:
        """The id that replaces a masked word. GPT-2's "unknown" is its end of text, so is none."""
        tokenizer = self.network.tokenizer
        if self.deletes:
            return None
        if tokenizer.mask_token_id is not None:
            return tokenizer.mask_token_id
        taken = tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.pad_token_id
        return None if tokenizer.unk_token_id in taken else tokenizer.unk_token_id


def word_masking_for(network: Network) -> type[WordMasking]:
    # After a preprocessor, the tokens' offsets would refer to the rewritten text.
    by_token = isinstance(network, TokenNetwork) and not network.preprocessors
    return TokenMasking if by_token else WordMasking


def _mask(
    encoded: tuple[np.ndarray, np.ndarray], words: Sequence[Word], stand_in: int | None
) -> np.ndarray:
    """A stretch that is cut off has no text, and no tokens to mask."""
    fields, offsets = encoded
    pieces = np.any([_overlaps(offsets, word) for word in words if word.text], axis=0)
    if stand_in is None:
        return fields[:, ~pieces]
    fields = fields.copy()
    fields[0, pieces] = stand_in
    return fields


def _overlaps(offsets: np.ndarray, word: Word) -> np.ndarray:
    return (offsets[:, 0] < word.end) & (offsets[:, 1] > word.start)
