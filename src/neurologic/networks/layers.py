"""Which layers a model has, and how a number or a name picks one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Integral
from typing import Any

from torch import nn

from neurologic._checks import suggestion

INPUT = ":input"
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_ACTIVATIONS = (
    *(nn.CELU, nn.ELU, nn.GELU, nn.Hardswish, nn.Hardtanh, nn.LeakyReLU, nn.Mish, nn.PReLU),
    *(nn.ReLU, nn.SELU, nn.Sigmoid, nn.SiLU, nn.Softplus, nn.Softsign, nn.Tanh),
)
_WHOLE_UNITS = (nn.TransformerEncoderLayer, nn.TransformerDecoderLayer)


@dataclass(frozen=True)
class Layer:
    """A place to read activations: a submodule's output or its input."""

    path: str
    reads_input: bool = False
    call: int | None = None  # which run, where a model reuses one block by design
    follows: str | None = None  # the weighted module that gives the activations their layout
    number: int | None = None  # as the user gave it, if it counts on the order of definition

    @property
    def name(self) -> str:
        run = "" if self.call is None else f":{self.call + 1}"
        return self.path + (INPUT if self.reads_input else "") + run


def is_convolution(module: nn.Module) -> bool:
    return isinstance(module, _CONVOLUTIONS)


def _has_weights(module: nn.Module) -> bool:
    if isinstance(module, (nn.Linear, *_CONVOLUTIONS, *_WHOLE_UNITS)):
        return True
    is_leaf = next(module.children(), None) is None or isinstance(module, nn.MultiheadAttention)
    is_norm = isinstance(module, nn.LayerNorm)
    return is_leaf and not is_norm and any(weight.ndim > 1 for weight in module.parameters())


def _units(module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """Walk the submodules in order of definition, without entering the weighted ones."""
    inside = None
    for path, child in module.named_modules(remove_duplicate=False):
        if path and not (inside and path.startswith(inside)):
            inside = path + "." if _has_weights(child) else None
            yield path, child


def weighted_paths(module: nn.Module) -> list[str]:
    return [path for path, child in _units(module) if _has_weights(child)]


def hidden_layers(module: nn.Module) -> list[Layer]:
    """Number a plain module's layers: one after each weighted submodule but the last."""
    units = list(_units(module))
    uses = Counter(id(child) for _, child in units)

    def surely_runs_here(path: str, child: nn.Module) -> bool:
        parent = module.get_submodule(path.rpartition(".")[0])
        in_order = isinstance(parent, nn.Sequential) and uses[id(child)] == 1
        return in_order and isinstance(child, _ACTIVATIONS)

    layers = []
    weighted = [index for index, (_, child) in enumerate(units) if _has_weights(child)]
    for this, following in pairwise(weighted):
        between = [unit[0] for unit in units[this + 1 : following] if surely_runs_here(*unit)]
        # An activation that is a function, or shared, shows only in what the next layer receives.
        path = between[0] if between else units[following][0]
        layers.append(Layer(path, reads_input=not between, follows=units[this][0]))
    return layers


def transformer_blocks(model: nn.Module, config: Any) -> list[Layer]:
    """Number a Hugging Face model's blocks: the decoder's, if it has both kinds."""
    lists = [(path, m) for path, m in model.named_modules() if isinstance(m, nn.ModuleList)]
    lists.sort(key=lambda item: item[0].count("."))
    if getattr(config, "is_encoder_decoder", False):
        path, blocks = next(item for item in lists if "decoder" in item[0].split("."))
        return [Layer(f"{path}.{index}") for index in range(len(blocks))]
    stages = getattr(config, "depths", None)
    depth = len(stages) if stages else getattr(config.get_text_config(), "num_hidden_layers", 0)
    if groups := getattr(config, "num_hidden_groups", None):  # ALBERT runs each group many times
        path = next(path for path, blocks in lists if len(blocks) == groups)
        owners = [int(index / (depth / groups)) for index in range(depth)]
        return [Layer(f"{path}.{g}", call=owners[:i].count(g)) for i, g in enumerate(owners)]
    path = next((path for path, blocks in lists if len(blocks) == depth), "")
    return [Layer(f"{path}.{index}") for index in range(depth)] if path else []


def find_layer(module: nn.Module, numbered: Sequence[Layer], wanted: Any) -> Layer:
    """Resolve the user's ``layer``."""
    if isinstance(wanted, Integral) and not isinstance(wanted, bool):
        number = int(wanted)
        if 1 <= abs(number) <= len(numbered):
            layer = numbered[number - 1 if number > 0 else number]
            return replace(layer, number=number if layer.follows else None)
    paths = [path for path, _ in module.named_modules(remove_duplicate=False) if path]
    if isinstance(wanted, str):
        for layer in numbered:
            if layer.name == wanted:
                return layer
        path, reads_input = wanted.removesuffix(INPUT), wanted.endswith(INPUT)
        if path in paths:
            last_inside = max(i for i, p in enumerate(paths) if f"{p}.".startswith(f"{path}."))
            earlier = set(paths[: paths.index(path) if reads_input else last_inside + 1])
            follows = [p for p in weighted_paths(module) if p in earlier]
            return Layer(path, reads_input, follows=follows[-1] if follows else None)
    numbers = ", ".join(f"{n} ({layer.name!r})" for n, layer in enumerate(numbered, 1)) or "none"
    hint = suggestion(wanted, paths) if isinstance(wanted, str) else ""
    raise ValueError(
        f"This model has no layer {wanted!r}.{hint} "
        f"Its numbered layers are {numbers}; -1 is the last. A submodule's dotted name works too, "
        f"such as {paths[-1] if paths else 'hidden'!r}, with {INPUT!r} after it for its input."
    )
