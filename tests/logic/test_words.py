import pytest
import spacy
from spacy.tokens import Doc

from neurologic.logic.templates import TEMPLATES, locate
from neurologic.logic.words import find_words


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", []),
        ("Don\u2019t \u201cSTOP\u201d, it's 3.5!", ["don\u2019t", "stop", "it's", "3.5"]),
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
    assert [text[word.start : word.end].lower() for word in found] == words


def test_templates_are_judged_within_the_sentence(english):
    text = (
        "It rained. Sadly   the old dog chased our neighbour across the wet and muddy field #fail"
    )
    words = find_words(text)
    (held,) = locate([text], [words], list(TEMPLATES.values()), english)
    found = {
        name: " ".join(word.text for word, mark in zip(words, marks, strict=True) if mark)
        for name, marks in zip(TEMPLATES, held.T, strict=True)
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
    assert TEMPLATES["before_subject"](doc[:1]) == is_subject
    assert TEMPLATES["after_subject"](doc[2:]) == is_subject
