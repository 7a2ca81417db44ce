"""What a word grounder keeps of its training texts, and the texts that it must survive."""

import pickle
import re
import unicodedata
from functools import partial

import numpy as np
import pytest
import spacy
from toys import Adding, has_either, planted_pipeline, sentences, trigger_pipeline

import neurologic as nl

GROUNDERS = {
    "sets": partial(nl.LexiconGrounder, random_state=0),
    "points": partial(nl.LexiconGrounder, form="points", max_words=None, random_state=0),
    "masking": partial(nl.CausalTokenGrounder, templates=["exists", "at_end"], min_count=1),
}
EACH = pytest.mark.parametrize("kind", GROUNDERS)
pytestmark = pytest.mark.filterwarnings("ignore:.*(may be noise|only a constant|Consider that)")


def grounder(kind, **options):
    own = {"nlp": spacy.blank("en")} if kind == "masking" else {}
    return GROUNDERS[kind](**own, **options)


def signed(texts):
    names = (f"patient{chr(97 + row // 26)}{chr(97 + row % 26)}" for row in range(len(texts)))
    return [f"{text} #{name} {name}" for text, name in zip(texts, names, strict=True)]


def by_checksum(texts):
    """Reads every letter, so that each name flips some text."""
    return [sum(map(ord, text)) % 2 for text in texts]


def reply_has_either(pairs):
    return has_either(pairs[:, 1])


@EACH
@pytest.mark.parametrize("rule", [has_either, by_checksum, reply_has_either])
def test_a_word_of_one_text_is_in_no_pickle_or_rule_file(kind, rule, tmp_path):
    texts = signed(sentences(15))
    rows = [*texts, *texts, *(f"{text.upper()}!" for text in texts)]
    if rule is reply_has_either:
        rows = list(zip(rows, sentences(45, seed=1), strict=True))
    pipe = planted_pipeline(rule, grounder(kind)).fit(rows)
    pipe[-1].rules_.save(tmp_path / "rules.json")
    kept = pickle.dumps(pipe) + (tmp_path / "rules.json").read_bytes()
    assert not re.search(rb"(?i)patient[a-z]{2}", kept)
    assert b"film" in kept


@EACH
def test_a_word_on_both_sides_of_one_pair_is_private(kind):
    pairs = list(zip(signed(sentences(30)), signed(sentences(30, seed=1)), strict=True))
    pairs += [(question, "we saw it") for question, _ in pairs]
    pairs += [("is it rain", "we saw it"), ("we saw it", "rain it is")]
    pipe = planted_pipeline(reply_has_either, grounder(kind)).fit(pairs)
    kept = pickle.dumps(pipe)
    assert not re.search(rb"patient[a-z]{2}", kept)
    assert re.search(rb"(?<!t)rain", kept)


@EACH
def test_a_word_of_one_text_counts_if_the_model_or_the_user_lists_it(kind):
    texts = ["we saw vile things"] * 10 + ["we saw it", "we saw the film"] * 10
    model = Adding({"vile": 4.0}, start=-2)
    steps = nl.PredicateExtractor(model, preprocessor=model.count), nl.DNFRuleLearner()
    table = steps[1].fit_transform(steps[0].fit_transform(texts))
    last = grounder(kind).fit(table)
    assert last.top_words(1, 1) == ["vile"]
    assert b"things" not in pickle.dumps(last)

    table = trigger_pipeline().fit_transform([text.replace("vile", "awful") for text in texts])
    assert b"awful" not in pickle.dumps(
        grounder(kind).fit(table)
    )  # it is two of the model's tokens
    listed = {"lexicon" if kind == "masking" else "vocabulary": ["awful", "film"]}
    assert grounder(kind, **listed).fit(table).top_words("bad", 1) == ["awful"]


@EACH
@pytest.mark.parametrize("word", ["caf\xe9", "don't", "stra\xdfe", "\u03bf\u03b4\u03bf\u03c2"])
def test_spellings_of_a_word_count_as_one_and_print_as_the_commonest(kind, word):
    def rule(texts):
        plain = (unicodedata.normalize("NFC", text).replace("\u2019", "'") for text in texts)
        return [word.upper() in text.upper() for text in plain]

    forms = [word, word.upper(), unicodedata.normalize("NFD", word).replace("'", "\u2019")]
    texts = [t.replace("awful", forms[row // 3 % 3]) for row, t in enumerate(sentences(45))]
    listed = {"lexicon": [word.upper()]} if kind == "masking" else {}
    last = planted_pipeline(rule, grounder(kind, **listed)).fit(texts)[-1]
    assert last.top_words(1, 1) == [word]
    assert last.predict([f"the {form}" for form in forms] + ["the film"]).tolist() == [1, 1, 1, 0]
    assert last.explain([f"the {forms[1]}"])["spans"][0] == [(4, 4 + len(forms[1]))]


ODD_PIECES = [
    *"\0\x1c\ud800\udc80\u0301\u0338\u0345\u0130\u200d\ufe0f\u202e\ufeff\u2028\U0010ffff#@'(",
    *("\u24c2\ufe0f", "\u2139\ufe0f", "1\ufe0f\u20e3", "\U0001f1e9", "\uf900", "www.", "=", " "),
    " (negated)",
]


@EACH
@pytest.mark.parametrize("seed", range(2))
def test_no_text_aborts_a_fit(kind, seed, tmp_path):
    rng = np.random.default_rng(seed)
    odd = ["", " ", *ODD_PIECES, *("".join(rng.choice(ODD_PIECES, 4)) for _ in range(40))]
    # Each is in two texts, so that rules may use it.
    texts = [*sentences(30), *odd, *(f"{side} {text}" for text in odd for side in ("awful", "it"))]
    pipe = planted_pipeline(has_either, grounder(kind)).fit(texts)
    pipe[-1].rules_.save(tmp_path / "rules.json")
    loaded = nl.RuleSet.load(tmp_path / "rules.json", nlp=pipe[-1].rules_.nlp)
    assert loaded.predict(texts).tolist() == pipe.predict(texts).tolist()
    assert pipe[-1].explain(odd)["text"].tolist() == odd
    assert nl.word_effects(pipe, texts, ["awful"])["flipped"][0] > 0.5
