"""Saliency maps for a neuron. They only propose regions, which occlusion then tests."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from neurologic.models.interventions.occlusion import OccludedBatch
from neurologic.models.layers import Layer
from neurologic.models.runtime.errors import suppress_unless_out_of_memory
from neurologic.models.runtime.hooks import on_run
from neurologic.models.tracing.trace import Trace

_PIXEL_CELLS = 14
_TRIAL_CELLS = 6
_EXTRA_TOKENS = 8  # class and register tokens, which come before the patches
_BLOCKS_TRIED = 3
_GRADIENT_PIXELS = {"cpu": 2**19, "other": 2**22}  # in one pass that keeps all its activations


class SaliencyMethod:
    """Occlusion saliency. It needs no gradients. Subclasses use gradients, which is faster."""

    description = "occluding one cell at a time"
    is_costly = True

    def evaluate(self, occluded: OccludedBatch, masks: Tensor) -> tuple[Tensor, Tensor]:
        """Return the activations with these masks, and a coarse saliency map for each image."""
        values = occluded.activations(masks)
        cells = torch.eye(_TRIAL_CELLS**2, device=masks.device).view(-1, 1, *[_TRIAL_CELLS] * 2)
        tried = functional.interpolate(cells, masks.shape[1:], mode="nearest").bool()
        drops = torch.stack([values - occluded.activations(masks | cell) for cell in tried], dim=1)
        return values, drops.view(-1, _TRIAL_CELLS, _TRIAL_CELLS)


class PixelGradients(SaliencyMethod):
    description = "gradients at the pixels"
    is_costly = False

    def evaluate(self, occluded: OccludedBatch, masks: Tensor) -> tuple[Tensor, Tensor]:
        budget = _GRADIENT_PIXELS.get(masks.device.type, _GRADIENT_PIXELS["other"])
        gains = []
        size = max(budget // masks[0].numel(), 1)
        for indices in torch.arange(len(occluded), device="cpu").split(size):
            # A fully occluded pixel would hide its own gradient, so the masks are softened.
            soft = (0.25 + 0.5 * masks[indices].float()).requires_grad_()
            values = occluded.take(indices).activations(soft)
            gains.append(-torch.autograd.grad(values, soft, torch.ones_like(values))[0])
        return occluded.activations(masks), smoothed(in_cells(torch.cat(gains), _PIXEL_CELLS))


@dataclass(frozen=True)
class InnerMap(SaliencyMethod):
    """Gradient times activation, at the last tensor before the neuron that has a spatial grid.

    For a pooled channel, that is the channel's own feature map. A class token has no map, so
    ``by_size`` uses the norm of each patch's gradient instead.
    """

    step: Layer
    by_size: bool
    is_costly = False

    @property
    def description(self) -> str:  # type: ignore[override]
        return f"{'gradients at the patches' if self.by_size else 'the map'} of {self.step.path!r}"

    def evaluate(self, occluded: OccludedBatch, masks: Tensor) -> tuple[Tensor, Tensor]:
        kept = []

        def start_gradients(values: Any) -> Tensor:
            torch.set_grad_enabled(True)
            kept.append(values.detach().requires_grad_())
            return kept[0].clone()  # which an in-place ReLU may change

        values = occluded.activations(masks, (self.step, on_run(self.step.call, start_gradients)))
        (gradient,) = torch.autograd.grad(values, kept, torch.ones_like(values))
        gradient, inner = (_as_grid(x.float(), masks.shape[1:]) for x in (gradient, kept[0]))
        if self.by_size:
            return values.detach(), smoothed(gradient.norm(dim=1))
        return values.detach(), (gradient * inner).sum(1)


def choose_saliency(trace: Trace, occluded: OccludedBatch) -> SaliencyMethod:
    """Return the first method that works on these images, trying the cheapest first."""
    for method in [*_inner_maps(trace, occluded), PixelGradients()]:
        with suppress_unless_out_of_memory(RuntimeError):  # part of a network may give no gradients
            saliency = method.evaluate(occluded, occluded.empty_masks())[1]
            if saliency.isfinite().all() and (saliency.amax((1, 2)) > saliency.amin((1, 2))).any():
                return method
    return SaliencyMethod()


def _inner_maps(trace: Trace, occluded: OccludedBatch) -> Iterator[InnerMap]:
    steps = list(trace.steps)
    sides = occluded.images.shape[2:]
    earlier = reversed(steps[: steps.index(trace.step_of(occluded.layer)) + 1])
    shapes = {step: trace.steps[step].shape or (0,) for step in earlier}
    grids = [s for s, shape in shapes.items() if shape[0] == trace.n_rows and _grid(shape, sides)]
    if grids and shapes[grids[0]][1:] != occluded.pixels.as_given(occluded.batch).shape[1:]:
        yield InnerMap(grids[0], by_size=False)
    blocks = (s for s in grids if s.reads_input and s.path.rpartition(".")[2].isdigit())
    for step in islice((s for s in blocks if len(shapes[s]) == 3), _BLOCKS_TRIED):
        yield InnerMap(step, by_size=True)


def _grid(shape: Sequence[int], sides: Sequence[int]) -> tuple[int, ...] | None:
    """Return the height and width of a map, or of the patches among some tokens."""

    def misfit(grid: Sequence[int]) -> float:
        return abs(math.log(grid[0] * sides[1] / (grid[1] * sides[0])))

    if len(shape) == 4:
        grid = min(tuple(shape[2:]), tuple(shape[1:3]), key=misfit)
        return grid if min(grid) > 1 else None
    if len(shape) == 3:
        for patch in range(1, min(sides) // 2 + 1):
            grid = sides[0] // patch, sides[1] // patch
            if 0 <= shape[1] - math.prod(grid) <= _EXTRA_TOKENS:
                return grid
    return None


def _as_grid(tensor: Tensor, sides: Sequence[int]) -> Tensor:
    """Return (rows, channels, height, width)."""
    grid = _grid(tensor.shape, sides)
    if grid is None:
        raise RuntimeError(f"A tensor of shape {tuple(tensor.shape)} has no grid.")
    if tensor.ndim == 3:
        return tensor[:, -math.prod(grid) :].unflatten(1, grid).movedim(-1, 1)
    return tensor if tuple(tensor.shape[2:]) == grid else tensor.movedim(-1, 1)


def cell_means(maps: Tensor, cell: float) -> Tensor:
    """Average (rows, channels, height, width) over cells of about that side."""
    cells = [round(side / cell) for side in maps.shape[2:]]
    on_host = maps.cpu() if maps.is_mps else maps  # MPS pools only between sizes that divide
    return functional.interpolate(on_host, cells, mode="area").to(maps.device)


def in_cells(maps: Tensor, count: int) -> Tensor:
    """Average over square cells: ``count`` along the shorter side, of at least two pixels."""
    cell = max(min(maps.shape[1:]) / count, 2)
    return cell_means(maps[:, None].float(), cell)[:, 0]


def smoothed(maps: Tensor) -> Tensor:
    """Mix each cell with its neighbours, so that a region holds together."""
    around = functional.avg_pool2d(functional.pad(maps[:, None], [1] * 4, "replicate"), 3, 1)
    return (maps + 2 * around[:, 0]) / 3
