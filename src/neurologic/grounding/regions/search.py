"""Growing a region until occluding it turns a predicate false, for a batch of images at once."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from neurologic.models.interventions.occlusion import OccludedBatch
from neurologic.models.interventions.saliency import SaliencyMethod, in_cells, smoothed

_FIRST_AREA = 0.02
_LEAST_GROWTH, _MOST_GROWTH = 1.4, 2.5
_LARGEST_STEP = 0.08  # of the image; beyond that the saliency map is out of date
_DETAIL_CELLS = 56


@dataclass
class RegionSearch:
    """Finds each image's best region. Activations and thresholds stay on the host."""

    occluded: OccludedBatch
    thresholds: Tensor
    method: SaliencyMethod
    max_area: float

    def __post_init__(self) -> None:
        self.masks = self.occluded.empty_masks()
        values, saliency = self.method.evaluate(self.occluded, self.masks)
        self.before = values.cpu().double()
        self.after = torch.full_like(self.before, torch.inf)
        self.held = self.before >= self.thresholds  # random augmentation can make this false
        self._grow(saliency, _FIRST_AREA)
        # Blurring hardly changes a smooth area, so a second try favours areas with detail.
        change = (self.occluded.images - self.occluded.fill).abs().mean(1)
        self._grow(saliency, _LARGEST_STEP, detail=in_cells(change, _DETAIL_CELLS))

    @property
    def switched_off(self) -> Tensor:
        return self.held & (self.after < self.thresholds)

    def _grow(self, saliency: Tensor, area: float, detail: Tensor | None = None) -> None:
        """Occlude the most salient pixels, recompute the saliency, and repeat with more."""
        active = (self.held & ~self.switched_off).nonzero()[:, 0]
        masks = self.occluded.empty_masks()[active]
        saliency = saliency[active]
        areas = torch.full_like(self.before[active], min(area, self.max_area))
        while len(active):
            priority = saliency if detail is None else _weighted(saliency, detail[active])
            masks = _grown(masks, priority, areas)
            if self.method.is_costly:
                values = self.occluded.take(active).activations(masks)
            else:
                values, saliency = self.method.evaluate(self.occluded.take(active), masks)
            values = values.cpu().double()
            is_better = values < self.after[active]
            self.masks[active[is_better]] = masks[is_better]
            self.after[active[is_better]] = values[is_better]
            remains = (values >= self.thresholds[active]) & (areas < self.max_area)
            # Grow enough to reach the threshold if the activation fell in proportion to the area.
            fallen = (self.before[active] - values).clamp(min=1e-30)
            needed = (self.before - self.thresholds)[active]
            growth = (needed / fallen).clamp(_LEAST_GROWTH, _MOST_GROWTH)
            areas = torch.minimum(areas * growth, areas + _LARGEST_STEP).clamp(max=self.max_area)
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
