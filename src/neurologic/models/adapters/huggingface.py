"""Text models: those of Hugging Face, and any other module that comes with a tokenizer."""

import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from jinja2 import TemplateError
from torch import Tensor

from neurologic._utils.warn import warn
from neurologic.data.inputs import Inputs, Pair, as_inputs, as_texts_or_pairs
from neurologic.models.adapters.alignment import aligned_offsets
from neurologic.models.adapters.hub import HubNetwork
from neurologic.models.layers import Layer
from neurologic.models.network import Batch, Batches, index_chunks
from neurologic.models.runtime.borrowing import Undo, undoing
from neurologic.models.runtime.devices import device_of
from neurologic.models.runtime.sizes import text_batches
from neurologic.models.runtime.tensors import as_tensors
from neurologic.text.templates import encodable

TextOrPair = str | tuple[str, str]
Encoding = Mapping[str, list[int]]  # one text's token ids, attention mask and so on

_CHUNK_TEXTS = 1024
FIELDS = ("input_ids", "attention_mask", "token_type_ids")
_MASK_NAMES = ("mask", "masks", "input_mask", "attention_masks")
_TOKEN_TYPE_NAMES = ("segment_ids", "segments", "seg_ids", "type_ids", "token_types", "token_type")
_CHAT_MARK = "MESSAGE-GOES-HERE"
_SAMPLE_TOKENS = 16
_NO_LIMIT = 10**9  # an unset model_max_length is about 1e30


@dataclass(eq=False)
class TokenNetwork(HubNetwork):
    """A model of token ids.

    On a CPU a batch holds only texts of one length, so no time goes on padding. A GPU needs fuller
    batches, so there texts are padded on the right, if a test at fit shows no difference.
    """

    tokenizer: Any = None
    next_token: bool = False  # whether only the prediction of the next token is needed
    may_pad: bool = False
    reads_pairs: bool = False
    # Set if a pipeline or library prepares the input. The tokenizer then only locates words.
    encoder: Callable[[Sequence[TextOrPair]], list[Encoding]] | None = None

    def predict_next_token(self) -> None:
        if self.is_stock and not self.module.can_generate():  # type: ignore[operator]
            raise ValueError(
                f"Tokens needs a language model, and a {type(self.module).__name__} predicts no "
                "next token. Load it with AutoModelForCausalLM, or pass its name."
            )
        self.next_token = True
        if not getattr(self.config, "is_encoder_decoder", False):
            self.tokenizer.truncation_side = "left"  # the end of a prompt matters most

    def vocabulary(self) -> list[str]:
        """Return the tokens that start a word, leaving out the pieces that continue one."""
        ids = sorted(set(self.tokenizer.get_vocab().values()) - {*self.tokenizer.all_special_ids})
        before = self.tokenizer("a", add_special_tokens=False)["input_ids"]
        decoded = self.tokenizer.batch_decode([[*before, token] for token in ids])
        return [words[1] for words in map(str.split, decoded) if len(words) == 2]

    def lengths(self, rows: Inputs) -> np.ndarray:
        lengths = np.zeros(len(rows), dtype=int)
        for indices in index_chunks(len(rows), _CHUNK_TEXTS):
            chunk = self.texts(rows.take(indices))
            lengths[indices] = list(map(len, self.tokenizer(chunk, verbose=False)["input_ids"]))
        return lengths

    def plan(self, rows: Inputs) -> list[np.ndarray]:
        lengths = self.lengths(rows if self.preprocessors else as_inputs(as_texts_or_pairs(rows)))
        if too_long := np.count_nonzero(lengths > self._max_tokens):
            warn(
                f"{too_long} of {len(lengths)} texts exceed the model's {self._max_tokens} "
                "tokens, and were truncated. The words that were cut off are ignored."
            )
        order = lengths.argsort(kind="stable")
        return [order[indices] for indices in index_chunks(len(order), self.sizes.shard_texts)]

    # -- Encoding. A text becomes a (fields, tokens) array whose first row is its token ids.

    @cached_property
    def _parameters(self) -> Collection[str]:
        """Return the arguments that forward takes, including those that a wrapper passes on."""
        parameters = inspect.signature(self.module.forward).parameters
        if self.is_stock or all(p.kind != p.VAR_KEYWORD for p in parameters.values()):
            return set(parameters)
        models = (child for child in self.module.modules() if hasattr(child, "main_input_name"))
        inner = next((model for model in models if HubNetwork(model).is_stock), None)
        passed_on = FIELDS if inner is None else inspect.signature(inner.forward).parameters
        is_variadic = all(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters.values())
        return {*parameters, *(name for name in passed_on if is_variadic or name != "input_ids")}

    @property
    def takes_keywords(self) -> bool:
        return "input_ids" in self._parameters

    @cached_property
    def _fields(self) -> list[str]:
        # Without padding the attention mask is all ones, but a custom forward may require it.
        example = self.encoder([self._as_row("a")])[0] if self.encoder else self.tokenizer("a")
        taken = FIELDS if self.calling.as_dict else {*self._parameters, *self._aliases}
        return ["input_ids", *(key for key in FIELDS[1:] if key in example and key in taken)]

    @cached_property
    def _aliases(self) -> dict[str, str]:
        """Return the names under which a custom forward takes the mask and the token types."""
        aliases = {}
        for name, parameter in inspect.signature(self.module.forward).parameters.items():
            # An optional "mask" may have the opposite meaning, and mark the padding.
            if name in _MASK_NAMES and parameter.default is parameter.empty:
                aliases["attention_mask"] = name
            elif name in _TOKEN_TYPE_NAMES:
                aliases["token_type_ids"] = name
        return {field: name for field, name in aliases.items() if field not in self._parameters}

    def _as_row(self, text: str) -> TextOrPair:
        return (text, text) if self.reads_pairs else text

    @cached_property
    def _chat_openings(self) -> tuple[str, ...]:
        """Return how a rendered chat starts. Such a text already holds its special tokens."""
        if not getattr(self.tokenizer, "chat_template", None):
            return ()
        openings = [self.tokenizer.bos_token or ""]
        for roles in (["user"], ["system", "user"]):
            chat = [{"role": role, "content": _CHAT_MARK} for role in roles]
            with suppress(TemplateError, ValueError):  # it may allow no system message
                rendered = self.tokenizer.apply_chat_template(chat, tokenize=False)
                openings.append(rendered.partition(_CHAT_MARK)[0].rstrip())
        return tuple(filter(None, openings))

    @cached_property
    def _max_tokens(self) -> int:
        positions = getattr(self._text_config, "max_position_embeddings", 0)
        limits = [self.tokenizer.model_max_length, positions]
        for name, child in self.module.named_modules():
            if name.endswith("position_embeddings") and getattr(child, "padding_idx", None):
                # RoBERTa counts positions from its padding index.
                limits.append(len(child.weight) - child.padding_idx - 1)
        soft_prompt = getattr(self.module, "active_peft_config", None)
        n_virtual = getattr(soft_prompt, "num_virtual_tokens", 0)
        known = (limit - n_virtual for limit in limits if limit and limit > 0)
        return int(min([*known, _NO_LIMIT]))

    def texts(self, rows: Inputs) -> list[Any]:
        return list(map(_encodable, as_texts_or_pairs(self.preprocess(rows))))

    def _encode(self, texts: Sequence[TextOrPair]) -> list[np.ndarray]:
        encodings = (self.encoder or self._tokenise)(texts)
        for row, encoding in enumerate(encodings):
            if len(encoding["input_ids"]) > self._max_tokens:  # an encoder may not truncate
                encodings[row] = self._tokenise([texts[row]])[0]
        return self._as_arrays(encodings)

    def _as_arrays(self, encodings: list[Encoding]) -> list[np.ndarray]:
        return [np.array([text[key] for key in self._fields], np.int64) for text in encodings]

    def _tokenise(self, texts: Sequence[TextOrPair], with_offsets: bool = False) -> list[Encoding]:
        first_texts = (text if isinstance(text, str) else text[0] for text in texts)
        is_chat = np.array([text.startswith(self._chat_openings) for text in first_texts])
        encodings: list[Any] = [None] * len(texts)
        for are_chats in np.unique(is_chat).tolist():
            rows = np.flatnonzero(is_chat == are_chats).tolist()
            tokenised = self.tokenizer(
                [texts[row] for row in rows],
                add_special_tokens=not are_chats,
                truncation=True,
                max_length=self._max_tokens,
                return_offsets_mapping=with_offsets,
            )
            for index, row in enumerate(rows):
                encodings[row] = {key: values[index] for key, values in tokenised.items()}
                if with_offsets:
                    encodings[row]["sides"] = tokenised.sequence_ids(index)
        return encodings

    def encode_with_offsets(self, texts: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if not getattr(self.tokenizer, "is_fast", False):
            raise ValueError(
                "Masking words needs character offsets, which only a fast tokenizer gives. Load "
                "one with AutoTokenizer.from_pretrained."
            )
        sides = [_encodable(text.sides if isinstance(text, Pair) else text) for text in texts]
        plain = self._tokenise(sides, with_offsets=True)
        if self.encoder is None:
            encoded = self._as_arrays(plain)
        else:
            *encoded, template = self._encode([*sides, self._as_row("")])
        for text, encoding, fields in zip(texts, plain, encoded, strict=True):
            offsets = np.array(encoding["offset_mapping"], dtype=np.int64).reshape(-1, 2)
            if isinstance(text, Pair):
                offsets[[side == 1 for side in encoding["sides"]]] += text.boundary
            # A literal "[MASK]" is no word.
            offsets[np.isin(encoding["input_ids"], self._special_ids)] = 0
            if self.encoder is not None:
                ids, template_ids = fields[0].tolist(), template[0].tolist()
                offsets = aligned_offsets(ids, encoding["input_ids"], offsets, template_ids)
            yield fields, offsets

    def batches(self, rows: Inputs) -> Batches:
        return self.group(self._encode(self.texts(rows)))

    def sample(self, rows: Inputs, row: int, times: int) -> dict[str, Tensor]:
        indices = np.arange(row, min(len(rows), row + _SAMPLE_TOKENS))
        texts = self.texts(rows.take(indices)) * _SAMPLE_TOKENS
        # Join short texts, so that the first, middle and last positions are well apart.
        for n_texts in range(1, _SAMPLE_TOKENS + 1):
            (fields,) = self._encode([_joined(texts[:n_texts])])
            if fields.shape[1] >= _SAMPLE_TOKENS:
                break
        return next(replace(self, batch_size=times).group([fields] * times))[1]

    def group(self, encoded: Iterable[np.ndarray]) -> Batches:
        texts = [fields if fields.size else self._empty_text() for fields in encoded]
        lengths = np.array([fields.shape[1] for fields in texts])
        # BART requires the same number of end tokens throughout a batch.
        end_id = self.tokenizer.eos_token_id
        kinds = np.array([np.count_nonzero(fields[0] == end_id) for fields in texts])
        if not (self.may_pad and self.sizes.pads):
            kinds = kinds + lengths * (kinds.max() + 1)
        device = device_of(self.module)
        max_tokens = self.sizes.batch_tokens // self.batch_divisor
        max_rows = self.batch_size and max(self.batch_size // self.batch_divisor, 1)
        for indices in text_batches(lengths, kinds, max_tokens, max_rows):
            batch = np.zeros((len(self._fields), len(indices), lengths[indices[0]]), dtype=np.int64)
            batch[0] = self._pad_id
            for row, text in enumerate(indices.tolist()):
                batch[:, row, : lengths[text]] = texts[text]
            tensors = as_tensors(batch, torch.int64, device, keep_integers=True)
            yield indices, dict(zip(self._fields, tensors, strict=True))

    @property
    def _pad_id(self) -> int:
        """Prefer the model's pad id, which its head uses to find the last token."""
        ids = getattr(self._text_config, "pad_token_id", None), self.tokenizer.pad_token_id
        return next((token_id for token_id in ids if token_id is not None and token_id >= 0), 0)

    def _empty_text(self) -> np.ndarray:
        """GPT-2 turns "" into no tokens at all, so it reads its start token instead."""
        ids = self.tokenizer.bos_token_id, self.tokenizer.eos_token_id, self.tokenizer.unk_token_id
        values = {"input_ids": next((i for i in ids if i is not None), 0), "attention_mask": 1}
        return np.array([[values.get(key, 0)] for key in self._fields])

    # -- Running

    def _call(self, batch: Mapping[str, Tensor]) -> Any:
        if self.calling.as_dict:
            return self.module(dict(batch))
        batch = {self._aliases.get(field, field): part for field, part in batch.items()}
        if not self.takes_keywords:
            others = {key: value for key, value in batch.items() if key != "input_ids"}
            return self.module(batch["input_ids"], **others)
        wanted: dict[str, object] = {"use_cache": False}
        if self.next_token:
            wanted["logits_to_keep"] = 1
            if getattr(self.config, "is_encoder_decoder", False):
                start = self.config.decoder_start_token_id
                wanted["decoder_input_ids"] = torch.full_like(batch["input_ids"][:, :1], start)
        options = {name: value for name, value in wanted.items() if name in self._parameters}

        def with_pad_id(undo: Undo) -> object:
            # A decoder with no pad id refuses batches, so temporarily set an id that no token has.
            for config in (self.config, self._text_config) if self.is_from_hub else ():
                if getattr(config, "pad_token_id", 0) is None:
                    undo.append(partial(setattr, config, "pad_token_id", None))
                    config.pad_token_id = -1
            return self.module(**batch, **options)

        return undoing(with_pad_id)

    def _position_mask(self, batch: Batch, layer: Layer, n_positions: int) -> Tensor | None:
        mask = super()._position_mask(batch, layer, n_positions)
        ids = batch["input_ids"]
        if not layer.skips_special_tokens or ids.shape[1] != n_positions:
            return mask
        mask = torch.ones_like(ids, dtype=torch.bool) if mask is None else mask
        is_text = mask & ~torch.isin(ids, ids.new_tensor(self._special_ids))
        return torch.where(is_text.any(1, keepdim=True), is_text, mask)

    @cached_property
    def _special_ids(self) -> list[int]:
        return sorted(set(self.tokenizer.all_special_ids) - {self.tokenizer.unk_token_id})

    def lengths_read(self, batch: Batch) -> Tensor | None:
        return None if self.next_token else super().lengths_read(batch)

    def usual_pooling(self) -> str:
        import transformers

        if self.next_token:
            return "last"
        if getattr(self.config, "classifier_pooling", "") == "mean":
            return "mean"
        kinds = type(self.config), type(self._text_config)
        is_causal_lm = any(kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING for kind in kinds)
        is_masked_lm = any(kind in transformers.MODEL_FOR_MASKED_LM_MAPPING for kind in kinds)
        is_decoder = is_causal_lm and not is_masked_lm
        return "last" if is_decoder or self.config.is_encoder_decoder else "first"


def _encodable(text: TextOrPair) -> TextOrPair:
    return encodable(text) if isinstance(text, str) else (encodable(text[0]), encodable(text[1]))


def _joined(texts: list[Any]) -> Any:
    if isinstance(texts[0], tuple):
        return tuple(" ".join(side) for side in zip(*texts, strict=True))
    return " ".join(texts)
