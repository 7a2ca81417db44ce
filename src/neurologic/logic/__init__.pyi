from .clause import Clause as Clause
from .conditions import (
    AtLeast as AtLeast,
    Compare as Compare,
    Condition as Condition,
    Fires as Fires,
    HasWord as HasWord,
    IsMissing as IsMissing,
    IsTrue as IsTrue,
    OneOf as OneOf,
)
from .formulas import Call as Call, Column as Column, Formula as Formula, Sum as Sum
from .ruleset import RuleSet as RuleSet
