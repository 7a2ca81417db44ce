"""Masking words, in the text or in its tokens, and querying a network with unmasked texts."""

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
class TextMasking(Masking):
    like: Inputs  # a row in the user's container, which says how the network takes pairs

    def lengths(self, texts: Sequence[str]) -> np.ndarray:
        """Return each text's length, so that texts of similar length can be batched together."""
        if not texts:
            return np.zeros(0, dtype=int)
        return self.network.lengths(self._rows(texts))

    def input_digest(self, text: str) -> str | None:
        """Hash the module's input for a text, or return None if the text raises an error."""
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


class TextQueries(TextMasking):
    """Masks nothing. A case is (text, None), with a synthetic text such as a single word."""

    activity = "Querying the network"

    def batches(self, network: Network, cases: Sequence[Case]) -> Batches:
        return network.batches(self._rows([text for text, _ in cases]))


@dataclass(eq=False, kw_only=True)
class WordMasking(TextMasking):
    """Deletes words from the text itself, which suits any model. A case is (text, words)."""

    window: Window | None = None
    deletes: bool = False  # even where the tokenizer has a token to put in a word's place

    @property
    def description(self) -> str:
        """Say what happens to a masked word."""
        return "deleted"

    def maskable(self, texts: Sequence[str], words: Sequence[Sequence[Word]]) -> list[list[bool]]:
        """Tell which words of each text can be masked. Many models fail on a text with none."""
        visible = (blanked(text, self.window) for text in texts)
        return [
            [
                not text[word.start : word.end].isspace() and has_word(without(text, word))
                for word in text_words
            ]
            for text, text_words in zip(visible, words, strict=True)
        ]

    def truncated_parts(self, text: str) -> list[Word]:
        """Return the truncated parts of a text. Deleting a word must not bring them into view."""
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
        if (mask_id := self._mask_id()) is None:
            return "deleted"
        return f"replaced by {self.network.tokenizer.convert_ids_to_tokens(mask_id)}"

    def maskable(self, texts: Sequence[str], words: Sequence[Sequence[Word]]) -> list[list[bool]]:
        encoded = self.network.encode_with_offsets(texts)
        return [
            [bool(_overlaps(offsets, word).any()) for word in text_words]
            for (_, offsets), text_words in zip(encoded, words, strict=True)
        ]

    def truncated_parts(self, text: str) -> list[Word]:
        return [] if self.window is None else self.window.unread(text)

    def batches(self, network: Any, cases: Sequence[Case]) -> Batches:
        texts = list(dict.fromkeys(text for text, _ in cases))
        mask_id = self._mask_id()
        encoded = dict(zip(texts, network.encode_with_offsets(texts), strict=True))
        return network.group(_mask(encoded[text], words, mask_id) for text, words in cases)

    def _mask_id(self) -> int | None:
        """Return the id that replaces a word, if any. GPT-2's unknown token would end the text."""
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
    encoded: tuple[np.ndarray, np.ndarray], words: Sequence[Word], mask_id: int | None
) -> np.ndarray:
    """Replace or drop the words' tokens. A truncated part has no text, and so no tokens."""
    fields, offsets = encoded
    pieces = np.any([_overlaps(offsets, word) for word in words if word.text], axis=0)
    if mask_id is None:
        return fields[:, ~pieces]
    fields = fields.copy()
    fields[0, pieces] = mask_id
    return fields


def _overlaps(offsets: np.ndarray, word: Word) -> np.ndarray:
    return (offsets[:, 0] < word.end) & (offsets[:, 1] > word.start)
