"""Sentence-transformers models, which say in a config of their own how they pool."""

import json
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import nn

from neurologic.networks.huggingface import TokenNetwork

_POOLINGS = {
    **dict.fromkeys(["cls", "cls_token"], "first"),
    **dict.fromkeys(["mean", "mean_tokens"], "mean"),
    **dict.fromkeys(["max", "max_tokens"], "max"),
    "lasttoken": "last",
}


@dataclass(eq=False)
class SentenceNetwork(TokenNetwork):
    """A whole SentenceTransformer, so that a target can read its ``sentence_embedding``."""

    @property
    def config(self) -> Any:
        return encoder_of(self.module).config

    @property
    def has_head(self) -> bool:
        return False

    @cached_property
    def _parameters(self) -> set[str]:
        return {"input_ids", "attention_mask", "token_type_ids"}

    def _call(self, batch: Any) -> Any:
        return self.module(dict(batch))


def is_sentence_transformer(model: Any) -> bool:
    return any(cls.__name__ == "SentenceTransformer" for cls in type(model).__mro__)


def encoder_of(model: Any) -> nn.Module:
    if not hasattr(model[0], "auto_model"):
        raise TypeError("This SentenceTransformer has no transformer, so no layers to read.")
    return model[0].auto_model


def settings_of(model: Any) -> dict[str, Any]:
    """Return the pooling settings and the longest input of a model, or of a name or folder."""
    if is_sentence_transformer(model):
        if prompt := model.prompts.get(model.default_prompt_name):
            warnings.warn(
                f"This model's encode puts {prompt!r} before each text, which is not done here. "
                "Put it there yourself, with a preprocessor.",
                stacklevel=2,
            )
        poolers = [step for step in model if type(step).__name__ == "Pooling"]
        pooling = poolers[0].get_config_dict() if poolers else {}
        return pooling | {"max_seq_length": model.max_seq_length}
    steps = _read(model, "modules.json") or []
    folders = [step["path"] for step in steps if step["type"].endswith("Pooling")]
    if not folders:
        return {}
    lengths = _read(model, "sentence_bert_config.json") or {}
    return lengths | (_read(model, f"{folders[0]}/config.json") or {})


def pooling_of(settings: dict[str, Any]) -> str | None:
    # Early releases have a flag for each mode, and later ones name the modes.
    flags = [key for key, value in settings.items() if key.startswith("pooling_mode_") and value]
    modes = settings.get("pooling_mode") or [key.removeprefix("pooling_mode_") for key in flags]
    modes = [modes] if isinstance(modes, str) else list(modes)
    if len(modes) > 1 or (modes and modes[0] not in _POOLINGS):
        raise ValueError(
            f"This model pools by {modes}, which has no match here. Pass the nearest as pooling: "
            "'first', 'last', 'mean' or 'max'."
        )
    return _POOLINGS[modes[0]] if modes else None


def _read(name: Any, file: str) -> Any:
    from transformers.utils import cached_file

    try:
        return json.loads(Path(cached_file(name, file) or "").read_bytes())
    except OSError:  # most models have no such file
        return None
