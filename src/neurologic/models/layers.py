"""Which layers a model has, and how they are numbered."""

import inspect
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from torch import nn

from neurologic.models.dictionaries import Dictionary, Neurons
from neurologic.models.layouts import Layout

INPUT = ":input"
NEURONS = Neurons()
_CONVOLUTIONS = (
    *(nn.Conv1d, nn.Conv2d, nn.Conv3d),
    *(nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
)
EMBEDDINGS = (nn.Embedding, nn.EmbeddingBag)
_ACTIVATIONS = (
    *(nn.CELU, nn.ELU, nn.GELU, nn.Hardswish, nn.Hardtanh, nn.LeakyReLU, nn.Mish, nn.PReLU),
    *(nn.ReLU, nn.SELU, nn.Sigmoid, nn.SiLU, nn.Softplus, nn.Softsign, nn.Tanh),
)
_WHOLE_UNITS = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerDecoderLayer)


@dataclass(frozen=True)
class Padding:
    """The argument of a plain module from which its padding can be told."""

    part: int | str
    value: int | None  # what a padded position holds, or None if the part holds lengths


@dataclass(frozen=True)
class Layer:
    """A place to read activations: a submodule's output or its input."""

    path: str
    reads_input: bool = False
    call: int | None = None  # which run of a submodule that runs several times; -1 for the last
    # Tracing the model fills these in.
    layout: Layout = field(default=Layout(), compare=False)
    pooling: str = field(default="mean", compare=False)
    skips_padding: bool = field(default=True, compare=False)
    skips_special_tokens: bool = field(default=False, compare=False)
    prefix: int = field(default=0, compare=False)  # positions that a soft prompt adds
    padding: Padding | None = field(default=None, compare=False)
    # The repr is part of a cache's key, so it must hold no memory address.
    dictionary: Dictionary = field(default=NEURONS, compare=False, repr=False)

    def __getstate__(self) -> dict[str, object]:
        """Leave out the default dictionary, which the class supplies on loading."""
        return {name: value for name, value in vars(self).items() if value is not NEURONS}

    @property
    def name(self) -> str:
        name = self.path + INPUT if self.reads_input else self.path
        return name if self.call in (None, -1) else f"{name}:{self.call + 1}"


def has_weights(module: nn.Module) -> bool:
    if isinstance(module, (nn.Linear, *_CONVOLUTIONS, *_WHOLE_UNITS)):
        return True
    if isinstance(getattr(module, "base_layer", None), nn.Module):  # with an adapter, from peft
        return True
    if inspect.ismethod(getattr(module, "weight", None)):  # a quantised module packs its weights
        return True
    is_leaf = next(module.children(), None) is None
    is_norm = isinstance(module, nn.LayerNorm)
    return is_leaf and not is_norm and any(weight.ndim > 1 for weight in module.parameters())


def _units(module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """Yield the submodules in order of definition, without entering those that have weights."""
    inside = None
    for path, child in module.named_modules(remove_duplicate=False):
        if path and not (inside and path.startswith(inside)):
            inside = path + "." if has_weights(child) else None
            yield path, child


def hidden_layers(module: nn.Module, ran: Sequence[str] | None = None) -> list[Layer]:
    """Number a plain module's layers: one after each weighted submodule but the last.

    They follow the order in which the submodules ``ran``, or else the order of definition.
    """
    units = dict(_units(module))
    uses = Counter(map(id, units.values()))
    paths = list(units) if ran is None else [path for path in ran if path in units]

    def is_unshared_activation(path: str) -> bool:
        parent = module.get_submodule(path.rpartition(".")[0])
        in_order = isinstance(parent, nn.Sequential) and uses[id(units[path])] == 1
        return in_order and isinstance(units[path], _ACTIVATIONS)

    layers = []
    weighted = [index for index, path in enumerate(paths) if has_weights(units[path])]
    for this, following in pairwise(weighted):
        if activations := list(filter(is_unshared_activation, paths[this + 1 : following])):
            layers.append(Layer(activations[0]))
        elif isinstance(units[paths[following]], EMBEDDINGS):  # it receives ids, not activations
            layers.append(Layer(paths[this]))
        else:  # a functional or shared activation is visible only as the next submodule's input
            layers.append(Layer(paths[following], reads_input=True))
    return layers


def transformer_blocks(model: nn.Module, config: Any, ran: Sequence[str] | None) -> list[Layer]:
    """Number a Hugging Face model's blocks. Of two stacks, take the decoder or the text model."""
    stacks = _stacks(model, config)
    if not stacks:
        return []
    declared = getattr(config.get_text_config(), "num_hidden_layers", None)
    likely = [path for path in stacks if len(stacks[path]) == declared] or list(stacks)
    heaviest = max(likely, key=lambda path: sum(x.numel() for x in stacks[path].parameters()))
    if groups := getattr(config, "num_hidden_groups", None):  # ALBERT runs each group many times
        depth = config.num_hidden_layers
        owners = [index * groups // depth for index in range(depth)]
        return [Layer(f"{heaviest}.{g}", call=owners[:i].count(g)) for i, g in enumerate(owners)]
    # Where each part of a block has a list of its own, the last list ends the block.
    parent = heaviest.rpartition(".")[0]
    depth = len(stacks[heaviest])
    siblings = [path for path in stacks if path.rpartition(".")[0] == parent]
    ending = [path for path in siblings if len(stacks[path]) == depth][-1]
    return [Layer(_runnable(model, f"{ending}.{index}", ran)) for index in range(depth)]


def _stacks(model: nn.Module, config: Any) -> dict[str, Any]:
    """Return the outermost lists of submodules, in the part of the model that its head reads."""
    modules = dict(model.named_modules())
    if getattr(config, "is_encoder_decoder", False):
        roots = [path for path in modules if path.rpartition(".")[2] == "decoder"]
    else:
        text = config.get_text_config()
        roots = [path for path in modules if getattr(modules[path], "config", None) is text]
    prefix = f"{roots[0]}." if roots and roots[0] else ""
    stacks: dict[str, Any] = {}
    for path, child in modules.items():
        is_inner = path.startswith(tuple(f"{outer}." for outer in stacks))
        if is_stack(child) and path.startswith(prefix) and not is_inner:
            stacks[path] = child
    return stacks


def is_stack(module: nn.Module) -> bool:
    kinds = {type(child) for child in module.children()}
    if isinstance(module, nn.Sequential):
        return len(module) > 1 and len(kinds) == 1
    return isinstance(module, nn.ModuleList) and len(module) > 0


def _runnable(model: nn.Module, path: str, ran: Sequence[str] | None) -> str:
    """A block that is never called as a module, such as a ModuleList, ends with its last member."""
    while isinstance(child := model.get_submodule(path), nn.ModuleList):
        path = f"{path}.{len(child) - 1}"
    members = [member for member in ran or () if member.rpartition(".")[0] == path]
    return members[-1] if ran and members and path not in ran else path
