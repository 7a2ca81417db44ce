"""Upgrades of the estimators that versions 0.1 and 0.2 pickled."""

import inspect

import numpy as np

from neurologic._migrations.states import with_present_names
from neurologic._utils.estimator import Estimator
from neurologic.grounding.lexicon.grounder import LexiconGrounder
from neurologic.grounding.tabular.grounder import TableGrounder
from neurologic.grounding.tabular.summary import ColumnSummary
from neurologic.grounding.tokens.evidence import CAUSAL, FLIPS_RULES, graded
from neurologic.grounding.tokens.grounder import CausalTokenGrounder
from neurologic.rules.base import RuleClassifier


def upgrade(estimator: Estimator) -> None:
    estimator.__dict__ = with_present_names(estimator.__dict__)
    _add_new_parameters(estimator)
    if hasattr(estimator, "predicates_"):
        estimator.__dict__["concepts_"] = None
    if not isinstance(estimator, RuleClassifier) or not hasattr(estimator, "rules_"):
        return
    if estimator._class_weights is None and len(estimator.classes_) == 2:
        _add_class_weights(estimator)
    if isinstance(estimator, TableGrounder):
        estimator._summary = ColumnSummary(values=estimator.__dict__.pop("_values", None))
    if isinstance(estimator, CausalTokenGrounder):
        _regrade_words(estimator)
    if isinstance(estimator, LexiconGrounder) and "favours" not in estimator.lexicon_:
        estimator.lexicon_ = estimator.lexicon_.assign(favours=True)
        estimator.groundings_ = estimator.groundings_.assign(base_rate=np.nan)


def _add_new_parameters(estimator: Estimator) -> None:
    for cls in type(estimator).__mro__:  # a user's subclass may not list them all
        if issubclass(cls, Estimator):
            for parameter in inspect.signature(cls).parameters.values():
                if parameter.default is not parameter.empty:
                    estimator.__dict__.setdefault(parameter.name, parameter.default)


def _add_class_weights(estimator: RuleClassifier) -> None:
    """Version 0.1 kept only each clause's precision, which suffices for two classes."""
    clauses = estimator.rules_.clauses
    is_own_class = np.array([estimator.classes_ == clause.label for clause in clauses])
    precisions = np.c_[[1 if clause.precision is None else clause.precision for clause in clauses]]
    estimator._class_weights = np.where(is_own_class, precisions, 1 - precisions)


def _regrade_words(grounder: CausalTokenGrounder) -> None:
    state = grounder.__dict__
    if "words_" not in state:  # version 0.1 kept the tested words only by position
        counts = grounder.positions_.groupby(["class", "word"], as_index=False)[["flips", "total"]]
        words = counts.sum().assign(rate=lambda words: words["flips"] / words["total"])
        grounder.words_ = graded(words, by_network=False).assign(reason=np.nan)
        grounder.confirmation_ = None
    # Version 0.2 graded flips of the hidden rules, and of predicates, as causal.
    tables = ["groundings_"]
    if state.get("_flip") != "network":
        tables += ["words_", "token_rules_", "clause_groundings_"]
    for name in tables:
        if "evidence" in state.get(name, ()):
            state[name] = state[name].replace({"evidence": {CAUSAL: FLIPS_RULES}})
