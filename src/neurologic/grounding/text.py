"""What the grounders in words share: they read texts, or pairs of them."""

from pathlib import Path
from typing import Any

from neurologic.grounding.base import Grounder
from neurologic.logic import RuleSet
from neurologic.logic.inputs import Texts, as_passages
from neurologic.logic.rows import Scalar, scalar
from neurologic.predicates.table import Source, source_of


class TextGrounder(Grounder):
    cache: Any
    _if_constant = "No word was found to matter. Punctuation, such as ':(', is never a word."

    def _texts_of(self, source: Source) -> list[str]:
        if not (isinstance(source.rows, Texts) or source.rows.holds_pairs):
            raise ValueError(
                f"{type(self).__name__} tests words, so the PredicateExtractor needs a model, and "
                "X must be a list or Series of texts, or pairs of them. For a table, use "
                "DecisionTreeGrounder."
            )
        return as_passages(source.rows)

    @property
    def _cache_folder(self) -> Path | None:
        return None if self.cache is None else Path(self.cache).expanduser()

    def _label(self, cls: Any) -> Scalar:
        return scalar(self._probe.classes.translate([cls])[0])

    def _rule_input(self, X: Any) -> Any:
        rows = super()._rule_input(X)
        if len(rows) and rows.holds_pairs == self._probe.reads_text:
            wanted = "a list or Series of texts" if rows.holds_pairs else "pairs of texts"
            raise ValueError(f"Expected {wanted}, as in fit.")
        is_named_pair = source_of(X) is None and rows.holds_pairs and rows.labels is not None
        return self._probe.prepare(X) if is_named_pair else rows  # the order that they had in fit

    def _grounded_rules(self) -> dict[str, RuleSet]:
        return {"word rules": self.rules_}
