"""Hugging Face models, and other modules that come with a tokenizer."""

import inspect
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurologic.logic.inputs import Inputs, as_inputs, as_texts
from neurologic.networks.devices import device_of
from neurologic.networks.layers import Layer, transformer_blocks
from neurologic.networks.network import Batches, Network, runs
from neurologic.networks.pooling import by_position, pool

_SHARD_TEXTS = 256
_CPU_BATCH_TOKENS = 2048
_GPU_BATCH_TOKENS = 16384
_NO_LIMIT = 10**9  # an unset model_max_length is about 1e30


class HubNetwork(Network):
    """A Hugging Face model. This base class serves image models."""

    @property
    def config(self) -> Any:
        return getattr(self.module, "config", None)

    def layers(self) -> list[Layer]:
        if not hasattr(self.config, "model_type"):
            return super().layers()
        return transformer_blocks(self.module, self.config)

    def _logits(self, output: Any) -> Tensor | None:
        return super()._logits(output) if self.has_head else None

    @cached_property
    def has_head(self) -> bool:
        """A bare encoder, or a language model, predicts no classes."""
        stock = type(self.module).__module__.startswith("transformers.")
        return not stock or "Classification" in type(self.module).__name__

    def _arrange(self, values: Tensor, layer: Layer) -> Tensor:
        if not hasattr(self.config, "model_type"):
            return super()._arrange(values, layer)
        if values.ndim == 3 and self.config.model_type == "xlnet":
            values = values.transpose(0, 1)
        return by_position(values, channels_first=True) if values.ndim > 3 else values

    def _pool(self, values: Tensor, inputs: Any) -> Tensor:
        return pool(values, self.pooling or self._head_pooling, self._last_position(inputs))

    @cached_property
    def _head_pooling(self) -> str:
        has_cls = any(name.endswith("cls_token") for name, _ in self.module.named_parameters())
        averages = getattr(self.config, "use_mean_pooling", False)
        return "first" if has_cls and not averages else "mean"

    def _last_position(self, inputs: Any) -> Tensor | None:
        return None


@dataclass(eq=False)
class TokenNetwork(HubNetwork):
    """A model of token ids.

    A batch holds only texts of one length. Nothing is ever padded, so neither the pad token nor
    the padding side can change a result, and no time goes on padding.
    """

    tokenizer: Any = None

    def lengths(self, texts: Any) -> np.ndarray:
        lengths = np.zeros(len(texts), dtype=int)
        rows = as_inputs(texts)
        for at in runs(len(rows), _SHARD_TEXTS):
            chunk = as_texts(self._preprocess(rows.take(at)))
            lengths[at] = list(map(len, self.tokenizer(chunk, verbose=False)["input_ids"]))
        return lengths

    def plan(self, rows: Inputs) -> list[np.ndarray]:
        lengths = self.lengths(rows if self.preprocessors else as_texts(rows))
        if too_long := np.count_nonzero(lengths > self._max_tokens):
            warnings.warn(
                f"{too_long} of {len(lengths)} texts exceed the model's {self._max_tokens} "
                "tokens, and were truncated. The words that were cut off play no part.",
                stacklevel=2,
            )
        order = lengths.argsort(kind="stable")
        return [order[at] for at in runs(len(order), _SHARD_TEXTS)]

    # -- Encoding. A text becomes a (fields, tokens) array whose first row is its token ids.

    @cached_property
    def _parameters(self) -> set[str]:
        return set(inspect.signature(self.module.forward).parameters)

    @cached_property
    def _fields(self) -> list[str]:
        # With no padding the attention mask says nothing, but the user's own forward may need it.
        extras = ("attention_mask", "token_type_ids")
        made = self.tokenizer("a")
        return ["input_ids", *(key for key in extras if key in made and key in self._parameters)]

    @cached_property
    def _max_tokens(self) -> int:
        positions = getattr(self.config, "max_position_embeddings", 0)
        limits = [self.tokenizer.model_max_length, positions]
        for name, child in self.module.named_modules():
            if name.endswith("position_embeddings") and getattr(child, "padding_idx", None):
                # RoBERTa counts positions from its padding index.
                limits.append(len(child.weight) - child.padding_idx - 1)
        return int(min([limit for limit in limits if limit and limit > 0] + [_NO_LIMIT]))

    def _encode(self, texts: Sequence[str], **options: bool) -> tuple[list[np.ndarray], Any]:
        made = self.tokenizer(list(texts), truncation=True, max_length=self._max_tokens, **options)
        rows = zip(*(made[key] for key in self._fields), strict=True)
        return [np.array(fields, dtype=np.int64) for fields in rows], made

    def encode_with_offsets(self, texts: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if not getattr(self.tokenizer, "is_fast", False):
            raise ValueError(
                "Masking words needs character offsets, which only a fast tokenizer gives. Load "
                "one with AutoTokenizer.from_pretrained."
            )
        encoded, made = self._encode(texts, return_offsets_mapping=True)
        special = list(set(self.tokenizer.all_special_ids) - {self.tokenizer.unk_token_id})
        for fields, spans in zip(encoded, made["offset_mapping"], strict=True):
            offsets = np.array(spans, dtype=np.int64).reshape(-1, 2)
            offsets[np.isin(fields[0], special)] = 0  # a literal "[MASK]" is no word
            yield fields, offsets

    def batches(self, rows: Inputs) -> Batches:
        return self.group(self._encode(as_texts(self._preprocess(rows)))[0])

    def group(self, encoded: Iterable[np.ndarray]) -> Batches:
        groups = defaultdict(list)
        for index, fields in enumerate(encoded):
            fields = fields if fields.size else self._empty_text()
            # BART also wants the same number of end tokens throughout a batch.
            ends = np.count_nonzero(fields[0] == self.tokenizer.eos_token_id)
            groups[fields.shape[1], ends].append((index, fields))
        device = device_of(self.module)
        tokens = _CPU_BATCH_TOKENS if device.type == "cpu" else _GPU_BATCH_TOKENS
        for (length, _), members in groups.items():
            size = self.batch_size or max(tokens // length, 1)
            for start in range(0, len(members), size):
                at, batch = zip(*members[start : start + size], strict=True)
                tensors = torch.from_numpy(np.stack(batch, axis=1)).to(device)
                yield np.array(at), dict(zip(self._fields, tensors, strict=True))

    def _empty_text(self) -> np.ndarray:
        """GPT-2 turns "" into no tokens at all, so it reads its start token instead."""
        ids = self.tokenizer.bos_token_id, self.tokenizer.eos_token_id, self.tokenizer.unk_token_id
        values = {"input_ids": next((i for i in ids if i is not None), 0), "attention_mask": 1}
        return np.array([[values.get(key, 0)] for key in self._fields])

    # -- Running

    def _forward(self, inputs: Any) -> Any:
        if "input_ids" not in self._parameters:
            others = {key: value for key, value in inputs.items() if key != "input_ids"}
            return self.module(inputs["input_ids"], **others)
        options = {"use_cache": False} if "use_cache" in self._parameters else {}
        with self._any_batch_size():
            return self.module(**inputs, **options)

    @contextmanager
    def _any_batch_size(self) -> Iterator[None]:
        """A decoder with no pad id refuses batches, so lend it an id that no token has."""
        lend = self._head_pooling == "last" and getattr(self.config, "pad_token_id", 0) is None
        try:
            if lend:
                self.config.pad_token_id = -1
            yield
        finally:
            if lend:
                self.config.pad_token_id = None

    @cached_property
    def _head_pooling(self) -> str:
        import transformers

        config = self.config
        if not hasattr(config, "model_type") or getattr(config, "classifier_pooling", "") == "mean":
            return "mean"
        generates = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        fills_in = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
        return "last" if config.is_encoder_decoder or (generates and not fills_in) else "first"

    def _last_position(self, inputs: Any) -> Tensor | None:
        ids, pad = inputs["input_ids"], getattr(self.config, "pad_token_id", None)
        if getattr(self.config, "is_encoder_decoder", False):
            counts = ids == self.config.eos_token_id
        elif pad is not None:
            counts = ids != pad
        else:
            return None
        return (torch.arange(ids.shape[1], device=ids.device) * counts).argmax(1)
