"""Opening pickles of version 0.1, which guessed axes and pooling from names and classes.

Their predicates stand on those guesses, right or wrong, so they are kept until the next fit.
"""

from collections.abc import Collection
from dataclasses import dataclass

from torch import Tensor, nn

from neurologic.models.adapters.huggingface import HubNetwork, TokenNetwork
from neurologic.models.layers import Layer
from neurologic.models.layouts import Layout
from neurologic.models.network import Network

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)


@dataclass(frozen=True)
class GuessedLayout(Layout):
    sequence_first: Collection[int] = ()  # for tensors with these numbers of axes
    channels_first: Collection[int] = ()

    def arrange(self, values: Tensor, n_rows: int, input_sizes: Collection[int]) -> Tensor | None:
        if values.ndim == 2 and self.channels and values.shape[1] % self.channels == 0:
            values = values.unflatten(1, (self.channels, -1))
        rows = 1 if values.ndim in self.sequence_first else 0
        neurons = 1 - values.ndim if values.ndim in self.channels_first else -1
        return Layout(rows, (neurons,)).arrange(values, n_rows, input_sizes)


def upgraded_layer(network: Network, layer: Layer) -> Layer:
    """Give a layer from an old pickle the layout and the pooling that it was read with."""
    if "follows" not in vars(layer):
        return layer
    skips_padding = isinstance(network, TokenNetwork)
    if isinstance(network, HubNetwork) and network.is_from_hub:
        is_xlnet = network.config.model_type == "xlnet"
        layout = GuessedLayout(sequence_first=(3,) if is_xlnet else (), channels_first=range(4, 9))
        pooling = vars(network).get("_head_pooling") or network.usual_pooling()
        return Layer(layer.path, layer.reads_input, layer.call, layout, pooling, skips_padding)
    source = network.module.get_submodule(vars(layer)["follows"] or "")
    batch_first = getattr(getattr(source, "self_attn", source), "batch_first", True)
    layout = GuessedLayout(sequence_first=range(3, 9) if batch_first is False else ())
    if isinstance(source, _CONVOLUTIONS):
        every = [part for part in network.module.modules() if isinstance(part, _CONVOLUTIONS)]
        in_series = len(every) < 2 or every[-2].out_channels == every[-1].in_channels
        channels = source.out_channels if in_series and layer.reads_input else None
        layout = GuessedLayout(channels=channels, channels_first=range(3, 9))
    return Layer(layer.path, layer.reads_input, layer.call, layout, "mean", skips_padding)
