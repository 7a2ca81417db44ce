"""Where tensors live, and how a borrowed module gets there without being moved."""

import copy
from itertools import chain
from weakref import WeakValueDictionary

import torch
from torch import nn

Device = str | int | torch.device

# A pickler keeps what it has written alive, so all owners of a module share one CPU copy.
_cpu_copies: "WeakValueDictionary[int, nn.Module]" = WeakValueDictionary()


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


def device_of(module: nn.Module) -> torch.device:
    """Return the device of the module's first tensor, where it expects its input."""
    tensors = chain(module.parameters(), module.buffers())
    return next((tensor.device for tensor in tensors), torch.device("cpu"))


def on_device(module: nn.Module, device: torch.device) -> nn.Module:
    """Return the module if it is on that device, or else a copy that is."""
    if device_of(module) == device:
        return module
    # Seeding deepcopy's memo moves the weights without doubling them where they are.
    moved: dict[int, torch.Tensor] = {id(b): b.to(device) for b in module.buffers()}
    for weight in module.parameters():
        moved[id(weight)] = nn.Parameter(weight.detach().to(device), weight.requires_grad)
    return copy.deepcopy(module, moved).to(device)


def portable(module: nn.Module) -> nn.Module:
    """Return what to pickle in the module's place, so that it loads without a GPU."""
    cpu = torch.device("cpu")
    if device_of(module) == cpu:
        return module
    twin = _cpu_copies.get(id(module))
    if twin is None:
        twin = _cpu_copies[id(module)] = on_device(module, cpu)
    return twin
