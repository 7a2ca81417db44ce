"""Rules as data: the parts from which a ``RuleSet`` is built.

Nothing here needs torch or a network.
"""

from neurologic.logic.clause import Clause
from neurologic.logic.conditions import (
    AtLeast,
    Compare,
    Condition,
    Fires,
    HasWord,
    IsMissing,
    IsTrue,
    OneOf,
)
from neurologic.logic.formulas import Call, Column, Formula, Sum
from neurologic.logic.ruleset import RuleSet

__all__ = [
    "AtLeast",
    "Call",
    "Clause",
    "Column",
    "Compare",
    "Condition",
    "Fires",
    "Formula",
    "HasWord",
    "IsMissing",
    "IsTrue",
    "OneOf",
    "RuleSet",
    "Sum",
]
