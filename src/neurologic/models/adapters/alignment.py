"""Finding a text's tokens among those that a library made of it, with a prompt or a template."""

from difflib import SequenceMatcher

import numpy as np

_WORD_TOKENS = 6  # a word beside a template may split in another way, into about this many


def aligned_offsets(
    ids: list[int], plain_ids: list[int], plain_offsets: np.ndarray, template: list[int]
) -> np.ndarray:
    """Return the characters that each of ``ids`` stands for, and (0, 0) for those of the template.

    ``plain_ids`` and ``plain_offsets`` are those of the text alone. ``template`` holds the ids
    that the library makes of an empty text.
    """
    if ids == plain_ids:
        return plain_offsets
    is_text = plain_offsets[:, 1] > plain_offsets[:, 0]
    plain_ids, plain_offsets = np.array(plain_ids)[is_text].tolist(), plain_offsets[is_text]
    # Leave out the template, whose words may occur in the text too.
    start = _shared_start(ids, template)
    n_closing = _shared_start(ids[start:][::-1], template[start:][::-1])
    offsets = np.zeros((len(ids), 2), dtype=np.int64)
    inner = offsets[start : len(ids) - n_closing]
    matcher = SequenceMatcher(None, plain_ids, ids[start : start + len(inner)], autojunk=False)
    for kind, plain_from, plain_to, first, last in matcher.get_opcodes():
        if kind == "equal":
            inner[first:last] = plain_offsets[plain_from:plain_to]
        elif kind == "replace" and max(plain_to - plain_from, last - first) <= _WORD_TOKENS:
            inner[first:last] = plain_offsets[plain_from, 0], plain_offsets[plain_to - 1, 1]
    return offsets


def _shared_start(first: list[int], second: list[int]) -> int:
    count = min(len(first), len(second))
    return next((index for index in range(count) if first[index] != second[index]), count)
