"""One rule set of each kind, between them holding every kind of condition and formula."""

import json

import numpy as np
import pandas as pd

from neurologic.logic import (
    AtLeast,
    Call,
    Certificate,
    Clause,
    Column,
    Compare,
    Familiar,
    Fires,
    HasAny,
    HasWord,
    IsMissing,
    IsTrue,
    LeadBelow,
    Line,
    MostPoints,
    OneOf,
    Points,
    RuleSet,
    Sum,
    ValueBelow,
)
from neurologic.logic.window import Cut, Window

ODD = 'it\'s "odd"\n; -- <b>'
A, B = Column("a"), Column(ODD)


def halve(x):
    return x / 2


def shouted(word):
    return word.text.isupper()


def call(name, *arguments):
    return Call(name, arguments)


FUNCTIONS = [halve, shouted]
TABLE_RULES = RuleSet(
    [
        Clause(
            (Compare(A, ">", 1), Compare(A, "<=", 2.5), OneOf("kind", ("x", "o'clock"))),
            "one",
            0.25,
            1.0,
        ),
        Clause((IsMissing("a"), OneOf("kind", ("x",), True, negated=True)), "it's two"),
        Clause((Compare(B, ">", 2, or_missing=True), IsMissing("kind", negated=True)), "three"),
        Clause((OneOf("member", (True,)), OneOf("grade", (1, 2))), "one"),
        Clause((), "none"),
    ],
    columns=["a", ODD, "kind", "member", "grade"],
)
FORMULA_RULES = RuleSet(
    [
        Clause((Compare(call("ratio", A, B), ">", 1.2),), 1),
        Clause((Compare(Sum(((1, call("log", A)), (-0.5, call("sqrt", B)))), "<=", -0.3),), 2),
        Clause(
            (
                Compare(call("square", Sum(((1, A),), -1)), ">", 4),
                Compare(call("product", A, B), "<=", 1),
            ),
            3,
        ),
        Clause(
            (Compare(Sum(((1, call("sin", Sum(((3, A),)))), (2, call("cos", B)))), ">", 1.1),), 4
        ),
        Clause((Compare(call("cube", A), ">", 0.5), Compare(call("abs", B), "<=", 2)), 5),
        Clause((Compare(Call("halve", (B,), halve), ">", 0.6),), 6),
        Clause((Compare(call("ratio", B, A), "<=", -2, or_missing=True),), 7),
        Clause((), 0),
    ],
    class_names={0: "nothing"},
)
neurologicN_RULES = RuleSet(
    [
        Clause(
            (AtLeast(2, (Fires("n1_a", 1, 0.5), Fires("n2_a", 2, -1.0), IsTrue("flag")), "a"),),
            True,
        ),
        Clause((~Fires("n1_a", 1, 0.5), ~AtLeast(1, (IsTrue("flag"),), "flag")), True),
        Clause((), False),
    ]
)
WORD_RULES = RuleSet(
    [
        Clause((HasWord("sad", "at_start"),), "opening"),
        Clause((HasWord("sad", "shouted", function=shouted), ~HasWord("not")), "loud"),
        Clause((HasWord("\U0001f62d"),), "tears"),
        Clause((), "other"),
    ]
)
PRAISE = HasAny("praise", ("good", "well made", "#win", "bad (negated)", "sublime"), ("sublime",))
SET_RULES = RuleSet(
    [
        Clause((PRAISE, ~HasAny("doubt", ("dull (after but)", "if"))), "liked", 0.5, 0.75),
        Clause((HasWord("no", "in_second"),), "denied"),
        Clause((PRAISE,), "torn"),
        Clause((), "other"),
    ]
)
WORD_POINTS = Points(
    {
        "low": {"bad": 3, "good (negated)": 5, "dire": 4},
        "high": {"good": 2, "so bad": 4},
        "flat": {},
    },
    start={"flat": 1},
    unseen=("dire",),
)
POINT_RULES = RuleSet(
    [
        Clause((MostPoints("low", WORD_POINTS),), 0),
        Clause((~MostPoints("flat", WORD_POINTS),), 2),
        Clause((), 1),
    ]
)
VOTES = Points({"a": {Fires("n1_a", 1, 0.5): 2, ~IsTrue("flag"): -1}, "b": {IsTrue("n2_a"): 1}})
VOTE_RULES = RuleSet([Clause((MostPoints("b", VOTES),), "b"), Clause((), "a")])
LINES = {
    Line((Compare(A, ">", 1),)): 12,
    Line((Compare(A, "<=", -0.5, or_missing=True),)): -7,
    Line((OneOf("kind", ("x", "y")),)): 3,
    Line((OneOf("kind", ("x",), negated=True),)): -4,
    Line((Compare(B, ">", 0, or_missing=True), OneOf("kind", ("o'clock",), True))): 9,
    Line((IsMissing(ODD), OneOf("member", (True,), negated=True))): -5,
}
CARD = Points({"no": {}, "yes": LINES}, {"yes": -3})
CARD_RULES = RuleSet([Clause((MostPoints("yes", CARD),), "yes"), Clause((), "no")])
PRICE = Points({"value": LINES}, {"value": 20}, exponent=-1)
VALUE_RULES = RuleSet(
    [Clause((ValueBelow(PRICE, 19),), 0), Clause((~ValueBelow(PRICE, 31),), 2), Clause((), 1)]
)
FAMILIAR = Familiar((Compare(A, ">", -1), Compare(A, "<=", 3), OneOf("kind", ("x", "y"), True)))
CERTIFIED_RULES = RuleSet(
    [Clause((~FAMILIAR,), None), Clause((LeadBelow(CARD, 5),), None), *CARD_RULES.clauses]
)._with_certificate(Certificate(0.99, 0.95, 4000, 0.5, (("no", 0.75), ("yes", 0.25))))
THREE = Points(VOTES.awards | {"c": {IsTrue("flag"): 3}})
ABSTAINING_RULES = RuleSet(
    [
        Clause((~LeadBelow(THREE, 2), IsTrue("flag")), 1),
        Clause((LeadBelow(THREE, 1),), 0),
        Clause((), None),
    ]
)
WINDOW_RULES = RuleSet(
    [Clause((HasWord("good"),), 1, 0.25, 1.0), Clause((), 0, 0.75, 0.5)],
    window=Window((Cut("words", first=1), None)),
)
LETTERS = {"type": "BPE", "vocab": {letter: n for n, letter in enumerate("god")}, "merges": []}
TOKEN_RULES = RuleSet(
    WINDOW_RULES.clauses,
    window=Window((Cut("tokens", last=4),), tokenizer=json.dumps({"model": LETTERS})),
)
KINDS = {
    "table": TABLE_RULES,
    "formulas": FORMULA_RULES,
    "neurons": neurologicN_RULES,
    "words": WORD_RULES,
    "sets": SET_RULES,
    "points": POINT_RULES,
    "votes": VOTE_RULES,
    "named": VOTE_RULES.named({"n1_a": "pink mark"}),
    "card": CARD_RULES,
    "value": VALUE_RULES,
    "certified": CERTIFIED_RULES,
    "abstaining": ABSTAINING_RULES,
    "window": WINDOW_RULES,
    "tokens": TOKEN_RULES,
}
VERSIONS = {kind: 2 if kind in ("sets", "points", "votes", "named") else 1 for kind in KINDS}
VERSIONS |= {"window": 3, "tokens": 3, "card": 3, "value": 3, "certified": 3, "abstaining": 3}


def rows_for(kind, n_rows=600):
    rng = np.random.default_rng(0)
    if kind == "words":
        return ["Sad to see it all go", "it is SAD", "it is not SAD", "oh \U0001f62d", ""]
    if kind in ("sets", "points", "window", "tokens"):
        return ["Good!", "not good", "so bad", "good but dull", "Well-made #WIN", "not bad", ""]
    if kind in ("neurons", "votes", "named", "abstaining"):
        return pd.DataFrame(rng.random((n_rows, 3)) < 0.5, columns=["n1_a", "n2_a", "flag"])
    return pd.DataFrame(
        {
            "a": rng.choice([np.nan, -2, -0.5, 0, 0.3, 1, 2, 2.5, 4], n_rows),
            ODD: pd.array(rng.choice([None, -3, -1, 0, 1, 2, 3], n_rows), dtype="Int64"),
            "kind": rng.choice([None, "x", "y", "o'clock"], n_rows),
            "member": rng.random(n_rows) < 0.5,
            "grade": rng.integers(4, size=n_rows),
        }
    )
