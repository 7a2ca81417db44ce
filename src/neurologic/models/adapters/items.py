"""Which parts of a data set's items are the network's inputs, and which are labels."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from inspect import Parameter
from itertools import takewhile
from typing import Any, NoReturn

import numpy as np
import regex
import torch
from torch import Tensor, nn

from neurologic.models.runtime.borrowing import unwrapped

_Array = Tensor | np.ndarray
_LABEL_KEYS = {"label", "labels", "label_ids", "label_text", "target", "targets", "y"}
_INDEX_KEYS = {"id", "idx", "index"}
_MAX_LABEL_WORDS = 3
# In scripts written without spaces, two characters count as a word.
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{1,2}|\S+")


def without_labels(batch: Any) -> Any:
    """Return the inputs alone: one value, or a tuple or dict if there are several."""
    if isinstance(batch, Mapping):
        batch = {key: value for key, value in batch.items() if key not in _LABEL_KEYS}
        inputs = [key for key in batch if key not in _INDEX_KEYS]
        return batch[inputs[0]] if len(inputs) == 1 else batch
    if isinstance(batch, tuple):
        count = _count_inputs(batch)
        return batch[0] if count == 1 else batch[:count]
    return batch


def taken_by(module: nn.Module, batch: Any) -> Any:
    """Return just those parts of a batch that the module's ``forward`` takes."""
    module = unwrapped(module)
    parameters = list(inspect.signature(module.forward).parameters.values())
    if isinstance(batch, Mapping):
        return _by_name(batch, parameters, module)
    return _by_position(batch, parameters) if isinstance(batch, tuple) else batch


# -- Tuples


def _by_position(batch: tuple[Any, ...], parameters: list[Parameter]) -> Any:
    slots = _input_slots(parameters)
    count = _count_inputs(batch)
    if count == len(batch) <= len(slots) and "mask" not in slots[count - 1].name:
        count -= 1  # forward names no mask, so these zeros and ones may be multilabel targets
    n_required = sum(slot.default is slot.empty for slot in slots)
    count = min(max(count, n_required, 1), len(slots) or len(batch))
    left_out = batch[count:]
    is_one_label = len(left_out) == 1 and not _is_matrix(left_out[0])
    fits_next_slot = left_out and count < len(slots) and isinstance(left_out[0], _Array)
    if fits_next_slot and (names_lengths(slots[count].name) or not is_one_label):
        raise ValueError(
            f"Cannot tell whether element {count + 1} of {len(batch)} in each item is a label, or "
            f"the argument {slots[count].name!r} of the network's forward. Have the data set give "
            f"dicts keyed by the arguments of forward: {{{slots[0].name!r}: ..., 'label': ...}}."
        )
    return batch[0] if count == 1 else batch[:count]


def names_lengths(argument: str) -> bool:
    return argument.rpartition("_")[2] in ("len", "lens", "length", "lengths")


def _input_slots(parameters: list[Parameter]) -> list[Parameter]:
    """Return the positional parameters, up to the first that takes a flag or labels."""

    def is_input(parameter: Parameter) -> bool:
        if parameter.default is parameter.empty:
            return True
        return parameter.name not in _LABEL_KEYS and not isinstance(parameter.default, bool | str)

    return list(takewhile(is_input, (p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD)))


def _count_inputs(batch: tuple[Any, ...]) -> int:
    """Count the leading parts that are inputs. Labels, and scalars such as an index, come last."""
    first, last = batch[0], batch[-1]
    is_aligned = torch.is_tensor(last) and last.shape == getattr(first, "shape", None)
    if len(batch) > 1 and is_aligned and _is_matrix(last) and ((last == 0) | (last == 1)).all():
        return len(batch)  # the last part is a mask
    return 1 + len(list(takewhile(_is_matrix, batch[1:-1])))


def _is_matrix(part: object) -> bool:
    """Tell whether a part of a batch has an array for each row, and not just a number."""
    return getattr(part, "ndim", 1) > 1


# -- Dicts


def _by_name(batch: Mapping[str, Any], parameters: list[Parameter], module: nn.Module) -> Any:
    slots = _input_slots(parameters)
    required = {slot.name for slot in slots if slot.default is slot.empty}
    inputs = {key: batch[key] for key in batch if key not in _LABEL_KEYS - required}
    numeric = [key for key in inputs if isinstance(inputs[key], _Array) and key not in _INDEX_KEYS]
    takes_any_key = any(p.kind == p.VAR_KEYWORD for p in parameters)
    named = [p.name for p in parameters if p.name in inputs]
    if named or (takes_any_key and not slots and len(numeric) > 1):
        # A wrapper passes on arguments that it does not name, such as token_type_ids.
        return {key: inputs[key] for key in [*named, *(numeric if takes_any_key else [])]}

    matrices = [key for key in numeric if _is_matrix(inputs[key])]
    if len(required) == 1 and _reads_keys(module):
        return {key: value for key, value in inputs.items() if not isinstance(value, list)}
    candidates = list(inputs) if len(inputs) == 1 else matrices
    if len(candidates) == 1 and (len(numeric) <= 1 or len(slots) <= 1):
        return inputs[candidates[0]]
    raise ValueError(
        f"Cannot tell which of the keys {list(batch)} the network takes. Name them as the "
        "arguments of forward, or pass a preprocessor that picks them."
    )


class _KeyRead(Exception):
    """The module used its input as a dict."""


class _WatchedDict(dict[str, Tensor]):
    """Raises ``_KeyRead`` at any use that only a dict allows."""

    def __iter__(self) -> Iterator[str]:
        yield "key"

    def __getitem__(self, key: object) -> NoReturn:
        raise _KeyRead if isinstance(key, str) else TypeError

    def _report(self, *_: object) -> NoReturn:
        raise _KeyRead

    __contains__ = copy = get = pop = keys = values = items = _report


def _reads_keys(module: nn.Module) -> bool:
    """Tell whether ``forward`` takes a dict, by calling it with one that raises on first use."""
    try:
        module.forward(_WatchedDict())
    except Exception as error:
        return isinstance(error, _KeyRead)
    return False


# -- Texts


def text_in(item: Any) -> str | tuple[str, str] | None:
    """Return an item's text, or its first two strings, if the rest are labels and an index."""
    if isinstance(item, Mapping):
        strings = [item[key] for key in item if key not in _LABEL_KEYS | _INDEX_KEYS]
        if not all(isinstance(text, str) for text in strings) or len(strings) not in (1, 2):
            return None
        if "text_pair" in item:
            return item["text"], item["text_pair"]
        return text_in(sorted(strings, key=lambda text: text is not item.get("text")))
    if not isinstance(item, tuple | list) or not item:
        return item if isinstance(item, str) else None
    if len(item) > 1 and isinstance(item[0], str) and isinstance(item[1], str):
        return item[0], item[1]
    has_other_input = len(item) > 2 and isinstance(item[1], _Array) and item[1].ndim > 0
    return None if has_other_input else text_in(item[0])


def texts_in(items: Sequence[Any]) -> list[Any]:
    """Return each item's text or pair of texts, after deciding if a second string is a label."""
    texts: list[Any] = list(map(text_in, items))
    if isinstance(texts[0], str):
        return texts
    item = items[0]
    is_dict = isinstance(item, Mapping)
    is_marked_as_pair = "text_pair" in item if is_dict else not isinstance(item[0], str)
    has_label = not _LABEL_KEYS.isdisjoint(item) if is_dict else len(item) > 2
    firsts, seconds = zip(*texts, strict=True)
    if is_marked_as_pair or (_has_sentence(firsts) and _has_sentence(seconds)):
        return texts
    is_repeated = len(set(seconds)) <= len(seconds) / 2
    if is_repeated and not _has_sentence(seconds) and not has_label:
        return list(firsts)
    raise ValueError(
        f"Cannot tell whether the strings {texts[0]!r:.120} are a pair of texts, or a text and "
        "its label. Have the data set give {'text': ..., 'text_pair': ...} for a pair, or else "
        "{'text': ..., 'label': ...}."
    )


def _has_sentence(strings: Sequence[str]) -> bool:
    return any(len(_WORD.findall(text)) > _MAX_LABEL_WORDS for text in strings)
