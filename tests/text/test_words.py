import pickle
from itertools import pairwise

import pytest
import spacy
from hypothesis import given, settings, strategies as st
from spacy.tokens import Doc

from neurologic import drop_words
from neurologic.logic import HasAny, HasWord, MostPoints, Points
from neurologic.logic.rows import Rows
from neurologic.text.entries import Passage, printed_tokens
from neurologic.text.templates import BUILT_IN_TEMPLATES, locate, needs_pair
from neurologic.text.words import Terms, find_words, folded


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", []),
        ("Don\u2019t \u201cSTOP\u201d, it's 3.5!", ["don't", "stop", "it's", "3.5"]),
        ("#Tag @user c# a#b", ["#tag", "@user", "c", "a", "b"]),
        ("see https://example.org/a?b=1.", ["see", "https://example.org/a?b=1"]),
        ("sad\U0001f62d\U0001f62d", ["sad", "\U0001f62d", "\U0001f62d"]),
        ("\U0001f469\u200d\U0001f467\u2764\ufe0f", ["\U0001f469\u200d\U0001f467", "\u2764\ufe0f"]),
        (
            "\u0939\u093f\u0902\u0926\u0940 \u4f60\u597d",
            ["\u0939\u093f\u0902\u0926\u0940", "\u4f60", "\u597d"],
        ),
        ("well-made...film", ["well", "made", "film"]),
    ],
)
def test_words(text, words):
    found = find_words(text)
    assert [word.text for word in found] == words
    assert [folded(text[word.start : word.end]) for word in found] == words


def verdicts(term, text):
    """Ask each kind of rule, and each function that looks for words, if a text holds a term."""
    rows, points = Rows([text]), Points({"without": {}, "with": {term: 1}})
    conditions = [HasAny("it", (term,)), MostPoints("with", points)]
    if " " not in term:
        conditions += [HasWord(term), HasWord(term, "anywhere", function=bool)]
    found = {bool(condition.holds(rows)[0]) for condition in conditions}
    return found | {bool(Terms([term]).find(text)), drop_words(term)(text) != text}


@pytest.mark.parametrize(
    "spellings",
    [
        ["don't", "DON\u2019T", "don\u2018t", "don\u02bct"],
        ["caf\xe9", "cafe\u0301", "CAF\xc9", "CAFE\u0301"],
        ["istanbul", "\u0130stanbul", "I\u0307STANBUL", "i\u0307stanbul"],
        ["k\u0131z", "KIZ"],
        ["\u03bf\u03b4\u03bf\u03c2", "\u039f\u0394\u039f\u03a3", "\u03bf\u03b4\u03bf\u03c3"],
        ["stra\xdfe", "STRASSE", "STRA\u1e9eE"],
        ["\ud55c", "\u1112\u1161\u11ab"],
        ["\u24c2\ufe0f"],
        ["l'\xe9t\xe9 dernier", "L\u2019E\u0301TE\u0301 DERNIER"],
    ],
    ids=ascii,
)
def test_every_spelling_matches_every_other_everywhere(spellings):
    for term in spellings:
        assert verdicts(term, "a cafe or a dont") == {False}
        for typed in spellings:
            assert verdicts(term, f"so, {typed}!") == {True}


PIECES = [*"aA \n#@'-(,.3\0\x1c\u2019\u0301\u0338\u0345\u0130\xdf\u03a3\ufe0f\u200d\u24c2\ud800"]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*PIECES, "www.", "="]), max_size=10).map("".join) | st.text())
def test_whatever_a_text_holds_makes_a_rule_that_finds_it(text):
    tokens = printed_tokens(text)
    assert list(map(folded, tokens)) == Passage(text).tokens
    phrases = [f"{a} {b}" for a, b in pairwise(tokens) if a and b]
    for term in [word.text for word in find_words(text)] + phrases:
        assert verdicts(term, text) == {True}


def test_ones_own_pipeline_does_not_remember_what_it_parsed(english):
    nlp, text = spacy.load("en_core_web_sm"), "Today Quillfeather phoned us."
    for _ in range(2):
        (held,) = locate([text], [find_words(text)], [BUILT_IN_TEMPLATES["after_verb"]], nlp)
        assert held[:, 0].tolist() == [False, False, False, True]
    assert b"uillfeather" not in pickle.dumps(nlp)


def test_templates_are_judged_within_the_sentence(english):
    text = (
        "It rained. Sadly   the old dog chased our neighbour across the wet and muddy field #fail"
    )
    words = find_words(text)
    templates = {name: test for name, test in BUILT_IN_TEMPLATES.items() if not needs_pair(name)}
    (held,) = locate([text], [words], list(templates.values()), english)
    found = {
        name: " ".join(word.text for word, mark in zip(words, marks, strict=True) if mark)
        for name, marks in zip(templates, held.T, strict=True)
    }
    assert found == {
        "is_hashtag": "#fail",
        "at_start": "it sadly the old",
        "at_end": "muddy field #fail",
        "before_subject": "sadly the old",
        "after_subject": "rained chased our neighbour across the wet",
        "before_verb": "it sadly the old dog",
        "after_verb": "our neighbour across the wet and",
        "exists": " ".join(word.text for word in words),
    }


@pytest.mark.parametrize(
    ("label", "is_subject"),
    [("nsubj", True), ("nsubjpass", True), ("nsubj:pass", True), ("sb", True), ("sbp", False)],
)
def test_subjects_in_other_languages(label, is_subject):
    parse = {"heads": [2, 2, 2], "deps": ["mo", label, "ROOT"]}
    doc = Doc(spacy.blank("de").vocab, ["Heute", "Anna", "lacht"], **parse)
    assert BUILT_IN_TEMPLATES["before_subject"](doc[:1]) == is_subject
    assert BUILT_IN_TEMPLATES["after_subject"](doc[2:]) == is_subject
