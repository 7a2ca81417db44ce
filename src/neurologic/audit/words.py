"""What does this term do to the network's prediction, and what if the text read another?"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from neurologic._utils.call_cache import one_call
from neurologic._utils.checks import as_list, check_count, check_option
from neurologic._utils.intervals import fraction_of, mean_of
from neurologic._utils.progress import progress_bar
from neurologic._utils.warn import warn
from neurologic.audit.context import TEXTS, AuditContext, some_of
from neurologic.data.inputs import Texts, as_passages, passages_like
from neurologic.grounding.lexicon.lone_words import run_by_length
from neurologic.grounding.tokens.grounder import CausalTokenGrounder
from neurologic.grounding.words.base import TextGrounder
from neurologic.logic.bands import shown_labels
from neurologic.logic.window import Window, edited, read_part
from neurologic.models.interventions.word_masking import TokenMasking
from neurologic.models.tracing.truncation import find_window
from neurologic.predicates.decoders import Predictions
from neurologic.text.words import Terms, Word, find_words, has_word

_MAX_TEXTS = 500
_SEARCHED_TEXTS = 100_000

Occurrences = dict[int, list[Word]]  # of a term, by row


@one_call()
def word_effects(
    pipeline: BaseEstimator,
    X: object,
    words: Collection[str] | Mapping[str, str],
    *,
    insert: bool = False,
    max_texts: int = _MAX_TEXTS,
) -> pd.DataFrame:
    """Mask, replace or insert a term in some texts, and see what the network then says.

    Parameters
    ----------
    pipeline : Pipeline or PredicateExtractor
        Fitted on texts, or pairs of them. Any earlier steps run on the edited text.
    X : texts
    words : list or dict
        Words, phrases or marks such as ":(" to mask, or a dict from each to its replacement. Each
        is tested by itself, in all its places in a text at once. It matches whole words in any
        letter case, and a replacement takes on their capitals. What the model cuts off a long text
        is ignored.
    insert : bool, default=False
        Whether to put each term of a list into the texts that lack it instead, before a random
        word. This tests terms that few texts hold, such as identity terms.
    max_texts : int, default=500
        Of more texts than this for a term, a fixed random sample is tested. Terms are sought in
        up to 100,000 texts.

    Returns
    -------
    DataFrame
        A row per ``word`` and ``class``, with the number of ``texts`` tested, the mean ``shift``
        in the class's probability, and the fraction of the texts that ``flipped`` into the class
        or out of it. ``shift_low``, ``shift_high`` and the same for flips are 95% intervals.
        ``edit`` says what was done to the word.
    """
    check_count("max_texts", max_texts)
    check_option("insert", insert, (True, False))
    if insert and isinstance(words, Mapping):
        raise ValueError("With insert=True nothing is replaced, so pass words as a list.")
    context = AuditContext.of(pipeline, X, "word_effects")
    effects = effects_of_terms(context, words, insert, max_texts)
    if absent := effects["word"][effects["texts"] == 0].unique().tolist():
        reason = (
            "A term must occur as whole words, in the part that the model reads. A deleted term "
            "cannot be the whole text. To add a term to the texts, pass insert=True."
        )
        reason = "Every text holds it already, or has no word." if insert else reason
        warn(f"No text could be tested for {absent!r:.300}. {reason}")
    effects["class"] = shown_labels(effects["class"], context.predicate_set.classes.printed)
    return effects


def effects_of_terms(
    context: AuditContext, words: Collection[str], insert: bool = False, max_texts: int = _MAX_TEXTS
) -> pd.DataFrame:
    edits = _edits_of(words)
    context = context.advanced_to(TEXTS)
    context.require_network()
    editor = _Editor(context.sample(_SEARCHED_TEXTS))
    if insert:
        edits = {term: f"{term} " for term in edits}
        places = {term: editor.gaps_for(term, max_texts) for term in edits}
    else:
        places = {term: editor.occurrences_of(term, new, max_texts) for term, new in edits.items()}
    tested = sorted(set().union(*places.values()))
    before = editor.query_rows(np.array(tested)) if tested else None
    classes = context.predicate_set.classes
    records = []
    with progress_bar("Editing words", len(edits), "word") as bar:
        for term, new in edits.items():
            shifts = flips = np.zeros((0, len(classes.labels)))  # (texts, classes)
            if before is not None and places[term]:
                indices = np.searchsorted(tested, list(places[term]))
                after = editor.query_edited(places[term], new)
                shifts = after.probabilities - before.probabilities[indices]
                was_in_class = before.predictions[indices, None] == classes.labels
                flips = was_in_class != (after.predictions[:, None] == classes.labels)
            for label, shift, flip in zip(classes.labels.tolist(), shifts.T, flips.T, strict=True):
                record = {"word": term, "class": label, "texts": len(shift)}
                record |= mean_of("shift", shift) | fraction_of("flipped", flip)
                records.append(record | {"edit": "inserted" if insert else editor.describe(new)})
            bar.update()
    effects = pd.DataFrame(records)
    effects[["shift_low", "shift_high"]] = effects[["shift_low", "shift_high"]].clip(-1, 1)
    return effects


def _edits_of(words: object) -> dict[str, str | None]:
    """Return each term's replacement, or None to mask it."""
    edits = dict(words) if isinstance(words, Mapping) else dict.fromkeys(as_list(words))
    if isinstance(words, set | frozenset):  # whose order changes from run to run
        edits = dict.fromkeys(sorted(words, key=str))
    are_terms = all(isinstance(term, str) and term.strip() for term in edits)
    if not (edits and are_terms and all(isinstance(new, str | None) for new in edits.values())):
        raise ValueError(
            "words must be a list of words or phrases, or a dict from each to its replacement, got "
            f"{words!r:.200}."
        )
    return edits


class _Editor:
    """Finds a term where the network reads it, and runs the network on the edited texts."""

    def __init__(self, context: AuditContext) -> None:
        self.context = context
        self.like = context.rows if context.earlier else context.prepared
        self.texts = as_passages(self.like)
        self.window = self._find_window()
        self._unread = cache(self._find_unread)
        # An earlier step reads the text, which a mask token would never be part of.
        self.masking = None
        if not context.earlier:
            masking = context.predicate_set.word_masking(self.like, keep_outputs=True)
            last = context.steps[-1]
            deletes = isinstance(last, CausalTokenGrounder) and last.masks_by_deleting()
            self.masking = replace(masking, window=self.window, deletes=deletes)

    def _find_window(self) -> Window | None:
        last = self.context.steps[-1]
        if isinstance(last, TextGrounder) and last.rules_.window is not None:
            return last.rules_.window
        rows = self.context.sample(_MAX_TEXTS).prepared
        if not (isinstance(rows, Texts) or rows.holds_pairs):  # as after a vectorizer
            return None
        masking = self.context.predicate_set.word_masking(rows, keep_outputs=True)
        return find_window(masking, as_passages(rows))

    def describe(self, new: str | None) -> str:
        if new:
            return f"replaced by {new}"
        return "deleted" if new == "" or self.masking is None else self.masking.description

    def occurrences_of(self, term: str, new: str | None, max_texts: int) -> Occurrences:
        terms = Terms([term])
        is_deleted = self.describe(new) == "deleted"
        places = {}
        for row, text in enumerate(self.texts):
            words = [word for word in terms.find(text) if self._is_read(row, word)]
            if not words:
                continue
            # Many models fail on a text with no word.
            if not is_deleted or has_word(edited(text, {}, words + self._unread(row))):
                places[row] = words
        if places and self.context.earlier and self.window is not None:
            places = self._without_unread(places)
        rows = np.array(list(places))[some_of(len(places), max_texts)]
        chosen = {row: places[row] for row in rows.tolist()}
        if not (chosen and isinstance(self.masking, TokenMasking)):
            return chosen
        are_read = self.masking.maskable([self.texts[row] for row in chosen], [*chosen.values()])
        return {row: chosen[row] for row, flags in zip(chosen, are_read, strict=True) if any(flags)}

    def gaps_for(self, term: str, max_texts: int) -> Occurrences:
        """Choose texts that lack a term, and in each an empty place before a word that is read."""
        terms = Terms([term])
        places: Occurrences = {}
        # Every term gets the same texts and places, so that terms can be compared.
        for row in np.random.default_rng(0).permutation(len(self.texts)).tolist():
            text = self.texts[row]
            starts = [word.start for word in find_words(text) if self._is_read(row, word)]
            if starts and not any(self._is_read(row, word) for word in terms.find(text)):
                start = starts[np.random.default_rng(row).integers(len(starts))]
                places[row] = [Word("", start, start)]
            if len(places) == max_texts:
                break
        return places

    def _is_read(self, row: int, word: Word) -> bool:
        return all(end <= word.start or word.end <= start for _, start, end in self._unread(row))

    def _find_unread(self, row: int) -> list[Word]:
        """Return the stretches of a text that the network's input does not depend on."""
        text = self.texts[row]
        if self.window is None or not (stretches := self.window.unread(text)):
            return []
        if self.masking is not None:
            return self.masking.truncated_parts(text)
        # An earlier step may move the cut.
        whole, part = as_passages(self._on([text, edited(text, {}, stretches)]).prepared)
        return stretches if read_part(whole, self.window) == read_part(part, self.window) else []

    def _without_unread(self, places: Occurrences) -> Occurrences:
        """Drop the texts in which a term passes the earlier steps, and is then cut off."""
        whole = as_passages(self._on([self.texts[row] for row in places]).prepared)
        ablated = as_passages(self._on(self._replaced(places, "")).prepared)
        kept = {}
        for row, before, after in zip(places, whole, ablated, strict=True):
            read_before, read_after = (read_part(text, self.window) for text in (before, after))
            if before.split() == after.split() or read_before.split() != read_after.split():
                kept[row] = places[row]
        return kept

    def _on(self, texts: Sequence[str]) -> AuditContext:
        return self.context.with_rows(passages_like(self.like, texts))

    def query_rows(self, rows: np.ndarray) -> Predictions:
        if self.context.has_response:
            return self.context.outputs.take(rows)
        return self.query([self.texts[row] for row in rows])

    def query(self, texts: Sequence[str]) -> Predictions:
        return self.context.predicate_set.query(self._on(texts).extractor_input)

    def query_edited(self, places: Occurrences, new: str | None) -> Predictions:
        if new is not None or self.masking is None:
            return self.query(self._replaced(places, new or ""))
        cases = [(self.texts[row], words + self._unread(row)) for row, words in places.items()]
        return run_by_length(self.context.predicate_set, self.masking, cases)

    def _replaced(self, places: Occurrences, new: str) -> list[str]:
        texts = []
        for row, words in places.items():
            replacements = {word: _match_case(self.texts[row], word, new) for word in words}
            texts.append(edited(self.texts[row], replacements, self._unread(row)))
        return texts


def _match_case(text: str, word: Word, new: str) -> str:
    """Keep the capitals and the hash of what is replaced, so that only the word differs."""
    old = text[word.start : word.end]
    mark = "#" if new and old.startswith("#") and not word.text.startswith("#") else ""
    old = old.removeprefix("#")
    if old.isupper() and len(old) > 1 and not word.text.isupper():
        new = new.upper()
    elif old[:1].isupper() and not word.text[:1].isupper():
        new = new[:1].upper() + new[1:]
    return mark + new.removeprefix(mark)
