"""A stand-in for CUDA or MPS, so that device faults show on a machine that has neither.

    with pretending() as device:
        PredicateExtractor(model, device="cuda").fit(X)
    device.uploaded_bytes

Everything is computed on the CPU, and each storage only carries the name of the device that it
would be on. Calls raise as that device would: on tensors from two devices, on ``numpy()``, and on
packed lengths that are not on the host. MPS also refuses float64, missing kernels and uneven pools.
Rounding, memory, speed and other threads or processes are not imitated.
"""

import io
import pickle
import re
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import torch
import torchgen
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

DEVICES = ("cuda", "mps")
_CPU = torch.device("cpu")
_TAKE_ANY_DEVICES = {"copy_", "expand_as", "view_as", "reshape_as"}
_TAKE_ANY_DEVICES |= {"_has_compatible_shallow_copy_type"}
_PACKING = {"_pack_padded_sequence", "_pad_packed_sequence"}
_RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu"}
_INDEXING = {"__getitem__", "__setitem__", "index_put_"}


@contextmanager
def pretending(default=None):
    """``default`` has the effect of ``torch.set_default_device``."""
    device, start_autocast = _Device(default), torch.autocast.__init__

    def autocast_on_cpu(self, device_type, *args, **kwargs):
        start_autocast(self, "cpu", *args, **kwargs)

    with (
        patch("torch.cuda._lazy_init"),
        patch.object(torch.autocast, "__init__", autocast_on_cpu),
        _MpsKernels(device),
        device,
    ):
        yield device


def devices_in_pickle(value):
    """Return the pretended devices that a machine would need to open a pickle of the value."""
    needed = set()

    class Inspector(pickle.Pickler):
        def reducer_override(self, item):
            if not torch.is_tensor(item):
                return NotImplemented
            needed.add(_label_of(item))
            return int, ()

    Inspector(io.BytesIO()).dump(value)
    return needed - {None}


def _tensors(*values):
    return [leaf for leaf in tree_leaves(values) if torch.is_tensor(leaf)]


def _storage(tensor):
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def _label_of(tensor):
    """Return a tensor's pretended device, or None on the host."""
    with torch._C.DisableTorchFunction():
        return getattr(_storage(tensor), "pretended_device", None)


def _labelled(result, device):
    for tensor in _tensors(result):
        if not tensor.is_meta:
            _storage(tensor).pretended_device = device
    return result


def _pretended(name):
    """Return the device, with its index, or None if it is a real one."""
    device = torch.device("cuda", name) if isinstance(name, int) else torch.device(name)
    return torch.device(device.type, device.index or 0) if device.type in DEVICES else None


class _Device(TorchFunctionMode):
    def __init__(self, default):
        super().__init__()
        self.default = default
        self.busy = None  # the device of the call in progress
        self.uploaded_bytes = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name in ("_parse_to", "device", "__set__"):
            return func(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._transfer(name, *args, **kwargs)
        source = next(filter(None, map(_label_of, _tensors(args, kwargs))), None)
        if name == "__get__":
            return _attribute(func, args[0], source)
        if kwargs.get("device") is None and self.default and func in _device_constructors():
            kwargs["device"] = self.default
        if kwargs.get("device") is not None:
            return self._construct(func, args, kwargs, source)
        if source is None:
            return func(*args, **kwargs)
        _check_placement(name, args, kwargs, source)
        if name == "copy_":
            return func(*args, **kwargs)
        result = self._run_on(source, partial(func, *args, **kwargs))
        if name in _PACKING:
            _labelled(result[1], None)  # batch sizes and lengths
        return result

    def _run_on(self, device, call):
        if device is None:
            return call()
        outer, self.busy = self.busy, device
        try:
            result = _labelled(call(), device)
        finally:
            self.busy = outer
        if device.type == "mps" and any(x.dtype == torch.float64 for x in _tensors(result)):
            raise TypeError("MPS has no float64")
        return result

    def _construct(self, func, args, kwargs, source):
        target = _pretended(kwargs["device"])
        call = partial(func, *args, **(kwargs | {"device": _CPU} if target else kwargs))
        if func.__name__ in ("as_tensor", "asarray") and target != source:
            return self._run_on(target, lambda: call().clone())  # they may share memory
        return self._run_on(target, call)

    def _transfer(self, name, tensor, *args, copy=False, **kwargs):
        source = _label_of(tensor)
        if name in ("cpu", "cuda"):
            device, dtype = name, None
        elif args and torch.is_tensor(args[0]):
            device, dtype = _label_of(args[0]) or args[0].device, args[0].dtype
        else:
            args = [f"cuda:{item}" if type(item) is int else item for item in args]
            device, dtype = torch._C._nn._parse_to(*args, **kwargs)[:2]
        device = device or source or tensor.device
        target = _pretended(device)
        if target not in (None, source):
            self.uploaded_bytes += tensor.nbytes
        real_device = device if target is None else _CPU
        return self._run_on(
            target, partial(tensor.to, real_device, dtype, copy=copy or target != source)
        )


def _attribute(getter, tensor, device):
    name = getattr(getter.__self__, "__name__", "")
    if device is None:
        return getter(tensor)
    if name in ("is_cpu", "is_cuda", "is_mps"):
        return name == f"is_{device.type}"
    return device if name == "device" else _labelled(getter(tensor), device)


def _check_placement(name, args, kwargs, device):
    if name in ("numpy", "__array__"):
        raise TypeError(f"A tensor on {device} cannot become a numpy array")
    if name == "_pack_padded_sequence" and _label_of(args[1]):
        raise RuntimeError(f"'lengths' must be on the CPU, not on {device}")
    tensors = _tensors(args, kwargs)
    if name in _PACKING | _RECURRENT:
        tensors = [tensor for tensor in tensors if tensor.is_floating_point()]
    elif name in _INDEXING and not _tensors(args[1]):
        return  # a view, or a copy into one
    elif name in _INDEXING and _label_of(args[0]):
        tensors = _tensors(args[0], args[2:])  # the indices may be on the host
    # A host scalar mixes with any device.
    places = {_label_of(x) or _CPU for x in tensors if not x.is_meta and (x.ndim or _label_of(x))}
    if len(places) > 1 and name not in _TAKE_ANY_DEVICES:
        raise RuntimeError(f"{name} got tensors on {places}")


class _MpsKernels(TorchDispatchMode):
    def __init__(self, device):
        super().__init__()
        self.device = device

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if self.device.busy is not None and self.device.busy.type == "mps":
            name = func.name().removeprefix("aten::")
            if name in _missing_on_mps():
                raise NotImplementedError(f"MPS has no kernel for {name}")
            if name == "_adaptive_avg_pool2d":
                sizes = zip(args[0].shape[-2:], args[1], strict=True)
                if any(max(pair) % min(pair) for pair in sizes):
                    raise RuntimeError("MPS pools only between sizes that divide")
        return func(*args, **(kwargs or {}))


@cache
def _missing_on_mps():
    """Return the operators that torch's own table gives a CUDA kernel and none for MPS."""
    table = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = re.sub(r"#.*", "", table.read_text()).split("\n- func: ")[1:]
    entries = {entry.partition("(")[0]: entry for entry in entries}

    def is_missing(entry):
        backends = entry.partition("dispatch:")[2]
        if re.search(r"\bMPS\b", backends):
            return False
        if delegate := re.search(r"structured_delegate: (\S+)", entry):
            return is_missing(entries[delegate[1]])
        return re.search(r"\bCUDA\b", backends) is not None and "Composite" not in backends

    return {name for name, entry in entries.items() if is_missing(entry)}
