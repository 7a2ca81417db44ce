"""Finding which axes of a layer's tensor hold the rows and the neurons.

The batch repeats one row, so the rows lie along the axis on which nothing varies. The neurons are
known where a weighted submodule makes them. From there they are followed to the layer, by nudging
the first and then the last of them, and seeing along which axis the change moves.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.overrides import TorchFunctionMode

from neurologic.models.layers import EMBEDDINGS, INPUT, Layer, has_weights
from neurologic.models.layouts import Layout, Values
from neurologic.models.tracing.trace import Trace

Shape = tuple[int, ...]

_MAX_PRODUCERS = 8  # weighted submodules to try, going back from the layer


class _Producer(NamedTuple):
    """The output of a weighted submodule, whose neurons lie along a known axis."""

    step: Layer
    shape: Shape
    axis: int
    width: int


def find_layout(trace: Trace, layer: Layer) -> Layout:
    shape, is_ragged = trace.steps[trace.step_of(layer)]
    if not shape:
        raise ValueError(f"Layer {layer.name!r} gives no tensor. Choose another layer.")
    layout = Layout() if is_ragged else _find_rows(trace, layer, shape)
    if len(shape) == 2 and layout == Layout() and layer.reads_input:
        layout = _find_flattened_map(trace, layer)
    elif len(shape) > 2 and not is_ragged:
        layout = replace(layout, neurons=_find_neurons(trace, layer, shape, layout))
    example = layout.arrange(torch.empty(shape, device="meta"), trace.n_rows, ())
    return replace(layout, width=None if example is None else example.shape[-1])


def _find_rows(trace: Trace, layer: Layer, shape: Shape) -> Layout:
    n_rows = trace.n_rows
    axes = [axis for axis, size in enumerate(shape) if size == n_rows]
    if axes == [0]:
        return Layout()
    values = trace.values(layer)
    for axis in axes:
        if _is_constant(values, axis):
            return _with_rows(axis, shape)
    if shape[0] % n_rows == 0:  # as where a layer is applied to each frame of a video
        folded = shape[0] // n_rows
        for axis, sizes in enumerate([(n_rows, folded), (folded, n_rows)]):
            if _is_constant(values.unflatten(0, sizes), axis):
                return Layout(rows=axis, folded=folded)
    if isinstance(trace.module_of(layer), EMBEDDINGS):  # position embeddings
        return Layout(rows=None)
    if axes:  # the model is random, even in eval mode
        return _with_rows(axes[0], shape)
    raise ValueError(
        f"Layer {layer.name!r} gave shape {shape} for {n_rows} rows, not one entry per row. Check "
        "that any preprocessor returns one for each row, or choose another layer."
    )


def _with_rows(axis: int, shape: Shape) -> Layout:
    return Layout(axis, neurons=(-2,) if 0 < axis == len(shape) - 1 else (-1,))


def _is_constant(values: Tensor, axis: int) -> bool:
    spread = (values - values.narrow(axis, 0, 1)).abs().max()
    return bool(spread <= 0.01 * (values.max() - values.min()))


def _find_neurons(trace: Trace, layer: Layer, shape: Shape, layout: Layout) -> tuple[int, ...]:
    row_axis = 0 if layout.folded else layout.rows
    if axes := _follow_neurons(trace, layer, shape, row_axis):
        return axes
    reader = trace.module_of(layer)
    if layer.reads_input and has_weights(reader):
        return (_neuron_axis(reader, shape),)
    if getattr(reader, "num_features", None) == shape[1]:  # a batch norm of the raw input
        return (1 - len(shape),)
    has_one_choice = sum(size > 1 for size in shape) - (trace.n_rows > 1) <= (shape[-1] > 1)
    if has_one_choice or _feeds_a_linear_layer(trace, layer, shape):
        return layout.neurons
    later = map(trace.module_of, _steps_from(trace, layer))
    width = getattr(next(filter(has_weights, later), None), "in_features", None)
    same_size = [axis for axis, size in enumerate(shape) if size == width and axis != row_axis]
    if len(same_size) == 1:
        return (same_size[0] - len(shape),)
    raise ValueError(
        f"Cannot tell which axis of layer {layer.name!r}, of shape {shape}, holds the neurons. "
        f"Choose a layer that comes after the pooling, such as the head's input, 'head{INPUT}'."
    )


def _steps_from(trace: Trace, layer: Layer) -> list[Layer]:
    steps = list(trace.steps)
    return steps[steps.index(trace.step_of(layer)) :]


def _follow_neurons(
    trace: Trace, layer: Layer, shape: Shape, row_axis: int | None
) -> tuple[int, ...] | None:
    """Return the axes on which the latest neurons that reach the layer end up."""
    axes = [axis - len(shape) for axis in range(len(shape)) if axis != row_axis]
    for producer in _producers(trace, layer):
        same_size = [axis for axis in axes if shape[axis] == producer.width]
        kept_its_place = len(producer.shape) == len(shape) and producer.axis in same_size
        if kept_its_place and (len(same_size) == 1 or producer.width == 1):
            return (producer.axis,)
        if producer.step == trace.step_of(layer):
            return (producer.axis,)
        if producer.axis == -1 and _feeds_a_linear_layer(trace, layer, shape):
            return (-1,)  # the producer may have mixed the positions, as in an MLP-Mixer
        if producer.width > 1 and (changes := _changes(trace, layer, producer)):
            first, last = (change.reshape(shape) for change in changes)
            moved = [axis for axis in axes if _overlap(first, last, axis) < 0.5]
            if math.prod(shape[axis] for axis in moved) == producer.width:  # as with split heads
                return tuple(moved)
            # If none moved, something on the way mixes the neurons.
            return (min(moved, key=partial(_overlap, first, last)),) if moved else None
    return None


def _feeds_a_linear_layer(trace: Trace, layer: Layer, shape: Shape) -> bool:
    for step in _steps_from(trace, layer):
        module = trace.module_of(step)
        if step.reads_input and (has_weights(module) or isinstance(module, nn.LayerNorm)):
            # Equal shapes show that no axes were swapped on the way, unless two sizes are equal.
            is_same = step == trace.step_of(layer) or shape[1:].count(shape[-1]) == 1
            is_same &= trace.steps[step].shape == shape
            return is_same and isinstance(module, nn.Linear | nn.LayerNorm)
    return False


def _find_flattened_map(trace: Trace, layer: Layer) -> Layout:
    """A feature map that was flattened for the next layer is pooled like any other."""
    latest = list(islice(_producers(trace, layer), 2))
    if not latest or latest[0].axis == -1:
        return Layout()
    received = trace.steps[replace(latest[0].step, reads_input=True)].shape or (0, 0)
    if latest[-1] != latest[0] and latest[-1].axis != -1 and latest[-1].width != received[1]:
        return Layout()  # the convolutions run side by side, so their channels are not the same
    with _Flattenings() as seen:
        flat = trace.values(layer)
    if (shape := seen.original_shapes.get(flat.shape)) is None:
        return Layout()
    first = 1 - len(shape)
    (axis, *_) = _follow_neurons(trace, layer, shape, row_axis=0) or (first,)
    if axis not in (first, -1) or shape[axis] == flat.shape[1]:
        return Layout()
    return Layout(neurons=(-1,) if axis == -1 else (-2,), channels=shape[axis])


class _Flattenings(TorchFunctionMode):
    """Records the shape that each matrix was flattened from, which no hook can see."""

    def __init__(self) -> None:
        super().__init__()
        self.original_shapes: dict[torch.Size, Shape] = {}

    def __torch_function__(self, func: Any, _: object, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        operand = args[0] if args else None
        if isinstance(operand, Tensor) and isinstance(result, Tensor) and not operand.is_nested:
            is_flattened = operand.ndim > result.ndim == 2 and operand.numel() == result.numel()
            if is_flattened and len(operand) == len(result):
                self.original_shapes[result.shape] = tuple(operand.shape)
        return result


def _producers(trace: Trace, layer: Layer) -> Iterator[_Producer]:
    """Yield the weighted submodules that ran up to the layer, the latest first."""
    steps = list(trace.steps)
    earlier = reversed(steps[: steps.index(trace.step_of(layer)) + 1])
    outputs = (step for step in earlier if not step.reads_input and trace.shape_of(step))
    weighted = (step for step in outputs if has_weights(trace.module_of(step)))
    for step in islice(weighted, _MAX_PRODUCERS):
        shape = trace.shape_of(step)
        axis = _neuron_axis(trace.module_of(step), shape)
        yield _Producer(step, shape, axis, shape[axis])


def _neuron_axis(module: nn.Module, shape: Shape) -> int:
    """Convolutions, and modules with weights like theirs, put channels before the positions."""
    if len(shape) < 3:
        return -1
    module = getattr(module, "base_layer", module)
    kernels = [weight for weight in module.parameters(recurse=False) if weight.ndim == len(shape)]
    convolves = hasattr(module, "kernel_size") or any(x.shape[0] == shape[1] for x in kernels)
    if not convolves:
        return -1
    channels = getattr(module, "in_channels", None), getattr(module, "out_channels", None)
    return -1 if shape[1] not in channels and shape[-1] in channels else 1 - len(shape)


def _changes(trace: Trace, layer: Layer, producer: _Producer) -> tuple[Tensor, Tensor] | None:
    """Return where the layer changes when the first neuron is nudged, and when the last is."""
    before = trace.values(layer)
    sizes = []
    for neuron in (0, producer.width - 1):
        # Both ways, since a ReLU passes only one of them.
        nudges = (partial(_nudged, producer.axis, neuron, sign) for sign in (1, -1))
        after = (trace.values(layer, (producer.step, nudge)) for nudge in nudges)
        sizes.append(torch.stack([(values - before).abs() for values in after]).sum(0))
    first, last = sizes
    if not (first.any() and last.any()):
        return None
    # Discard what the two changes have in common, such as a LayerNorm's rescaling.
    return (first - last).clamp(min=0), (last - first).clamp(min=0)


def _nudged(axis: int, neuron: int, sign: int, values: Values) -> Tensor:
    tensor = (values.data if isinstance(values, PackedSequence) else values).clone()
    for part in tensor.unbind() if tensor.is_nested else [tensor]:
        part.select(axis, neuron).add_(sign * (10 * part.abs().max() + 10))
    return tensor


def _overlap(first: Tensor, last: Tensor, axis: int) -> float:
    """Return the fraction of two changes that falls in the same slices along an axis."""
    profiles = [diff.movedim(axis, 0).flatten(1).sum(1) / diff.sum() for diff in (first, last)]
    return float(torch.minimum(*profiles).sum())
