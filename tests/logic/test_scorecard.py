import numpy as np
import pandas as pd
import pytest
from sample_rules import CARD, CARD_RULES, LINES, ODD, PRICE, TABLE_RULES, VALUE_RULES, VOTE_RULES
from toys import Parsed

from neurologic.logic import Clause, Fires, IsTrue, Line, MostPoints, Points, RuleSet, ValueBelow

ROWS = pd.DataFrame(
    {"a": [2, np.nan, 0], ODD: [1, np.nan, 0], "kind": ["y", None, "x"], "member": False}
)


def test_totals_by_hand():
    assert CARD_RULES.totals(ROWS).to_dict("list") == {"no": [0, 0, 0], "yes": [8, -6, 0]}
    assert CARD_RULES.predict(ROWS).tolist() == ["yes", "no", "no"]
    assert VALUE_RULES.totals(ROWS)["value"].tolist() == [3.1, 1.7, 2.3]
    assert VALUE_RULES.predict(ROWS).tolist() == [2, 0, 1]


def test_steps_print_as_ranges():
    assert [" ".join(line.split()) for line in str(CARD_RULES).splitlines()[:11]] == [
        "if [yes] > 0 then yes",
        "otherwise no",
        "column [yes] for",
        "-3 every row",
        "a -7 a <= -0.5",
        "0 -0.5 < a <= 1",
        "+12 a > 1",
        "-7 a is missing",
        "kind +3 kind is 'x'",
        "-1 kind is 'y'",
        "-4 kind is any other",
    ]
    assert "if [value] < 1.9 then 0" in str(VALUE_RULES)
    assert "+1.2  a > 1" in str(VALUE_RULES)


def test_names_stay_text_in_html():
    page = Parsed(CARD_RULES._repr_html_())
    assert "; -- <b>" in page.text
    assert "+12" in page.text


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Line(()), "A line takes"),
        (lambda: Points({"a": LINES, "b": {IsTrue("flag"): 1}}), "only lines"),
        (lambda: Points({"a": LINES, "b": {}}, exponent=0), "for one score"),
        (lambda: MostPoints("value", PRICE), "ValueBelow"),
        (lambda: ValueBelow(CARD, 0), "with an exponent"),
        (lambda: TABLE_RULES.totals(ROWS), "one table of points"),
        (lambda: VOTE_RULES.to_sql(score=True), r"one of \['a', 'b'\]"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_a_predicate_in_a_number_takes_its_name():
    points = Points({"value": {Fires("n3", 3, 0.5): 20}}, exponent=-1)
    rules = RuleSet([Clause((ValueBelow(points, 10),), 0), Clause((), 1)]).named({"n3": "spam"})
    assert "+20 for spam" in str(rules)
    assert rules.totals(pd.DataFrame({"n3": [True, False]}))["value"].tolist() == [2, 0]
