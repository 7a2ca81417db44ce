"""Hugging Face pipelines, which bring settings of their own for a model's input and output."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, Self

import torch

from neurologic.models.adapters.huggingface import Encoding, TextOrPair
from neurologic.models.outputs import OutputSpec

_CLASSIFICATION_TASKS = ("text-classification", "sentiment-analysis", "image-classification")
_OTHER_TASKS = ("text-generation", "feature-extraction", "image-feature-extraction")


def is_hub_pipeline(model: object) -> bool:
    return any(cls.__module__ == "transformers.pipelines.base" for cls in type(model).__mro__)


def outputs_of(pipeline: Any, output_spec: OutputSpec) -> OutputSpec:
    """Add what a classification pipeline applies to the logits: a softmax or a sigmoid."""
    if pipeline.task in _OTHER_TASKS:
        return output_spec
    if pipeline.task not in _CLASSIFICATION_TASKS:
        raise TypeError(
            f"A {pipeline.task} pipeline does more than run its model on each row. Pass its "
            ".model instead, with rows in the form that the model takes."
        )
    function = _settings_of(pipeline)["postprocess"].get("function_to_apply")
    name = str(getattr(function, "value", function)).lower()
    has_one_output = pipeline.model.config.num_labels == 1
    if function is None and output_spec.task is None:
        name = "sigmoid" if has_one_output else "softmax"
    if name == "sigmoid":
        return replace(output_spec, task="multilabel", gives_logits=True)
    if name == "softmax" and not has_one_output:
        return replace(output_spec, task="multiclass", gives_logits=True)
    return output_spec


def as_pipeline_input(text: TextOrPair) -> str | dict[str, str]:
    return text if isinstance(text, str) else {"text": text[0], "text_pair": text[1]}


@dataclass
class PipelineEncoder:
    """Tokenises texts with a pipeline's own code and settings."""

    pipeline: Any
    settings: dict[str, Any]

    @classmethod
    def of(cls, pipeline: Any, tokenizer: Any) -> Self:
        model = pipeline.model
        clone = copy.copy(pipeline)
        clone.tokenizer = tokenizer
        clone.device = torch.device("cpu")
        # Leave out the weights, or each worker and each pickle would hold the model twice.
        configs = {name: getattr(model, name, None) for name in ("config", "generation_config")}
        clone.model = SimpleNamespace(**configs, dtype=model.dtype)
        return cls(clone, _settings_of(pipeline)["preprocess"])

    def __call__(self, texts: Sequence[TextOrPair]) -> list[Encoding]:
        batches = (self.pipeline.preprocess(as_pipeline_input(x), **self.settings) for x in texts)
        return [
            {key: part[0].tolist() for key, part in batch.items() if torch.is_tensor(part)}
            for batch in batches
        ]


def _settings_of(pipeline: Any) -> dict[str, dict[str, Any]]:
    """A pipeline keeps its settings private, but hands them to ``run_single``."""
    from transformers import Pipeline

    clone = copy.copy(pipeline)
    clone.run_single = lambda _, pre, forward, post: {"preprocess": pre, "postprocess": post}
    return Pipeline.__call__(clone, "")
