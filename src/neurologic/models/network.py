"""A user's model behind one interface. This base class serves plain torch modules."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from neurologic._utils.call_cache import once_per_call
from neurologic._utils.warn import warn
from neurologic.data.inputs import Inputs, as_passages
from neurologic.models.adapters.datasets import LazyRows
from neurologic.models.adapters.items import taken_by
from neurologic.models.layers import EMBEDDINGS, INPUT, Layer, hidden_layers
from neurologic.models.layouts import Arranged, Values, padded, up_to
from neurologic.models.outputs import OutputSpec, Reduced, joined
from neurologic.models.runtime.borrowing import borrowing
from neurologic.models.runtime.devices import device_of, on_device, portable, resolve_device
from neurologic.models.runtime.hooks import Hooks, StopForward, first_values, run_with_hooks
from neurologic.models.runtime.sizes import Sizes, is_out_of_memory, sizes_for
from neurologic.models.runtime.tensors import (
    Calling,
    arguments,
    as_keywords,
    as_tensors,
    n_bytes,
    named_parts,
    takes_one_dict,
    to_numpy,
)

Batch = Any  # what the module takes: a tensor, or a tuple or dict of them
Batches = Iterator[tuple[np.ndarray, Batch]]
Reducer = Callable[["Network", Any, int], Reduced | None]  # takes an output and its row count

_TABLE_BATCH = 4096
_TABLE_CELLS = 2**22  # in a batch, which is dense even if the table is sparse
_ID_TOKENS = 2**14  # in a batch of ready token ids
_SHARD_BATCHES = 8


class Reading(NamedTuple):
    """Each layer's pooled activations, and the reduced outputs if a reducer was given."""

    activations: list[np.ndarray]
    outputs: Reduced | None


@dataclass(eq=False)
class Network:
    """The user's module, with the steps that turn raw rows into its input."""

    module: nn.Module
    preprocessors: Sequence[Any] = ()
    class_names: Sequence[Any] | None = None
    pooling: str | None = None
    batch_size: int | None = None
    devices: Sequence[torch.device] = ()  # none: wherever the module is
    output_spec: OutputSpec = field(default=OutputSpec())
    takes_images: bool = False
    dtype: torch.dtype | None = None  # for autocast
    columns_by_name: bool = False  # whether forward may take a DataFrame's columns as keywords
    calling: Calling = field(default=Calling())
    values_per_row: int = 0  # the size of one row's input, if it is an image or the like
    batch_divisor: int = 1  # raised on a worker's copy when the device runs out of memory
    # What ``refreshed`` needs to follow a scikit-learn model that is trained further.
    estimator: Any = None
    preprocessor: Any = None

    def layers(self, ran: Sequence[str] | None = None) -> list[Layer]:
        return hidden_layers(self.module, ran)

    @property
    def sizes(self) -> Sizes:
        return sizes_for(self.devices[0] if self.devices else device_of(self.module))

    def for_worker(self, index: int) -> Self:
        """Return this network on the device that is assigned to a worker."""
        if not self.devices:
            return self
        twin = copy.copy(self)
        device = self.devices[index % len(self.devices)]
        twin.module = once_per_call(self.module, device, partial(on_device, self.module, device))
        return twin

    def plan(self, rows: Inputs) -> list[np.ndarray]:
        """Split rows into shards. The split ignores the number of workers, so results do too."""
        return index_chunks(len(rows), self.batch_rows(rows) * _SHARD_BATCHES)

    def lengths(self, rows: Inputs) -> np.ndarray:
        """Return each text's length, so that texts of similar length can be batched together."""
        return np.array([len(text) for text in as_passages(rows)])

    def vocabulary(self) -> list[str]:
        """Return the model's tokens in the order of their ids, or [] if it exposes none."""
        for step in self.preprocessors:
            owner = getattr(step, "__self__", step)  # SentenceCNN's step is its encode method
            if isinstance(token_ids := getattr(owner, "vocabulary_", None), Mapping):
                return sorted(token_ids, key=token_ids.__getitem__)
        return []

    def batches(self, rows: Inputs) -> Batches:
        """Yield each batch's row indices, and the module's input for those rows."""
        floats = (weight.dtype for weight in self.module.parameters() if weight.is_floating_point())
        dtype = next(floats, torch.float32)
        device = device_of(self.module)
        embeds = self.embeds
        for indices in index_chunks(len(rows), self.batch_rows(rows)):
            data = self.preprocess(rows.take(indices))
            if self.columns_by_name:
                data = as_keywords(data, self.module)
            keep_integers = embeds or (self.calling.keeps_dtype and torch.is_tensor(data))
            yield indices, as_tensors(data, dtype, device, keep_integers, self.calling.on_host)

    @property
    def embeds(self) -> bool:
        return any(isinstance(child, EMBEDDINGS) for child in self.module.modules())

    def sample(self, rows: Inputs, row: int, times: int) -> Batch:
        """Return a batch that holds one row several times."""
        single_row = rows.take(np.array([row]))  # a container on disk may give only slices
        repeated = single_row.take(np.zeros(times, dtype=int))
        return next(replace(self, batch_size=times).batches(repeated))[1]

    def read(
        self,
        batches: Batches,
        layers: Sequence[Layer],
        neurons: np.ndarray | None = None,
        reducer: Reducer | None = None,
        hooks_for: Callable[[np.ndarray, Batch], Hooks] = lambda indices, batch: (),
    ) -> Reading:
        """Read layers' activations. Without a ``reducer``, the pass stops at the last of them."""
        plan = []
        activations = []
        outputs: list[Reduced | None] = []
        held_bytes = self.sizes.held_bytes

        def run_all() -> None:
            # Copies to the host are put off, so that the device never runs out of work.
            waiting, waiting_bytes = [], 0.0
            for indices, batch in batches:
                hooks = hooks_for(indices, batch)
                values, output = self.capture(batch, len(indices), layers, reducer is None, hooks)
                plan.append(indices)
                activations.append(values)
                if reducer is not None:
                    waiting.append(partial(reducer, self, output, len(indices)))
                    waiting_bytes += n_bytes(output)
                del output  # or a language model's logits would be held twice
                if waiting and waiting_bytes >= held_bytes:
                    outputs.extend(reduction() for reduction in waiting)
                    waiting, waiting_bytes = [], 0.0
            outputs.extend(reduction() for reduction in waiting)

        borrowing(self.module, run_all)
        order = np.concatenate(plan).argsort()
        columns = slice(None) if neurons is None else neurons
        by_layer = (torch.cat(parts)[:, columns] for parts in zip(*activations, strict=True))
        return Reading([to_numpy(values)[order] for values in by_layer], joined(outputs, plan))

    def capture(
        self, batch: Batch, n_rows: int, layers: Sequence[Layer], stops: bool, hooks: Hooks
    ) -> tuple[list[Tensor], Any]:
        """Return the layers' pooled activations, and the output unless it ``stops`` after them."""
        captured: dict[int, Tensor] = {}
        may_stop = stops and all(layer.call != -1 for layer in layers)

        def record(index: int, layer: Layer, runs: Iterator[int], values: Values | None) -> None:
            run = next(runs)
            if layer.call is None and run > 0:
                raise ValueError(
                    f"Layer {layer.name!r} ran more than once in one pass, so its activations are "
                    f"ambiguous. Name one run, as in '{layer.name}:1'."
                )
            if layer.call in (None, -1, run) and values is not None:
                # A copy, which an in-place ReLU cannot change.
                captured[index] = self.pooled(batch, n_rows, values, layer).clone()
                if may_stop and len(captured) == len(layers):
                    raise StopForward

        recorders = [(layer, partial(record, i, layer, count())) for i, layer in enumerate(layers)]
        output = self.forward(batch, [*hooks, *recorders])
        if missing := [layer.name for index, layer in enumerate(layers) if index not in captured]:
            raise ValueError(
                f"Layer {missing[0]!r} never ran on some of these rows. Name one that always does, "
                f"such as the last layer's input, 'head{INPUT}'."
            )
        return [captured[index] for index in range(len(layers))], output

    def forward(self, batch: Batch, hooks: Hooks = ()) -> Any:
        """Return the module's output, or None if a hook stopped it. Borrow the module first."""
        device = device_of(self.module)
        with nullcontext() if self.dtype is None else torch.autocast(device.type, self.dtype):
            return run_with_hooks(self.module, partial(self._call, batch), hooks)

    def _call(self, batch: Batch) -> Any:
        try:
            if not isinstance(batch, Mapping):
                return self.module(*arguments(batch))
            if takes_one_dict(self.module, batch):
                return self.module(batch)
            return self.module(**batch)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            error.add_note(
                f"The network failed on a batch of shape {_shape(batch)}. X, after any "
                "preprocessor, must hold exactly the inputs that it was trained on."
            )
            if self.dtype is not None:
                error.add_note(f"It may not support {self.dtype} on this device. Try dtype=None.")
            raise

    def logits(self, output: Any) -> Tensor | None:
        named = isinstance(output, Mapping) and "logits" in output
        logits = output["logits"] if named else first_values(output)
        return logits if isinstance(logits, Tensor) else None

    def scores(self, output: Any, n_rows: int) -> Tensor | None:
        """Return the output as (rows, outputs), if it has that shape."""
        logits = self.logits(output)
        if logits is None or logits.ndim > 2:
            return None
        if self.output_spec.finish is not None:
            logits = self.output_spec.finish(logits)
        if logits.ndim < 2:  # one output for each row, or a single row's outputs, squeezed
            logits = logits.reshape(1, -1) if n_rows == 1 else logits.reshape(-1, 1)
        return logits if len(logits) == n_rows else None

    def batch_rows(self, rows: Inputs) -> int:
        return max(self._full_batch_rows(rows) // self.batch_divisor, 1)

    def _full_batch_rows(self, rows: Inputs) -> int:
        if self.batch_size is not None:
            return self.batch_size
        sizes = self.sizes
        shape = getattr(rows.data, "shape", ())
        values_per_row = self.values_per_row
        if len(shape) > 2 and not self.preprocessors:
            values_per_row = math.prod(shape[1:])
        if values_per_row:
            return min(sizes.batch_values // values_per_row, sizes.max_batch_rows)
        if not rows.width:
            return sizes.batch_rows
        cells = _ID_TOKENS if self._takes_as_ids(rows) else _TABLE_CELLS
        return min(_TABLE_BATCH, cells // rows.width)

    def _takes_as_ids(self, table: Inputs) -> bool:
        """Tell whether a table's cells are ids, which go straight to an embedding."""
        if not self.embeds or self.preprocessors:
            return False
        return all(dtype.kind in "iu" for dtype in table.head().table.dtypes)

    def reads_columns(self, table: Inputs) -> bool:
        """Ids without column names are most likely a sequence of tokens."""
        return table.labels is not None or not self._takes_as_ids(table)

    def preprocess(self, rows: Inputs) -> Any:
        if not self.preprocessors:
            return taken_by(self.module, rows.load()) if isinstance(rows, LazyRows) else rows.data
        data = rows.copy()  # a step may work in place
        for step in self.preprocessors:
            try:
                data = step.transform(data) if hasattr(step, "transform") else step(data)
            except (AttributeError, TypeError) as error:
                kind = type(data).__name__
                error.add_note(f"A preprocessor gets a batch of rows, here a {kind}.")
                raise
        return data

    def pooled(self, batch: Batch, n_rows: int, values: Values, layer: Layer) -> Tensor:
        """Return (rows, features). Every reading of a layer passes through here."""
        arranged = self.arranged(batch, n_rows, layer, *padded(values))
        if (size := layer.dictionary.size) is None:
            return arranged.pooled()
        return torch.cat([part.encoded(layer.dictionary).pooled() for part in arranged.split(size)])

    def arranged(
        self, batch: Batch, n_rows: int, layer: Layer, tensor: Tensor, lengths: Tensor | None
    ) -> Arranged:
        arranged = layer.layout.arrange(tensor, n_rows, _shape(batch)[1:])
        if arranged is None:
            raise ValueError(
                f"Layer {layer.name!r} gave shape {tuple(tensor.shape)} for {n_rows} rows, not one "
                "entry per row. Check that X is a batch, even of one row, and that any "
                "preprocessor returns an entry for each row. Or choose another layer."
            )
        if layer.layout.width not in (None, arranged.shape[-1]):
            raise ValueError(
                f"Layer {layer.name!r} has {arranged.shape[-1]} neurons here, but had "
                f"{layer.layout.width}. If the model has changed, fit the extractor again. If its "
                "width depends on the input, choose another layer."
            )
        pooling = self.pooling or layer.pooling
        if lengths is None:
            mask = self._position_mask(batch, layer, arranged.shape[1])
        else:
            mask = up_to(lengths, arranged.shape[1])
        return Arranged(arranged, pooling, None if mask is None else mask.to(arranged.device))

    def _position_mask(self, batch: Batch, layer: Layer, n_positions: int) -> Tensor | None:
        """Return a (rows, positions) mask that is false at padding, or None if that is unknown."""
        if layer.padding is None or (part := named_parts(batch).get(layer.padding.part)) is None:
            return None
        if layer.padding.value is None:
            mask = up_to(part.to(device_of(self.module)), n_positions)
            is_same_axis = n_positions in _shape(batch)
        else:
            mask = part != layer.padding.value
            is_same_axis = part.shape[1:] == (n_positions,)
        if not is_same_axis:  # a strided layer, for one, has fewer positions than the input
            return None
        return mask | ~mask.any(1, keepdim=True)  # an empty row has only its padding

    # -- Pickling

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        module = portable(self.module)
        home = [] if module is self.module else [device_of(self.module)]
        return vars(self) | {"module": module, "devices": self.devices or home}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        try:
            self.devices = [resolve_device(device) for device in self.devices]
        except ValueError:
            warn(f"This network ran on {self.devices[0]}, which is absent, so it will use the CPU.")
            self.devices = []


def reduce_to_scores(network: Network, output: Any, n_rows: int) -> Reduced | None:
    scores = network.scores(output, n_rows)
    return None if scores is None else Reduced(to_numpy(scores))


def index_chunks(total: int, size: int) -> list[np.ndarray]:
    """Split the indices up to ``total`` into consecutive chunks of ``size``."""
    return [np.arange(start, min(start + size, total)) for start in range(0, total, size)]


def _shape(batch: Batch) -> tuple[int, ...]:
    values = first_values(batch)
    return () if values is None else tuple(padded(values)[0].shape)
