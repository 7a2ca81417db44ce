"""Removing features from a layer for good, by a hook that is copied and pickled with its module."""

import re
import threading
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from neurologic.models.layers import Layer
from neurologic.models.layouts import Values, padded, unpadded
from neurologic.models.runtime.devices import device_of
from neurologic.models.runtime.hooks import apply_hook

# A plain model rejects this key and prints it, which is the only way to advise its user.
_MARKER = "erased_by_neurologic__load_into_the_model_that_erase_returns"
_ROUNDING = 0.02  # of the marker's largest value, which allows for half precision
_HOW_TO_SAVE = (
    "save_pretrained would lose the erasure, since from_pretrained builds a plain model. Use "
    "torch.save(model, path) or pickle. With a Trainer, pass save_strategy='no'."
)


@dataclass(frozen=True)
class Refusal:
    """Takes the place of a method that would lose an erasure."""

    message: str

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(self.message)


@dataclass(frozen=True)
class Erasure:
    """Sets some features of a layer to zero, at every position. It needs no batch."""

    layer: Layer
    features: list[int]

    def __post_init__(self) -> None:
        if self.layer.layout.width is None:
            raise ValueError("This pipeline is too old to erase from. Fit it again.")
        if self.layer.call == -1:
            raise ValueError(
                f"Layer {self.layer.name!r} runs several times, and a model cannot tell which run "
                f"will be its last. Fit with one run, as in layer='{self.layer.name}:1', or with a "
                "layer that runs once."
            )

    def __call__(self, values: Values | None) -> Values | None:
        if values is None:
            return None
        tensor = padded(values)[0]
        layout = self.layer.layout
        result = tensor.clone()  # it keeps the strides, on which a later view may rely
        source = layout.neurons_last(tensor)
        activations = source.reshape(-1, layout.width or -1)
        codes = self.layer.dictionary.encode(activations)
        edited = self.layer.dictionary.edited(activations, codes, self._filled(codes, 0))
        layout.neurons_last(result).copy_(edited.reshape(source.shape))
        return unpadded(result, values)

    def _filled(self, codes: Tensor, value: float) -> Tensor:
        codes = codes.clone()
        codes[:, self.features] = value
        return codes

    @torch.no_grad()
    def direction(self, device: torch.device) -> Tensor:
        """Return the sum of the features' directions, which tells this erasure from others."""
        origin = torch.zeros(1, self.layer.layout.width or 0, device=device)
        codes = torch.zeros_like(self.layer.dictionary.encode(origin))
        return self.layer.dictionary.edited(origin, codes, self._filled(codes, 1))[0]


def erasures_of(model: object) -> list[Erasure]:
    """Return what was erased from a module or an MLP, in order."""
    return vars(model).get("erasures_", [])


class Eraser:
    """The hooks that apply an erasure to a module, in place, and keep it from being lost."""

    def __init__(self, module: nn.Module, erasure: Erasure) -> None:
        self.erasure = erasure
        self.runs: dict[int, int] = {}  # of the layer, in each thread's present pass
        layer = erasure.layer
        child = module.get_submodule(layer.path)
        vars(module)["erasures_"] = [*erasures_of(module), erasure]

        # A buffer, not a submodule, since an nn.Sequential would run that.
        number = sum(name.startswith(_MARKER) for name, _ in child.named_buffers(recurse=False))
        self.marker = re.sub(r"\W", "_", f"{_MARKER}__{number}_{layer.name}")
        child.register_buffer(self.marker, erasure.direction(device_of(module)))

        add = child.register_forward_pre_hook if layer.reads_input else child.register_forward_hook
        # Unpickling a handle reserves its id. Otherwise a new hook could take it, and evict ours.
        self.handles = [
            add(self.apply, with_kwargs=True),
            child.register_load_state_dict_pre_hook(self.check_marker),
        ]
        if layer.call is not None:
            self.handles.append(module.register_forward_pre_hook(self.start_pass))
            self.handles.append(module.register_forward_hook(self.end_pass, always_call=True))
        for owner in module.modules():
            if hasattr(owner, "save_pretrained") and child in owner.modules():
                owner.save_pretrained = Refusal(_HOW_TO_SAVE)  # type: ignore[assignment]

    def apply(self, _: nn.Module, *passed: Any) -> Any:
        layer = self.erasure.layer
        if layer.call is not None:
            if (thread := threading.get_ident()) not in self.runs:
                raise RuntimeError(
                    f"Only one run of {layer.name!r} is erased, and runs are counted from the "
                    "model's own call. Call model(x), not its forward or one of its parts, and "
                    "turn gradient checkpointing off."
                )
            self.runs[thread] += 1
            if self.runs[thread] != layer.call + 1:
                return None
        return apply_hook(layer.reads_input, self.erasure, *passed)

    def start_pass(self, *_: object) -> None:
        self.runs[threading.get_ident()] = 0

    def end_pass(self, *_: object) -> None:
        self.runs.pop(threading.get_ident(), None)

    def check_marker(
        self, child: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any
    ) -> None:
        ours = child.get_buffer(self.marker).float().cpu()
        if (theirs := state.get(prefix + self.marker)) is None:
            return  # torch reports a missing key
        tolerance = _ROUNDING * float(ours.abs().max())
        if theirs.shape != ours.shape or (theirs.float().cpu() - ours).abs().max() > tolerance:
            raise RuntimeError(
                "These weights are of a model from which other concepts were erased. Load them "
                "into the model that erase returns for the same pipeline and concepts."
            )
