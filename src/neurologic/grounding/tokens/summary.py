"""The token grounder's top words, each written with its evidence."""

from collections.abc import Iterator

import pandas as pd

from neurologic._display.formats import listed
from neurologic.grounding.tokens.evidence import MIN_FLIPS, NEVER_TESTED, TOO_LITTLE
from neurologic.logic import RuleSet
from neurologic.logic.rows import Scalar

HEADINGS = ["class", "top words (flips/maskings)", "words tested", "never tested"]
THIN_NOTE = f"? marks a word that flipped fewer than {MIN_FLIPS} times: too little evidence"
_LISTED = 20


def with_evidence(words: pd.DataFrame) -> list[str]:
    """Write rows of ``words_`` as "dull (9/12)"."""
    return [
        f"{row.word}{'?' if row.evidence == TOO_LITTLE else ''} ({row.flips}/{row.total})"
        for row in words.itertuples()
    ]


def why_untested(words: pd.DataFrame) -> str | None:
    """Say why no word in these rows of ``words_`` was tested. Return None if any was."""
    if (words["evidence"] != NEVER_TESTED).any():
        return None
    reasons = words["reason"].value_counts()
    counted = "; ".join(f"{reason}: {count:,}" for reason, count in reasons.items())
    return counted or "the texts have no words"


def class_row(name: Scalar, words: pd.DataFrame, top: pd.DataFrame) -> list[Scalar]:
    """Summarise one class's rows of ``words_``, under ``HEADINGS``."""
    n_tested = (words["evidence"] != NEVER_TESTED).sum()
    reason = why_untested(words)
    if_empty = "none flipped often" if reason is None else f"no word was tested ({reason})"
    return [name, ", ".join(with_evidence(top)) or if_empty, n_tested, len(words) - n_tested]


def caveats(
    words: pd.DataFrame, rules: RuleSet, confirmation: pd.DataFrame | None
) -> Iterator[str]:
    if (words["evidence"] == TOO_LITTLE).any():
        yield f"{THIN_NOTE}."
    if thin := _thin_rule_words(words, rules):
        yield f"The word rules use some of those: {listed(thin, _LISTED)}."
    if confirmation is not None:
        flipped, others = confirmation.itertuples()
        yield (
            "These are flips of the hidden rules. In a sample, the network's prediction changed on "
            f"{flipped.network_flips} of {flipped.sampled} of them, and on {others.network_flips} "
            f"of {others.sampled} other maskings."
        )


def _thin_rule_words(words: pd.DataFrame, rules: RuleSet) -> list[str]:
    used = {
        (clause.label, getattr(part, "word", None) or getattr(part, "name", None))
        for clause in rules.clauses
        for part in clause.conditions
    }
    thin = words[words["evidence"] == TOO_LITTLE]
    is_used = [pair in used for pair in zip(thin["class"], thin["word"], strict=True)]
    return with_evidence(thin.loc[is_used])
