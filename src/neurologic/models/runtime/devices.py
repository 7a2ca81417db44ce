"""Choosing a device, and copying a module to it, so that the user's module is never moved."""

import copy
import operator
from itertools import chain
from weakref import WeakValueDictionary

import torch
from torch import nn

Device = str | int | torch.device


def resolve_device(device: Device | None) -> torch.device:
    """Return a device that works here. None means CUDA if there is one."""
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=device).device  # also turns "cuda" into "cuda:0"
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"device={device!r} is not available here ({torch.cuda.device_count()} CUDA devices "
            "found). Pass device='cpu', or leave it unset."
        ) from error


def autocast_type(dtype: str | torch.dtype | None) -> torch.dtype | None:
    known = {"bfloat16": torch.bfloat16, "float16": torch.float16, "float32": None, "None": None}
    if (name := str(dtype).removeprefix("torch.")) not in known:
        raise ValueError(f"dtype must be 'bfloat16', 'float16' or None, got {dtype!r:.80}.")
    return known[name]


def has_float64(device: torch.device) -> bool:
    return device.type != "mps"


def device_of(module: nn.Module) -> torch.device:
    """Return the device of the module's first tensor, where it expects its input."""
    tensors = chain(module.parameters(), module.buffers())
    # Offloaded weights show as "meta", and are fetched when their layer runs.
    return next((x.device for x in tensors if not x.is_meta), torch.device("cpu"))


def is_spread(module: nn.Module) -> bool:
    """Tell whether the weights are offloaded, or lie on several devices."""
    devices = {weight.device for weight in module.parameters()}
    return len(devices) > 1 or torch.device("meta") in devices


@torch.inference_mode(False)  # a copy made in inference mode would not support gradients
def on_device(module: nn.Module, device: torch.device) -> nn.Module:
    """Return the module if it is on that device, or else a copy that is."""
    if device_of(module) == device:
        return module
    if is_spread(module):
        raise ValueError(
            f"This model is offloaded or spread over several devices, so it cannot run on {device} "
            "alone. Leave device unset."
        )
    return copy_on(module, device).to(device)


def copy_on(module: nn.Module, device: torch.device) -> nn.Module:
    """Copy a module. Tensors that are on the device already share their memory with the copy."""
    # Filling deepcopy's memo avoids first duplicating the weights on their present device.
    moved: dict[int, torch.Tensor] = {}
    for child in module.modules():
        # Pruning keeps its computed weight as a plain attribute, which deepcopy would refuse.
        for value in chain(child.buffers(recurse=False), vars(child).values()):
            if isinstance(value, torch.Tensor):
                moved[id(value)] = _moved(value, device)
    for weight in module.parameters():
        moved[id(weight)] = nn.Parameter(_moved(weight, device), weight.requires_grad)
    return copy.deepcopy(module, moved)


def _moved(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    must_round = tensor.dtype == torch.float64 and not has_float64(device)
    return (tensor.detach().float() if must_round else tensor.detach()).to(device)


def portable(module: nn.Module) -> object:
    """Return what to pickle in the module's place, so that it loads without a GPU."""
    if device_of(module).type == "cpu" or is_spread(module):
        return module
    return _pending_copies.setdefault(id(module), _CpuCopy(module))


class _CpuCopy:
    """Pickles as a CPU copy of the module, made at that moment."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module

    def __reduce__(self) -> tuple[object, ...]:
        return operator.getitem, ([on_device(self.module, torch.device("cpu"))], 0)


# A pickler writes each object once and keeps it alive, so all owners of a module share one copy.
_pending_copies: "WeakValueDictionary[int, _CpuCopy]" = WeakValueDictionary()
