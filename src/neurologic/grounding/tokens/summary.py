"""A causal grounder's top words as a reader should meet them: each with its evidence."""

from collections.abc import Callable, Sequence
from html import escape
from typing import Any

import pandas as pd

from neurologic.grounding.tokens.evidence import MIN_FLIPS, NEVER_TESTED, TOO_LITTLE
from neurologic.logic import RuleSet
from neurologic.logic.display import Html, table_html

THIN_MARK = "?"
THIN_NOTE = (
    f"{THIN_MARK} marks a word that flipped fewer than {MIN_FLIPS} times: too little to trust"
)
_LISTED = 20


def with_evidence(words: pd.DataFrame) -> list[str]:
    """Write rows of ``words_`` as "dull (9/12)"."""
    return [
        f"{row.word}{THIN_MARK if row.evidence == TOO_LITTLE else ''} ({row.flips}/{row.total})"
        for row in words.itertuples()
    ]


def why_untested(words: pd.DataFrame) -> str | None:
    """Say why no word among these rows of ``words_`` was tested, unless one was."""
    if (words["evidence"] != NEVER_TESTED).any():
        return None
    reasons = words["reason"].value_counts()
    counted = "; ".join(f"{reason}: {count:,}" for reason, count in reasons.items())
    return counted or "the texts have no words"


def top_words_html(
    words: pd.DataFrame, top: dict[Any, pd.DataFrame], name_of: Callable[[Any], Any]
) -> Html:
    rows = []
    for label, own in top.items():
        listed = ", ".join(with_evidence(own))
        evidence = words["evidence"][words["class"] == label]
        tested, why = (evidence != NEVER_TESTED).sum(), why_untested(words[words["class"] == label])
        lacking = "none flipped often" if why is None else f"no word was tested ({why})"
        rows.append([name_of(label), listed or lacking, tested, len(evidence) - tested])
    return table_html(["class", "top words (flips/maskings)", "words tested", "never tested"], rows)


def notes_html(words: pd.DataFrame, rules: RuleSet, confirmation: pd.DataFrame | None) -> Html:
    notes = [f"{THIN_NOTE}."] if (words["evidence"] == TOO_LITTLE).any() else []
    if thin := _thin_rule_words(words, rules):
        more = f" and {len(thin) - _LISTED} more" if len(thin) > _LISTED else ""
        notes.append(f"The word rules use some of those: {', '.join(thin[:_LISTED])}{more}.")
    if confirmation is not None:
        flipped, others = confirmation.itertuples()
        notes.append(
            "These flips are the hidden rules'. In a sample, the network's own answer changed on "
            f"{flipped.network_flips} of {flipped.sampled} of them, and on {others.network_flips} "
            f"of {others.sampled} other maskings."
        )
    return Html("".join(f'<p class="quiet">{escape(note)}</p>' for note in notes))


def _thin_rule_words(words: pd.DataFrame, rules: RuleSet) -> Sequence[str]:
    used = {
        (clause.label, getattr(part, "word", None) or getattr(part, "name", None))
        for clause in rules.clauses
        for part in clause.conditions
    }
    thin = words[words["evidence"] == TOO_LITTLE]
    is_used = [pair in used for pair in zip(thin["class"], thin["word"], strict=True)]
    return with_evidence(thin.loc[is_used])
