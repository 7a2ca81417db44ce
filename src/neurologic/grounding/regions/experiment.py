"""Occlusion tests and their controls, run with the shards, workers and cache of ``Masking``."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from neurologic._display.thumbnails import outlined
from neurologic.data.inputs import Inputs
from neurologic.grounding.regions.search import RegionSearch
from neurologic.models.colours import Colours
from neurologic.models.interventions.fills import Fill, fill_values, second_fill
from neurologic.models.interventions.masking import Masking
from neurologic.models.interventions.occlusion import OccludedBatch, Pixels, occluding
from neurologic.models.interventions.saliency import SaliencyMethod, choose_saliency
from neurologic.models.network import Batches, Network, index_chunks
from neurologic.models.runtime.cache import digest
from neurologic.models.runtime.sizes import halving
from neurologic.models.runtime.tensors import tensors_in
from neurologic.models.tracing.trace import Trace

Arrays = dict[str, np.ndarray]

CONTROLS = ("elsewhere", "centred", "second_fill")
_OUTPUTS = ("outputs", "occluded_outputs")  # of the network, without and with the occlusion
_COLUMNS = ("before", "after", "switched_off", "area", "mask", "thumbnail", *CONTROLS, *_OUTPUTS)
_TRIED_TESTS = 4
_SEARCHED_PIXELS = {"cpu": 2**21, "other": 2**23}  # at once


@dataclass
class Tests:
    """Images, each with a predicate by its position, and a random offset for its control."""

    rows: Inputs
    predicates: np.ndarray
    offsets: np.ndarray  # (tests, 2), as fractions of the height and the width

    def __len__(self) -> int:
        return len(self.predicates)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int):  # a (row, part) case, as Masking's error messages expect
            return self.rows.take(np.array([key])).data, None
        key = np.arange(len(self))[key]
        return Tests(self.rows.take(key), self.predicates[key], self.offsets[key])


@dataclass(eq=False, kw_only=True)
class RegionMasking(Masking):
    fill: Fill
    max_area: float
    guide: SaliencyMethod = field(default_factory=SaliencyMethod)
    colours: Colours | None = None  # with these, each test also gives a thumbnail
    for_fit: bool = False  # which runs the controls, crops the thumbnails, and keeps no masks
    activity = "Occluding"

    def batches(self, network: Network, cases: Any) -> Batches:
        return network.batches(cases.rows)

    def results(
        self, rows: Inputs, indices: np.ndarray, predicates: np.ndarray, rng: np.random.Generator
    ) -> Iterator[pd.DataFrame]:
        """Test one predicate on each of the rows at the sorted indices. Yield a frame per shard."""
        offsets = rng.uniform(0.25, 0.75, (len(indices), 2))
        plan = index_chunks(len(indices), self.network.batch_rows(rows))
        shards = (Tests(_repeated(rows, indices[i]), predicates[i], offsets[i]) for i in plan)
        for run, kept in zip(plan, self.cached_shards(shards, len(plan)), strict=True):
            frame = pd.DataFrame({"row": indices[run], "predicate": predicates[run]})
            columns = {name: list(kept[name]) for name in _COLUMNS if name in kept}
            yield frame.assign(**columns)[kept["held"]]

    def choose_guide(
        self, rows: Inputs, indices: np.ndarray, predicates: np.ndarray
    ) -> SaliencyMethod:
        """Choose a saliency method. Raise if occlusion has no effect on the layer."""
        sample = np.unique(np.linspace(0, len(indices) - 1, _TRIED_TESTS).astype(int))
        offsets = np.zeros((len(sample), 2))
        tests = Tests(_repeated(rows, indices[sample]), predicates[sample], offsets)
        worker = self.network.for_worker(0)

        def choose(divisor: int) -> SaliencyMethod:
            network = replace(worker, batch_divisor=divisor)
            trace = Trace(network, tests.rows)
            occluded = next(self._occluded(network, tests))[1]
            everything = ~occluded.empty_masks()
            original = occluded.activations(~everything)
            hidden = occluded.activations(everything)
            if torch.allclose(original.float(), hidden.float(), atol=1e-7):
                raise ValueError(
                    f"Layer {self.layer.name!r} has nothing to locate: its predicates stay the "
                    "same when the whole image is occluded. Choose a later layer, another fill, "
                    "or other classes."
                )
            return choose_saliency(trace, occluded)

        return occluding(worker, partial(halving, choose))

    def _occluded(
        self, network: Network, tests: Tests
    ) -> Iterator[tuple[np.ndarray, OccludedBatch]]:
        assert self.neurons is not None
        for indices, batch in network.batches(tests.rows):
            pixels = Pixels.of(batch, network)
            if pixels is None:
                raise ValueError(why_no_image(network, batch, "A row"))
            fill = fill_values(self.fill, batch, pixels)
            neurons = torch.from_numpy(self.neurons[tests.predicates[indices]]).to(fill.device)
            occluded = OccludedBatch(network, self.layer, batch, pixels, fill, neurons)
            budget = _SEARCHED_PIXELS.get(fill.device.type, _SEARCHED_PIXELS["other"])
            size = network.batch_size or max(budget // fill[0, 0].numel(), 1)
            for run in index_chunks(len(indices), size):
                yield indices[run], occluded.take(torch.from_numpy(run))

    def _key(self, network: Network, cases: Any) -> str:
        settings = self.max_area, self.guide.description, self.for_fit
        description = f"{super()._key(network, cases)} {settings} {second_fill(self.fill)}"
        # A fill function cannot be hashed, so hash what it returns.
        arrays = tensors_in([batch.fill for _, batch in self._occluded(network, cases[:1])])
        colours = [] if self.colours is None else [self.colours.matrix]
        return digest(description, [cases.predicates, cases.offsets, *arrays, *colours])

    def _compute(self, network: Network, cases: Any) -> Arrays:
        def test_all() -> list[Arrays]:
            return [self._test(cases, *batch) for batch in self._occluded(network, cases)]

        parts = occluding(network, test_all)
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _test(self, tests: Tests, indices: np.ndarray, occluded: OccludedBatch) -> Arrays:
        assert self.thresholds is not None
        thresholds = torch.from_numpy(self.thresholds[tests.predicates[indices]])
        search = RegionSearch(occluded, thresholds, self.guide, self.max_area)
        names = ("before", "after", "held", "switched_off")
        arrays = {name: getattr(search, name).numpy() for name in names}
        masks = search.masks.cpu().numpy()
        arrays["area"] = masks.mean((1, 2))
        if self.colours is not None:
            pairs = zip(self.colours.of(occluded.images), masks, strict=True)
            arrays["thumbnail"] = np.array([outlined(*pair, crops=self.for_fit) for pair in pairs])
        if self.for_fit:
            return arrays | self._controls(search, tests.offsets[indices]) | self._outputs(search)
        return arrays | {"mask": np.fromiter(masks, object)}  # since batches may differ in size

    def _controls(self, search: RegionSearch, offsets: np.ndarray) -> Arrays:
        occluded, masks = search.occluded, search.masks
        steps = (offsets * masks.shape[1:]).astype(int).tolist()
        moved = torch.stack([mask.roll(by, (0, 1)) for mask, by in zip(masks, steps, strict=True)])
        other_fill = fill_values(second_fill(self.fill), occluded.batch, occluded.pixels)
        tried = (
            occluded.activations(moved),
            occluded.activations(_centred(masks)),
            replace(occluded, fill=other_fill).activations(masks),
        )
        are_off = ((values.cpu().double() < search.thresholds).numpy() for values in tried)
        return dict(zip(CONTROLS, are_off, strict=True))

    def _outputs(self, search: RegionSearch) -> Arrays:
        if self.decoder is None:
            return {}
        masks = zip(_OUTPUTS, (search.occluded.empty_masks(), search.masks), strict=True)
        reduced = {name: search.occluded.outputs(mask, self.decoder.reduce) for name, mask in masks}
        return {name: output.plain for name, output in reduced.items() if output is not None}


def why_no_image(network: Network, batch: Any, row: str) -> str:
    """Say why ``Pixels.of`` finds no image to occlude in a batch."""
    if names := [pixels.name_in(network.module) for pixels in Pixels.all_in(batch)]:
        return (
            f"The network takes several images for each row, {names}, and a region lies in only "
            "one. Pass them as one, torch.cat(images, dim=1), to a module whose forward splits "
            "them again: network(*x.split(channel_counts, dim=1))."
        )
    return (
        f"{row} is no image: it reaches the network with the shape "
        f"{tensors_in(batch)[0].shape[1:]}, and not as real numbers with a height and a "
        "width. For a table use DecisionTreeGrounder, and for texts LexiconGrounder."
    )


def _repeated(rows: Inputs, indices: np.ndarray) -> Inputs:
    """Take rows with repeats, which an on-disk container may not support."""
    distinct, places = np.unique(indices, return_inverse=True)
    return rows.take(distinct).take(places)


def _centred(masks: Tensor) -> Tensor:
    """Return centred squares of the masks' areas, or rectangles if the image is too narrow."""
    squares = torch.zeros_like(masks)
    height, width = masks.shape[1:]
    for square, count in zip(squares, masks.sum((1, 2)).tolist(), strict=True):
        tall = min(max(round(count**0.5), -(-count // width), 1), height)
        wide = min(round(count / tall), width)
        top, left = (height - tall) // 2, (width - wide) // 2
        square[top : top + tall, left : left + wide] = True
    return squares
