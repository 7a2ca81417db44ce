"""What all Hugging Face models have in common: a config, transformer blocks, and a head."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from neurologic.models.layers import Layer, transformer_blocks
from neurologic.models.layouts import up_to
from neurologic.models.network import Batch, Network
from neurologic.models.runtime.hooks import first_values


class HubNetwork(Network):
    """A Hugging Face model. This base class serves image models."""

    @property
    def config(self) -> Any:
        return getattr(self.module, "config", None)

    @property
    def is_from_hub(self) -> bool:
        """False for a custom module that merely comes with a Hugging Face tokenizer."""
        return hasattr(self.config, "model_type")

    @property
    def is_stock(self) -> bool:
        """Whether transformers itself defines the model's class."""
        return type(self.module).__module__.startswith("transformers.")

    @property
    def has_head(self) -> bool:
        """False for a bare encoder or a language model, which predicts no classes."""
        return not self.is_stock or "Classification" in type(self.module).__name__

    def layers(self, ran: Sequence[str] | None = None) -> list[Layer]:
        blocks = transformer_blocks(self.module, self.config, ran) if self.is_from_hub else []
        return blocks or super().layers(ran)

    def summary(self, output: Any) -> Tensor | None:
        """Return one vector per row: the logits, or the pooler's output if there is no head."""
        named = output if isinstance(output, Mapping) else {}
        for values in (named.get("logits"), named.get("pooler_output"), first_values(output)):
            if isinstance(values, Tensor) and values.ndim == 2:
                return values.float()
        return None

    def usual_pooling(self) -> str:
        """Return the conventional pooling for this architecture, used when it has no head."""
        has_cls = any(name.endswith("cls_token") for name, _ in self.module.named_parameters())
        averages = getattr(self.config, "use_mean_pooling", False)
        return "first" if has_cls and not averages else "mean"

    def lengths_read(self, batch: Batch) -> Tensor | None:
        """Return the length of each text, as a head that reads the last token determines it."""
        ids = batch.get("input_ids") if isinstance(batch, Mapping) else first_values(batch)
        if not isinstance(ids, Tensor) or ids.ndim != 2 or ids.is_floating_point():
            return None
        pad_id = getattr(self._text_config, "pad_token_id", None)
        end_id = getattr(self._text_config, "eos_token_id", None)
        is_encoder_decoder = getattr(self.config, "is_encoder_decoder", False)
        positions = torch.arange(1, ids.shape[1] + 1, device=ids.device)
        lengths = None if pad_id is None else (positions * (ids != pad_id)).amax(1).clamp(min=1)
        if is_encoder_decoder and hasattr(self.module, "score"):
            # T5Gemma's head, unlike BART's, ignores end tokens and allows for the decoder's shift.
            return None if lengths is None else (lengths + 1).clamp(max=ids.shape[1])
        if is_encoder_decoder and isinstance(end_id, int):
            ends = (positions * (ids == end_id)).amax(1)
            return ends.where(ends > 0, ids.shape[1] if lengths is None else lengths)
        return lengths

    @property
    def _text_config(self) -> Any:
        """A multimodal model keeps its text settings in a nested config."""
        is_nested = self.is_from_hub and not getattr(self.config, "is_encoder_decoder", False)
        return self.config.get_text_config() if is_nested else self.config

    def _position_mask(self, batch: Batch, layer: Layer, n_positions: int) -> Tensor | None:
        if not layer.skips_padding:
            return None
        if layer.padding is not None:
            return super()._position_mask(batch, layer, n_positions)
        pooling = self.pooling or layer.pooling
        if pooling == "last" and (lengths := self.lengths_read(batch)) is not None:
            return up_to(lengths + layer.prefix, n_positions)
        mask = batch.get("attention_mask") if isinstance(batch, Mapping) else None
        if mask is None or mask.shape[1:] != (n_positions,):
            return None
        # Testing the mask on a GPU would force a synchronisation.
        return None if mask.device.type == "cpu" and mask.all() else mask.bool()

    def scores(self, output: Any, n_rows: int) -> Tensor | None:
        return super().scores(output, n_rows) if self.has_head else None


def class_names_in(config: object) -> list[str] | None:
    labels = getattr(config, "id2label", None) or {}
    return [labels[index] for index in sorted(labels)] if len(labels) > 1 else None
