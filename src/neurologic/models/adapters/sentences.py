"""Models of the sentence-transformers library, which prepares their input and pools it."""

import copy
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from neurologic.models.adapters.hub import class_names_in
from neurologic.models.adapters.huggingface import FIELDS, Encoding, TextOrPair, TokenNetwork
from neurologic.models.layers import Layer
from neurologic.models.layouts import up_to
from neurologic.models.network import Batch
from neurologic.models.outputs import OutputSpec

_POOLINGS = {"cls": "first", "mean": "mean", "max": "max", "lasttoken": "last"}


@dataclass(eq=False)
class SentenceNetwork(TokenNetwork):
    """A whole SentenceTransformer, so that a target can read its ``sentence_embedding``."""

    # What the library adds to every batch, such as the length of the prompt.
    constants: tuple[tuple[str, Any], ...] = ()
    has_head = False
    _parameters = FIELDS

    @property
    def config(self) -> Any:
        return encoder_of(self.module).config

    def _call(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        output = self.module({**batch, **dict(self.constants)})
        if width := getattr(self.module, "truncate_dim", None):
            output["sentence_embedding"] = output["sentence_embedding"][..., :width]
        return output

    def _position_mask(self, batch: Batch, layer: Layer, n_positions: int) -> Tensor | None:
        counted = super()._position_mask(batch, layer, n_positions)
        prompt_length = dict(self.constants).get("prompt_length")
        if not prompt_length or all(pooler.include_prompt for pooler in _poolers(self.module)):
            return counted
        ids = batch["input_ids"]
        after_prompt = ~up_to(ids.new_full((len(ids),), prompt_length), n_positions)
        return after_prompt if counted is None else counted & after_prompt


@dataclass(eq=False)
class CrossEncoderNetwork(SentenceNetwork):
    """A CrossEncoder, which gives ``scores`` for a pair of texts."""

    has_head = True

    @classmethod
    def of(cls, model: Any) -> Self:
        activation = model.activation_fn
        has_classes = model.num_labels > 1
        if isinstance(activation, nn.Sigmoid):
            output_spec = OutputSpec("multilabel", gives_logits=True)
        elif activation is None or isinstance(activation, nn.Identity):
            output_spec = OutputSpec("multiclass" if has_classes else None, gives_logits=True)
        else:
            output_spec = OutputSpec(puts_scores_first=True, finish=activation)
        names = class_names_in(encoder_of(model).config) if has_classes else None
        return cls(model, class_names=names, output_spec=output_spec)

    def logits(self, output: Mapping[str, Tensor]) -> Tensor:
        return output["scores"]

    def summary(self, output: Mapping[str, Tensor]) -> Tensor:
        return output["scores"].float()


@dataclass
class SentenceEncoder:
    """Tokenises texts with the library's own code, which adds any prompt and chat template."""

    first_module: Any
    prompt: str | None

    @classmethod
    def of(cls, model: Any) -> Self:
        # Calling a tokenizer changes its settings, so copy the module, without its weights.
        encoder = encoder_of(model)
        placeholder = nn.Module()
        placeholder.config = encoder.config
        first_module = copy.deepcopy(model[0], {id(encoder): placeholder})
        return cls(first_module, model.prompts.get(model.default_prompt_name))

    def __call__(self, texts: Sequence[TextOrPair]) -> list[Encoding]:
        batch = self.first_module.preprocess(list(texts), prompt=self.prompt)
        tensors = {key: part for key, part in batch.items() if torch.is_tensor(part)}
        return [
            {key: part[row, is_token].tolist() for key, part in tensors.items()}
            for row, is_token in enumerate(batch["attention_mask"].bool())
        ]

    def constants(self, text: TextOrPair) -> tuple[tuple[str, Any], ...]:
        batch = self.first_module.preprocess([text], prompt=self.prompt)
        return tuple((key, part) for key, part in batch.items() if not torch.is_tensor(part))


def load_sentence_model(name: str) -> nn.Module | None:
    """Load a name or folder with sentence-transformers, if that library saved it."""
    config = _saved_json(name, "config_sentence_transformers.json") or {}
    is_cross = config.get("model_type") == "CrossEncoder"
    modules = _saved_json(name, "modules.json") or []
    if not is_cross and not any(step["type"].endswith("Pooling") for step in modules):
        return None
    from sentence_transformers import CrossEncoder, SentenceTransformer

    loader = CrossEncoder if is_cross else SentenceTransformer
    return loader(name, device="cpu").eval()


def _saved_json(name: str, file: str) -> Any:
    from transformers.utils import cached_file

    try:
        return json.loads(Path(cached_file(name, file) or "").read_bytes())
    except OSError:  # most models have no such file
        return None


def encoder_of(model: Any) -> Any:
    if not hasattr(model[0], "auto_model"):
        raise TypeError(f"This {type(model).__name__} has no transformer, so no layers to read.")
    return model[0].auto_model


def pooling_of(model: Any) -> str | None:
    """Return how the model pools its tokens, if it has a step for that."""
    if not (poolers := _poolers(model)):
        return None
    mode = poolers[0].get_config_dict()["pooling_mode"]
    modes = [mode] if isinstance(mode, str) else list(mode)
    if len(modes) > 1 or modes[0] not in _POOLINGS:
        raise ValueError(
            f"This model pools by {modes}, which is not supported. Pass the nearest as pooling: "
            "'first', 'last', 'mean' or 'max'."
        )
    return _POOLINGS[modes[0]]


def _poolers(model: Any) -> list[Any]:
    return [step for step in model if type(step).__name__ == "Pooling"]
