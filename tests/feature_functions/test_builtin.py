import pickle
import subprocess
import sys

import pytest
from hypothesis import given, strategies as st

from neurologic.feature_functions.builtin import a_but_b, after_contrast, drop_words


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("slow , but fun .", "fun ."),
        ("Slow,but fun.", "fun."),
        ("Slow. BUT, in the end, fun", "in the end, fun"),
        ("slow--but fun", "fun"),
        ("slow but... fun", "fun"),
        ("slow\nbut\nfun", "fun"),
        ("a but b but c", "b but c"),
        ("But slow but fun", "fun"),
        ("sunny but -5 degrees", "-5 degrees"),
        ("long but .5 stars", ".5 stars"),
        ("butter but débuts", "débuts"),
    ],
)
def test_a_but_b_keeps_b(text, expected):
    assert a_but_b(text) == expected


@pytest.mark.parametrize(
    "text",
    ["", "but", "but fun", "... but fun", "slow but", "slow but . . .", "the butter melts",
     "a debut film", "le début du film", "an all-but-dead genre", " spaces stay "],
)  # fmt: skip
def test_a_but_b_leaves_other_texts_alone(text):
    assert a_but_b(text) == text


@given(st.lists(st.sampled_from(["but", "BUT", "butter", "debut", "film", "3", "!"])))
def test_a_but_b_matches_a_search_over_tokens(tokens):
    expected = tokens
    for index, token in enumerate(tokens):
        sides = [tokens[:index], tokens[index + 1 :]]
        if token.lower() == "but" and all(set(side) - {"!"} for side in sides):
            expected = sides[1]
            break
    assert a_but_b(" ".join(tokens)) == " ".join(expected)


def test_after_contrast_uses_the_first_word_or_phrase_in_the_text():
    function = after_contrast("however", "even", "even so")
    assert function("Dull. Even  so, fine; however long") == "fine; however long"
    assert function("dull but fine") == "dull but fine"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The cat, THE end", "cat, end"),
        ("other  theme ", "other  theme "),
        ("I like c++ the most", "I like most"),
        ("the the", ""),
        ("I can't, you can", "I can't, you"),
    ],
)
def test_drop_words(text, expected):
    assert drop_words("the", "c++", "can")(text) == expected


@pytest.mark.parametrize("factory", [after_contrast, drop_words])
def test_factories_pickle_and_check_their_words(factory):
    function = pickle.loads(pickle.dumps(factory("yet")))
    assert function("old yet new") == {after_contrast: "new", drop_words: "old new"}[factory]
    assert repr(function) == f"{factory.__name__}('yet')"
    for words in [(), ("",), (["yet"],)]:
        with pytest.raises(ValueError, match="separate arguments"):
            factory(*words)


def test_only_the_cnn_needs_torch():
    code = (
        "import sys, neurologic.feature_functions.gain, neurologic.feature_functions.builtin;"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
