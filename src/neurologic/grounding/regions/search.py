"""Growing a region until occluding it turns a predicate false, for a batch of images at once."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from neurologic.grounding.regions.saliency import SaliencyMethod, in_cells, smoothed
from neurologic.models.interventions.occlusion import OccludedBatch

_FIRST_AREA = 0.02
_LEAST_GROWTH, _MOST_GROWTH = 1.4, 2.5
_LARGEST_STEP = 0.08  # of the image; beyond that the saliency map is out of date
_DETAIL_CELLS = 56


@dataclass
class RegionSearch:
    """Each image's best region so far. Activations and thresholds stay on the host."""

    occluded: OccludedBatch
    thresholds: Tensor
    before: Tensor
    masks: Tensor
    after: Tensor

    @classmethod
    def run(
        cls, occluded: OccludedBatch, thresholds: Tensor, method: SaliencyMethod, max_area: float
    ) -> "RegionSearch":
        values, saliency = method.evaluate(occluded, occluded.empty_masks())
        before = values.cpu().double()
        after = torch.full_like(before, torch.inf)
        search = cls(occluded, thresholds, before, occluded.empty_masks(), after)
        search._grow(method, saliency, _FIRST_AREA, max_area)
        # Blurring hardly changes a smooth area, so a second try favours areas with detail.
        detail = in_cells((occluded.images - occluded.fill).abs().mean(1), _DETAIL_CELLS)
        search._grow(method, saliency, _LARGEST_STEP, max_area, detail)
        return search

    @property
    def held(self) -> Tensor:
        """Whether each predicate holds before occlusion. Random augmentation can make it false."""
        return self.before >= self.thresholds

    @property
    def switched_off(self) -> Tensor:
        return self.held & (self.after < self.thresholds)

    def _grow(
        self,
        method: SaliencyMethod,
        saliency: Tensor,
        area: float,
        max_area: float,
        detail: Tensor | None = None,
    ) -> None:
        """Occlude the most salient pixels, recompute the saliency, and repeat with more."""
        active = (self.held & ~self.switched_off).nonzero()[:, 0]
        masks, saliency = self.occluded.empty_masks()[active], saliency[active]
        areas = torch.full((len(active),), min(area, max_area), dtype=torch.float64, device="cpu")
        while len(active):
            priority = saliency if detail is None else _weighted(saliency, detail[active])
            masks = _grown(masks, priority, areas)
            if method.is_costly:
                values = self.occluded.take(active).activations(masks)
            else:
                values, saliency = method.evaluate(self.occluded.take(active), masks)
            values = values.cpu().double()
            is_better = values < self.after[active]
            self.masks[active[is_better]] = masks[is_better]
            self.after[active[is_better]] = values[is_better]
            remains = (values >= self.thresholds[active]) & (areas < max_area)
            # Grow enough to reach the threshold if the activation fell in proportion to the area.
            fallen = (self.before[active] - values).clamp(min=1e-30)
            needed = (self.before - self.thresholds)[active]
            growth = (needed / fallen).clamp(_LEAST_GROWTH, _MOST_GROWTH)
            areas = torch.minimum(areas * growth, areas + _LARGEST_STEP).clamp(max=max_area)
            active, masks, saliency, areas = (x[remains] for x in (active, masks, saliency, areas))


def _weighted(saliency: Tensor, detail: Tensor) -> Tensor:
    saliency = saliency - saliency.amin((1, 2), keepdim=True)
    floor = 0.02 * saliency.amax((1, 2), keepdim=True)
    spread = saliency + 0.3 * smoothed(smoothed(saliency)) + floor
    return detail * functional.interpolate(spread[:, None], detail.shape[1:], mode="bilinear")[:, 0]


def _grown(masks: Tensor, saliency: Tensor, areas: Tensor) -> Tensor:
    """Add the most salient pixels to each mask, until it has that fraction of the image."""
    # The second term settles ties, as on a map that is mostly zero, in favour of what is near.
    saliency = saliency + 1e-3 * smoothed(smoothed(saliency))
    fine = functional.interpolate(saliency[:, None], masks.shape[1:], mode="bilinear")[:, 0]
    priority = fine.masked_fill(masks, torch.inf).flatten(1)
    order = priority.argsort(dim=1, descending=True, stable=True)
    n_pixels = masks[0].numel()
    counts = (areas * n_pixels).long().clamp(min=1).to(order.device)
    is_taken = torch.arange(n_pixels, device=order.device) < counts[:, None]
    return torch.zeros_like(is_taken).scatter_(1, order, is_taken).view(masks.shape)
