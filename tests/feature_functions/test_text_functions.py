import pickle
import re
import subprocess
import sys

import pytest
from hypothesis import assume, given, settings, strategies as st

from neurologic.feature_functions.text_functions import a_but_b, after_contrast, drop_words
from neurologic.logic import HasWord
from neurologic.logic.rows import Rows
from neurologic.text.words import find_words, spellings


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
        ("go #THE way", "go way"),
        ("over-the-top, in-the way", "over- -top, in- way"),
        ("(the end) @the https://x.org/the", "(end) @the https://x.org/the"),
    ],
)
def test_drop_words(text, expected):
    assert drop_words("the", "c++", "can")(text) == expected


PIECES = [*"#@-'.,( 3", "sale", "SALE", "\u0130z", "\U0001f62d", "\u4f60", "x"]


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join), st.data())
def test_drop_words_takes_just_what_a_rule_finds(text, data):
    assume(not re.search(r"\w[#@]", text))  # there, what follows becomes a tag once it is alone
    words = [word.text for word in find_words(text)]
    word = data.draw(st.sampled_from(sorted({"sale"}.union(*map(spellings, words)))))
    dropped = drop_words(word)(text)
    assert not HasWord(word).holds(Rows([dropped]))[0]
    expected = [one for one in words if word not in spellings(one)]
    assert [one.text for one in find_words(dropped)] == expected


def test_drop_words_takes_phrases():
    assert drop_words("even so", "so long")("Even  so long, even even so so") == "long,"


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
        "import sys; from neurologic.feature_functions import gain, text_functions;"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
