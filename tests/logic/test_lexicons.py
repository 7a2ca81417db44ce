import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from sample_rules import POINT_RULES, SET_RULES, VOTE_RULES, WORD_POINTS, rows_for

from neurologic.logic import Clause, HasAny, IsTrue, MostPoints, Points, RuleSet
from neurologic.logic.rows import Rows
from neurologic.text.entries import Passage, as_entry
from neurologic.text.words import find_words


def has(entry, X):
    return HasAny("it", (entry,)).holds(Rows(X)).tolist()


@pytest.mark.parametrize(
    ("entry", "matched", "unmatched"),
    [
        ("sad", ["SAD!", "so #sad", "sad\tday"], ["sadly", "@sad", ""]),
        ("#sad", ["so #Sad"], ["so sad", "a#sad"]),
        ("don't", ["Don\u2019t"], ["dont", "do n't"]),
        ("caf\u00e9", ["cafe\u0301"], ["cafe"]),
        ("well made", ["Well-made", "well \n made"], ["well, made", "made well"]),
        (
            "good (negated)",
            ["not good", "isn't all that very good", "is n't good", "never #good"],
            ["good", "not all that very very good", "no, good", "not long but good", "good not"],
        ),
        ("dull (after but)", ["fine but dull", "ok, yet so dull"], ["dull but", "but dull but ok"]),
        ("dull (before but)", ["dull but fine"], ["dull", "fine but dull"]),
    ],
)
def test_what_an_entry_matches(entry, matched, unmatched):
    assert has(entry, matched + unmatched) == [True] * len(matched) + [False] * len(unmatched)


@pytest.mark.parametrize(
    "container",
    [list, np.array, pd.DataFrame, lambda rows: [{"text_pair": b, "text": a} for a, b in rows]],
)
def test_the_sides_of_a_pair(container):
    pairs = container([("it is not", "good"), ("good", "no it is")])
    assert has("good (in second)", pairs) == [True, False]
    assert has("good (in first)", pairs) == [False, True]
    assert has("good (negated)", pairs) == has("not good", pairs) == [False, False]
    assert SET_RULES.predict(container([("no", "yes"), ("yes", "no")])).tolist() == [
        "other",
        "denied",
    ]


@given(st.text("ab #@'.,:/(\n\u0130\u0301\u2019\U0001f62d\u4f601", max_size=14) | st.text())
def test_every_entry_of_a_text_is_valid_and_can_be_pointed_at(text):
    for length in (1, 2):
        mentions = list(Passage(text).mentions(length))
        for word in mentions:
            assert len(find_words(text[word.start : word.end])) >= length
        assert {word.text for word in mentions} == {e for _, e in Passage(text).entries(length)}


def test_the_commonest_entries_are_spelled_out_and_in_two_texts():
    texts = ["Stra\xdfe \u24c2\ufe0f Ann", "stra\xdfe \u24c2\ufe0f ann", "stra\xdfe \u24c2\ufe0f"]
    assert Rows(texts).lexical.commonest(5) == ["stra\xdfe", "\u24c2\ufe0f"]


def test_points_by_hand():
    texts = ["bad bad", "not good", "so bad", "good", "", "dire, so bad and good"]
    totals = [[3, 0, 1], [5, 2, 1], [3, 4, 1], [0, 2, 1], [0, 0, 1], [7, 6, 1]]
    assert WORD_POINTS.totals(Rows(texts)).tolist() == totals
    assert POINT_RULES.predict(texts).tolist() == [0, 0, 2, 2, 1, 0]
    assert pickle.loads(pickle.dumps(POINT_RULES)) == POINT_RULES


def test_points_over_predicates_and_the_first_score_wins_a_tie():
    table = rows_for("votes")
    a, b = 2 * table["n1_a"] - 1 * ~table["flag"], 1 * table["n2_a"]
    assert (a == b).any()
    assert VOTE_RULES.predict(table).tolist() == np.where(b > a, "b", "a").tolist()


def test_sets_print_once_with_unseen_entries_marked():
    assert str(SET_RULES).splitlines()[2:] == [
        "else if text has any of [praise] then torn",
        "otherwise other",
        "where [praise] is good, well made, #win, bad (negated), sublime*",
        "where [doubt] is dull (after but), if",
        "* in no training text: found by querying the network",
    ]


def test_long_tables_print_their_top_entries_and_a_count():
    points = Points({"<b>": {f"word{n}": 50 - n for n in range(40)}, "other": {}})
    rules = RuleSet([Clause((MostPoints("<b>", points),), 1), Clause((), 0)])
    assert "+36 for word14, and 25 more" in " ".join(str(rules).split())
    assert max(map(len, str(rules).splitlines())) <= 100
    assert "<b>" not in rules._repr_html_()


def test_an_entry_as_typed():
    assert [as_entry(x) for x in (" Well-Made", "#SAD", "Good (negated)")] == [
        "well made",
        "#sad",
        "good (negated)",
    ]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: HasAny("a", ()), "at least one entry"),
        (lambda: HasAny("a", "good"), "a list of entries"),
        (lambda: HasAny("a", ("yes, no",)), "no punctuation"),
        (lambda: HasAny("a", ("good (shouted)",)), "The places are"),
        (lambda: Points({"a": {"good": 0.5}, "b": {}}), "whole numbers"),
        (lambda: Points({"a": {"good": 1}, "b": {IsTrue("x"): 1}}), "only words or only"),
        (lambda: Points({"a": {}}), "two or more"),
        (lambda: Points({"a": {}, "b": {}}, {"c": 1}), "start names"),
        (POINT_RULES.to_sql, "Use save for word rules"),
    ],
)
def test_bad_lexicons(build, message):
    with pytest.raises(ValueError, match=message):
        build()
