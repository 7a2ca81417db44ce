"""Which steps ``explain`` fits for each kind of input, and on how many rows."""

from typing import Any, NamedTuple

import numpy as np

from neurologic.data.input_kind import InputKind
from neurologic.data.inputs import Inputs, as_passages
from neurologic.grounding.base import Grounder
from neurologic.grounding.lexicon.grounder import LexiconGrounder
from neurologic.grounding.tabular.scorecard.grounder import ScorecardGrounder
from neurologic.grounding.tabular.tree import DecisionTreeGrounder
from neurologic.models.network import Network
from neurologic.models.runtime.tensors import tensors_in
from neurologic.predicates.predictor import input_kind_of
from neurologic.rules.learner import DNFRuleLearner

_TABLE_ROWS = 50_000
# Any other input gets as many rows as a budget allows, within these bounds.
_FEWEST_ROWS, _MOST_ROWS = 1000, 10_000
_WORD_BUDGET = 100_000
_VALUE_BUDGET = 50_000_000
_PEEKED_ROWS = 200

_CONCEPTS = 64
_CONCEPTS_PER_CLASS = 8
_TEXT_CONCEPTS_PER_CLASS = 6  # testing each costs about as much as reading 150 texts
_ROWS_PER_CONCEPT = 8  # with fewer, concepts would memorise single rows
_LEXICON_WORDS = 500
_QUERIED_WORDS = 8000


class Recipe(NamedTuple):
    max_rows: int
    extractor_options: dict[str, Any]  # the user's own replace these
    learner: DNFRuleLearner
    grounders: list[Grounder]  # to choose from


def recipe_for(network: Network, rows: Inputs, seed: int) -> Recipe:
    kind = input_kind_of(network, rows)
    # A data set may hold a table's rows too.
    if kind in (InputKind.TABLE, InputKind.OTHER) and rows.is_table and network.reads_columns(rows):
        grounders: list[Grounder] = [
            DecisionTreeGrounder(random_state=seed),
            ScorecardGrounder(random_state=seed),
        ]
        return Recipe(_TABLE_ROWS, {}, DNFRuleLearner(random_state=seed), grounders)

    concepts = min(_CONCEPTS, len(rows) // _ROWS_PER_CONCEPT)
    options = {"concepts": concepts, "top_k": _CONCEPTS_PER_CLASS}
    learner = DNFRuleLearner(method="points", random_state=seed)
    if kind not in (InputKind.TEXTS, InputKind.TEXT_PAIRS):
        _, batch = next(network.batches(rows.head()))
        return Recipe(_affordable(_VALUE_BUDGET, tensors_in(batch)[0].size), options, learner, [])

    texts = as_passages(rows.spread(_PEEKED_ROWS))
    n_words = sum(len(text.split()) for text in texts) / len(texts)
    lexicon = LexiconGrounder(
        form="points", max_words=_LEXICON_WORDS, max_probes=_QUERIED_WORDS, random_state=seed
    )
    options["top_k"] = _TEXT_CONCEPTS_PER_CLASS
    return Recipe(_affordable(_WORD_BUDGET, n_words), options, learner, [lexicon])


def _affordable(budget: int, row_size: float) -> int:
    return int(np.clip(round(budget / max(row_size, 1), -2), _FEWEST_ROWS, _MOST_ROWS))
