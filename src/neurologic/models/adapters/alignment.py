"""Finding character offsets for tokens that a library has wrapped in a prompt or a template."""

from difflib import SequenceMatcher

import numpy as np

_MAX_WORD_TOKENS = 6  # a word next to the template may be split into other tokens, up to this many


def aligned_offsets(
    ids: list[int], plain_ids: list[int], plain_offsets: np.ndarray, template: list[int]
) -> np.ndarray:
    """Return the character span of each token in ``ids``, and (0, 0) for the template's tokens.

    ``plain_ids`` and ``plain_offsets`` come from tokenising the text alone. ``template`` holds the
    ids that the library produces for an empty text.
    """
    if ids == plain_ids:
        return plain_offsets
    is_text = plain_offsets[:, 1] > plain_offsets[:, 0]
    plain_ids, plain_offsets = np.array(plain_ids)[is_text].tolist(), plain_offsets[is_text]
    # Leave out the template, whose words may occur in the text too.
    start = _common_prefix_length(ids, template)
    n_closing = _common_prefix_length(ids[start:][::-1], template[start:][::-1])
    offsets = np.zeros((len(ids), 2), dtype=np.int64)
    inner = offsets[start : len(ids) - n_closing]
    matcher = SequenceMatcher(None, plain_ids, ids[start : start + len(inner)], autojunk=False)
    for kind, plain_from, plain_to, first, last in matcher.get_opcodes():
        if kind == "equal":
            inner[first:last] = plain_offsets[plain_from:plain_to]
        elif kind == "replace" and max(plain_to - plain_from, last - first) <= _MAX_WORD_TOKENS:
            inner[first:last] = plain_offsets[plain_from, 0], plain_offsets[plain_to - 1, 1]
    return offsets


def _common_prefix_length(first: list[int], second: list[int]) -> int:
    count = min(len(first), len(second))
    return next((index for index in range(count) if first[index] != second[index]), count)
