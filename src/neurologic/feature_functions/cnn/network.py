"""Kim's sentence CNN as a torch module, which skips padding and has a sparse backward pass."""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import embedding, embedding_bag, max_pool2d, pad

PADDING_ID = 0
_WIDTHS = (3, 4, 5)
_FILTERS_PER_WIDTH = 100
_MARGIN = max(_WIDTHS) - 1


class ConvolutionalNetwork(nn.Module):
    """Word vectors, convolution, max over time, ReLU and a linear head.

    The result is that of convolving each text alone, with four zero vectors on either side.
    Dropout is the trainer's job, so the module has one behaviour in train and eval mode.
    """

    def __init__(self, vectors: np.ndarray, n_classes: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.embedding = nn.Embedding.from_pretrained(
            torch.tensor(vectors, device="cpu"), freeze=False, padding_idx=PADDING_ID, sparse=True
        )
        n_features = len(_WIDTHS) * _FILTERS_PER_WIDTH
        # A tap is one filter's weights for one place in its window. Rows run over width, then
        # place, then filter.
        taps = rng.uniform(-0.01, 0.01, (sum(_WIDTHS) * _FILTERS_PER_WIDTH, vectors.shape[1]))
        self.taps = nn.Parameter(torch.from_numpy(taps).float())
        self.bias = nn.Parameter(torch.zeros(n_features, device="cpu"))
        self.activation = nn.ReLU()
        # skip_init leaves torch's global random state alone.
        self.head = nn.utils.skip_init(nn.Linear, n_features, n_classes)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, word_ids: torch.Tensor) -> torch.Tensor:
        """Return the logits of a (texts, length) tensor of word ids padded with 0."""
        return self.head(self.pool(word_ids))

    def pool(self, word_ids: torch.Tensor) -> torch.Tensor:
        """Return each filter's strongest response to each text."""
        is_word = word_ids != PADDING_ID
        # All texts end to end, with one margin of padding around each.
        in_stream = pad(is_word, (_MARGIN, 0), value=True)
        stream = pad(pad(word_ids, (_MARGIN, 0))[in_stream], (0, _MARGIN))
        distinct_ids, words = stream.unique(return_inverse=True)
        windows = words.unfold(0, max(_WIDTHS), 1)
        strongest = _MaxOverTime.apply(
            self.embedding(distinct_ids), self.taps, windows, in_stream.sum(1)
        )
        return self.activation(strongest + self.bias)

    def add_words(self, vectors: np.ndarray) -> None:
        """Append the vectors of the next word ids."""
        known = self.embedding.weight.detach()
        self.embedding.weight = nn.Parameter(torch.cat([known, known.new_tensor(vectors)]))
        self.embedding.num_embeddings += len(vectors)


class _MaxOverTime(torch.autograd.Function):
    """Each filter's highest score over each text's windows.

    A window's score is a sum of word-times-tap products, so each distinct word is multiplied
    once. Only a filter's winning window has a gradient, so the backward pass is sparse.
    """

    @staticmethod
    def forward(
        ctx: Any,
        vectors: torch.Tensor,
        taps: torch.Tensor,
        windows: torch.Tensor,
        windows_per_text: torch.Tensor,
    ) -> torch.Tensor:
        products = (vectors @ taps.T).view(-1, _FILTERS_PER_WIDTH)
        # Filters of one width and one place share a block of taps, and a row of products per word.
        words = torch.cat([windows[:, :width] for width in _WIDTHS], dim=1)
        rows = words * sum(_WIDTHS) + torch.arange(sum(_WIDTHS), device=words.device)
        scores = [embedding_bag(part, products, mode="sum") for part in rows.split(_WIDTHS, dim=1)]
        strongest, winners = _segment_max(torch.cat(scores, dim=1), windows_per_text)
        ctx.save_for_backward(vectors, taps, words, winners)
        return strongest

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None, None]:
        vectors, taps, words, winners = ctx.saved_tensors
        # Both are (taps, texts): the word that met the tap in the winning window, and its weight.
        met = words.T.gather(1, _per_tap(winners).view(sum(_WIDTHS), -1)).view(len(taps), -1)
        weights = _per_tap(gradient)
        taps_gradient = embedding_bag(met, vectors, mode="sum", per_sample_weights=weights)
        # The same sum seen from the words' side, so grouped by word.
        order = met.flatten().int().argsort(stable=True)
        counts = met.flatten().bincount(minlength=len(vectors))
        vectors_gradient = embedding_bag(
            order // met.shape[1],
            taps,
            offsets=counts.cumsum(0) - counts,
            mode="sum",
            per_sample_weights=weights.flatten()[order],
        )
        return vectors_gradient, taps_gradient, None, None


def _segment_max(rows: torch.Tensor, lengths: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each column's maximum within each run of rows, and the row that holds it."""
    starts = (lengths.cumsum(0) - lengths)[:, None]
    steps = torch.arange(int(lengths.max()), device=rows.device)
    runs = starts + torch.minimum(steps, lengths[:, None] - 1)  # a short one repeats its last row
    # Pooling a channels-last image is several times as fast on a CPU as Tensor.max.
    image = embedding(runs, rows)[:, None].permute(0, 3, 1, 2)
    maxima, offsets = max_pool2d(image, (1, len(steps)), return_indices=True)
    return maxima.flatten(1), runs.gather(1, offsets.flatten(1))


def _per_tap(per_filter: torch.Tensor) -> torch.Tensor:
    """Turn (texts, filters) into (taps, texts), repeating a filter's value for each of its taps."""
    groups = per_filter.T.contiguous().split(_FILTERS_PER_WIDTH)
    return torch.cat([group.repeat(width, 1) for group, width in zip(groups, _WIDTHS, strict=True)])
