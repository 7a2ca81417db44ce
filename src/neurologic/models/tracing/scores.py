"""Finding out, from one traced pass, whether a model's first output is its scores."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from neurologic.models.layers import Layer, has_weights
from neurologic.models.outputs import OutputSpec
from neurologic.models.tracing.trace import Trace

_NAMES_FEATURES = re.compile("embed|feature|hidden|latent", re.IGNORECASE)


def checked_outputs(trace: Trace) -> OutputSpec:
    """Refuse an ambiguous output, such as (features, logits), and fill in ``is_linear``."""
    output_spec = trace.network.output_spec
    if output_spec.gives_logits is not None or output_spec.puts_scores_first:
        return output_spec
    output, consumed, linear_outputs = _traced_pass(trace)
    if (scores := trace.network.scores(output, trace.n_rows)) is None:
        return output_spec
    others = [part for part in _other_parts(output, trace.n_rows) if not _is_form_of(part, scores)]
    # A tensor that a weighted layer consumes holds features, so it cannot be the scores.
    if others and (_address(scores) in consumed or not consumed >= set(map(_address, others))):
        raise ValueError(
            "This model returns several things that could be its scores. Say which with a "
            "function of its output, such as target=lambda output: output[1]."
        )
    if isinstance(output, Mapping) and "logits" not in output:
        first_key = str(next(iter(output)))
        if _NAMES_FEATURES.search(first_key):
            raise ValueError(
                f"This model's first output, {first_key!r}, holds no class scores. Pass a model "
                "with a head, or a target function that turns its output into scores or labels."
            )
    is_linear = any(torch.equal(scores, values) for values in linear_outputs)
    # A single output from 0 to 1 may be a probability even so, if it was trained as one.
    return replace(output_spec, is_linear=is_linear and scores.shape[1] > 1)


def _traced_pass(trace: Trace) -> tuple[Any, set[int], list[Tensor]]:
    """Return the output, the addresses of the weighted layers' inputs, and the linear outputs."""
    inputs: list[Any] = []  # held, so that no address is used twice
    linear_outputs: list[Tensor] = []

    def note_output(values: Any) -> None:
        if _is_dense(values) and values.ndim == 2:
            linear_outputs.append(values.clone())  # before an in-place sigmoid

    modules = {step.path: trace.module_of(step) for step in trace.steps}
    reads = [(Layer(path, True), inputs.append) for path in modules if has_weights(modules[path])]
    notes = [(Layer(path), note_output) for path in modules if type(modules[path]) is nn.Linear]
    output = trace.run([*reads, *notes])
    return output, {_address(values) for values in inputs if _is_dense(values)}, linear_outputs


def _other_parts(output: Any, n_rows: int) -> list[Tensor]:
    """Return the parts after the first that have a shape that scores could have."""
    if isinstance(output, Mapping):
        output = [] if "logits" in output else list(output.values())
    parts = filter(_is_dense, output[1:]) if isinstance(output, tuple | list) else ()
    with_rows = (part for part in parts if part.is_floating_point() and part.shape[:1] == (n_rows,))
    return [part for part in with_rows if sum(size > 1 for size in part.shape[1:]) <= 1]


def _is_form_of(part: Tensor, scores: Tensor) -> bool:
    """Tell whether two tensors are equal, or are logits and their probabilities."""
    if part.numel() != scores.numel():
        return False
    part = part.reshape(scores.shape).to(scores)
    return any(
        torch.allclose(form, other, atol=1e-3)
        for logits, other in [(part, scores), (scores, part)]
        for form in (logits, logits.softmax(1), logits.log_softmax(1), logits.sigmoid())
    )


def _is_dense(values: Any) -> bool:
    return isinstance(values, Tensor) and values.layout == torch.strided and not values.is_nested


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
