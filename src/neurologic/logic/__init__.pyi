from .abstention import Certificate as Certificate, Familiar as Familiar
from .clause import Clause as Clause, Condition as Condition
from .conditions import (
    AtLeast as AtLeast,
    Compare as Compare,
    Concept as Concept,
    Fires as Fires,
    HasWord as HasWord,
    IsMissing as IsMissing,
    IsTrue as IsTrue,
    Named as Named,
    OneOf as OneOf,
)
from .formulas import Call as Call, Column as Column, Formula as Formula, Sum as Sum
from .lexicons import (
    HasAny as HasAny,
    LeadBelow as LeadBelow,
    Line as Line,
    MostPoints as MostPoints,
    Points as Points,
    ValueBelow as ValueBelow,
)
from .ruleset import RuleSet as RuleSet
