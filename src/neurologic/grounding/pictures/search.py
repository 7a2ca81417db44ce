"""Growing a region until its covering turns a predicate false, for a batch of pictures at once."""

from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from neurologic.grounding.pictures.heat import Guide, gains_of_covering, in_cells, smoothed
from neurologic.networks.covering import Scene

_FIRST_AREA = 0.02
_LEAST_GROWTH, _MOST_GROWTH = 1.4, 2.5
_LARGEST_STEP = 0.08  # of the picture; beyond that the heat is stale
_MOVES = 4
_MOVE_SIZE = 0.4


@dataclass
class Search:
    """Each picture's best region so far. Activations and thresholds stay on the host."""

    scene: Scene
    thresholds: Tensor
    before: Tensor
    masks: Tensor
    after: Tensor

    @classmethod
    def run(cls, scene: Scene, thresholds: Tensor, guide: Guide, max_area: float) -> "Search":
        values, heat = guide.look(scene, scene.uncovered())
        before = values.cpu().double()
        search = cls(
            scene, thresholds, before, scene.uncovered(), torch.full_like(before, torch.inf)
        )
        search._grow(guide, heat, max_area)
        if not guide.is_costly:
            with suppress(RuntimeError):  # gradients may reach a late map, and not the pixels
                search._move(max_area)
        return search

    @property
    def held(self) -> Tensor:
        """A data set that augments may give another picture than the predicate held on."""
        return self.before >= self.thresholds

    @property
    def switched_off(self) -> Tensor:
        return self.held & (self.after < self.thresholds)

    def _grow(self, guide: Guide, heat: Tensor, max_area: float) -> None:
        """Cover the hottest places, take the new heat, and cover more."""
        at = self._open()
        masks, heat = self.masks[at], heat[at]
        areas = torch.full((len(at),), min(_FIRST_AREA, max_area), dtype=torch.float64)
        while len(at):
            masks = hottest(heat, areas, masks.shape[1:], first=masks)
            if guide.is_costly:
                values = self.scene.take(at).activations(masks)
            else:
                values, heat = guide.look(self.scene.take(at), masks)
            values = self._note(at, masks, values)
            goes_on = (values >= self.thresholds[at]) & (areas < max_area)
            # As much as would do if the neuron fell in proportion, within limits.
            fallen = (self.before[at] - values).clamp(min=1e-30)
            growth = ((self.before - self.thresholds)[at] / fallen).clamp(
                _LEAST_GROWTH, _MOST_GROWTH
            )
            areas = torch.minimum(areas * growth, areas + _LARGEST_STEP).clamp(max=max_area)
            at, masks, heat, areas = at[goes_on], masks[goes_on], heat[goes_on], areas[goes_on]

    def _move(self, max_area: float) -> None:
        """Where the largest region fails, trade some of its cells for better ones."""
        at = self._open()
        masks = self.masks[at]
        worth = in_cells(masks) if len(at) else masks
        for _ in range(_MOVES):
            if not len(at):
                return
            gains = gains_of_covering(self.scene.take(at), masks)
            worth = worth + _MOVE_SIZE * (gains / gains.std((1, 2), keepdim=True)).nan_to_num()
            masks = hottest(
                worth, torch.full((len(at),), max_area, dtype=torch.float64), masks.shape[1:]
            )
            values = self._note(at, masks, self.scene.take(at).activations(masks))
            goes_on = values >= self.thresholds[at]
            at, masks, worth = at[goes_on], masks[goes_on], worth[goes_on]

    def _open(self) -> Tensor:
        return (self.held & ~self.switched_off).nonzero()[:, 0]

    def _note(self, at: Tensor, masks: Tensor, values: Tensor) -> Tensor:
        values = values.cpu().double()
        is_better = values < self.after[at]
        self.masks[at[is_better]], self.after[at[is_better]] = masks[is_better], values[is_better]
        return values


def hottest(heat: Tensor, areas: Tensor, sides: torch.Size, first: Tensor | None = None) -> Tensor:
    """Return masks of so large a share of each picture, which take the ``first`` ones in."""
    # The second term settles ties, as on a map that is mostly zero, in favour of what is near.
    heat = heat + 1e-3 * smoothed(smoothed(heat))
    fine = functional.interpolate(heat[:, None], sides, mode="bilinear")[:, 0]
    if first is not None:
        fine = fine.masked_fill(first, torch.inf)
    order = fine.flatten(1).argsort(dim=1, descending=True, stable=True)
    counts = (areas * sides.numel()).long().clamp(min=1).to(order.device)
    is_taken = torch.arange(sides.numel(), device=order.device) < counts[:, None]
    return torch.zeros_like(is_taken).scatter_(1, order, is_taken).view(fine.shape)
