"""SynthesisGrounder: conditions on short formulas."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from neurologic import search
from neurologic._utils.checks import check_count, check_number, check_option
from neurologic.grounding.tabular.grounder import TableGrounder
from neurologic.logic import Column, Formula, RuleSet
from neurologic.logic.formulas import OPERATIONS
from neurologic.logic.io.rule_files import functions_by_name
from neurologic.logic.kinds import kinds_of
from neurologic.logic.rows import Rows
from neurologic.search.screening import columns_to_search
from neurologic.search.terms import arity, candidate_terms

Function = Callable[..., np.ndarray]

_GROUNDING_ROWS = 1500
_GROUNDING_CLAUSES = 3
_GROUNDING_LENGTH = 2


@dataclass(kw_only=True, eq=False, repr=False)
class SynthesisGrounder(TableGrounder):
    """Ground the hidden rules in short formulas, such as ``weight / height^2 > 30``.

    A condition puts a threshold on a weighted sum of a few terms. A term is a column, a product
    or ratio of two, a square, cube, root, absolute value, logarithm, sine or cosine, or one of your
    own functions. The search minimises ``loss + penalty * size``. Where a formula is undefined
    (a missing value, division by zero, the logarithm of a negative) its condition is false, unless
    it says "or is undefined".

    The other parameters, and the attributes, are those of ``TableGrounder``.

    Parameters
    ----------
    max_columns : int, default=3
        Distinct columns in one condition.
    penalty : float, default=0.0003
        The fraction of rows that each column or function in the rules must win to earn its place.
    functions : list or dict of callables, optional
        Your own functions, to use beside the built-in ones. Each takes one numpy array per column
        and returns an array. Rules print and save them by name.
    operations : list of str, optional
        Limit the built-in ones to some of "product", "ratio", "square", "cube", "sqrt", "abs",
        "log", "sin" and "cos". With ``[]``, sums are linear.
    """

    max_columns: int = 3
    penalty: float = 0.0003
    functions: Sequence[Function] | Mapping[str, Function] | None = None
    operations: Sequence[str] | None = None

    def ground(self, X: pd.DataFrame, holds: np.ndarray, rng: np.random.Generator) -> RuleSet:
        """Search briefly for a small formula that predicts one predicate."""
        rows = Rows(X.iloc[:_GROUNDING_ROWS])
        codes = holds[:_GROUNDING_ROWS].astype(int)
        columns = columns_to_search(rows, codes).numeric
        cuts = self._cuts(rows, [*map(Column, columns)], codes, rng)
        weights = np.full(len(codes), 1 / len(codes))
        labels = np.array([False, True])
        brief = search.Refinement(cuts, labels, codes, weights, _GROUNDING_LENGTH, effort=0)
        return RuleSet(tuple(brief.at_size(_GROUNDING_CLAUSES)))

    def _cuts(
        self, rows: Rows, formulas: list[Formula], codes: np.ndarray, rng: np.random.Generator
    ) -> "search.Cuts":
        numeric, categorical = kinds_of(rows)
        operations = set(OPERATIONS if self.operations is None else self.operations)
        if self.max_columns == 1:
            operations -= {"product", "ratio"}
        functions = functions_by_name(self.functions or ())
        terms = candidate_terms(rows, numeric, codes, operations, functions)
        penalty = max(self.penalty, 0.5 / len(rows))
        return search.Combinations(
            rows, formulas, categorical, penalty, rng, terms, self.max_columns
        )

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_count("max_columns", self.max_columns)
        check_number("penalty", self.penalty, 0, 1)
        for name in self.operations or ():
            check_option("An operation", name, OPERATIONS)
        for name, function in functions_by_name(self.functions or ()).items():
            if name in OPERATIONS:
                raise ValueError(f"{name!r} is built in already. Leave it out, or rename yours.")
            if arity(name, function) > self.max_columns:
                raise ValueError(f"{name!r} takes more columns than max_columns. Raise it.")
