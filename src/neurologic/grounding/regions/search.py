"""Growing a region until its covering turns a predicate false, for a batch of images at once."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from neurologic.grounding.regions.saliency import SaliencyMethod, in_cells, smoothed
from neurologic.models.interventions.occlusion import OccludedBatch

_FIRST_AREA = 0.02
_LEAST_GROWTH, _MOST_GROWTH = 1.4, 2.5
_LARGEST_STEP = 0.08  # of the image; beyond that the heat is stale
_DETAIL_CELLS = 56


@dataclass
class Search:
    """Each image's best region so far. Activations and thresholds stay on the host."""

    scene: OccludedBatch
    thresholds: Tensor
    before: Tensor
    masks: Tensor
    after: Tensor

    @classmethod
    def run(
        cls, scene: OccludedBatch, thresholds: Tensor, guide: SaliencyMethod, max_area: float
    ) -> "Search":
        values, heat = guide.look(scene, scene.uncovered())
        before = values.cpu().double()
        after = torch.full_like(before, torch.inf)
        search = cls(scene, thresholds, before, scene.uncovered(), after)
        search._grow(guide, heat, _FIRST_AREA, max_area)
        # A smooth place hardly changes under a blur, so a second try spends its area on detail.
        detail = in_cells((scene.images - scene.cover).abs().mean(1), _DETAIL_CELLS)
        search._grow(guide, heat, _LARGEST_STEP, max_area, detail)
        return search

    @property
    def held(self) -> Tensor:
        """A data set that augments may give another image than the predicate held on."""
        return self.before >= self.thresholds

    @property
    def switched_off(self) -> Tensor:
        return self.held & (self.after < self.thresholds)

    def _grow(
        self,
        guide: SaliencyMethod,
        heat: Tensor,
        area: float,
        max_area: float,
        detail: Tensor | None = None,
    ) -> None:
        """Cover the hottest places, take the new heat, and cover more."""
        at = (self.held & ~self.switched_off).nonzero()[:, 0]
        masks, heat = self.scene.uncovered()[at], heat[at]
        areas = torch.full((len(at),), min(area, max_area), dtype=torch.float64, device="cpu")
        while len(at):
            masks = _grown(masks, heat if detail is None else _weighted(heat, detail[at]), areas)
            if guide.is_costly:
                values = self.scene.take(at).activations(masks)
            else:
                values, heat = guide.look(self.scene.take(at), masks)
            values = values.cpu().double()
            is_better = values < self.after[at]
            self.masks[at[is_better]] = masks[is_better]
            self.after[at[is_better]] = values[is_better]
            goes_on = (values >= self.thresholds[at]) & (areas < max_area)
            # As much as would do if the neuron fell in proportion, within limits.
            fallen = (self.before[at] - values).clamp(min=1e-30)
            needed = (self.before - self.thresholds)[at]
            growth = (needed / fallen).clamp(_LEAST_GROWTH, _MOST_GROWTH)
            areas = torch.minimum(areas * growth, areas + _LARGEST_STEP).clamp(max=max_area)
            at, masks, heat, areas = at[goes_on], masks[goes_on], heat[goes_on], areas[goes_on]


def _weighted(heat: Tensor, detail: Tensor) -> Tensor:
    heat = heat - heat.amin((1, 2), keepdim=True)
    spread = heat + 0.3 * smoothed(smoothed(heat)) + 0.02 * heat.amax((1, 2), keepdim=True)
    return detail * functional.interpolate(spread[:, None], detail.shape[1:], mode="bilinear")[:, 0]


def _grown(masks: Tensor, heat: Tensor, areas: Tensor) -> Tensor:
    """Add the hottest pixels to each mask, until it has so large a share of the image."""
    # The second term settles ties, as on a map that is mostly zero, in favour of what is near.
    heat, n_pixels = heat + 1e-3 * smoothed(smoothed(heat)), masks[0].numel()
    fine = functional.interpolate(heat[:, None], masks.shape[1:], mode="bilinear")[:, 0]
    priority = fine.masked_fill(masks, torch.inf).flatten(1)
    order = priority.argsort(dim=1, descending=True, stable=True)
    counts = (areas * n_pixels).long().clamp(min=1).to(order.device)
    is_taken = torch.arange(n_pixels, device=order.device) < counts[:, None]
    return torch.zeros_like(is_taken).scatter_(1, order, is_taken).view(masks.shape)
