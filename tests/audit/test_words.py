import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from scipy.stats import ttest_1samp
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from toys import Adding, planted_pipeline, sentences, tiny_bert, trigger_pipeline, word_tokenizer

import neurologic as nl
from neurologic import PredicateExtractor, word_effects

TEXTS = ["women lead", "women lead well", "well said women women", "men lead", "men follow"]


def adding():
    model = Adding({"women": -2.0, "men": 1.0, "well": 3.0, "follow": -2.0})
    return PredicateExtractor(model, preprocessor=model.count).fit(TEXTS)


@pytest.mark.parametrize(("words", "step"), [(["women"], 2), ({"women": "men"}, 3)])
def test_shifts_and_flips_match_a_sum_by_hand(words, step):
    logits = np.array([-2.0, 1, 1])
    shifts = expit(logits + step) - expit(logits)
    down, up = word_effects(adding(), TEXTS, words).to_dict("records")
    assert (up["word"], up["class"], up["texts"]) == ("women", 1, 3)
    interval = np.clip(ttest_1samp(shifts, 0).confidence_interval(), -1, 1)
    assert [up["shift"], up["shift_low"], up["shift_high"]] == pytest.approx(
        [shifts.mean(), *interval]
    )
    assert down["shift"] == pytest.approx(-shifts.mean())
    assert up["flipped"] == down["flipped"] == (1 / 3 if step == 3 else 0)


class Recording:
    def __init__(self):
        self.seen = []

    def __call__(self, texts):
        self.seen += list(map(tuple, texts.to_numpy())) if hasattr(texts, "columns") else texts
        return ["good" in str(text) for text in np.asarray(texts)]


@pytest.mark.parametrize(
    ("words", "text", "edited"),
    [
        ({"women": "men"}, "Women, WOMEN, #women and womenfolk", "Men, MEN, #men and womenfolk"),
        ({"USA": "France"}, "in the USA", "in the France"),
        ({"don't care": "care"}, "I Don\u2019t  care", "I Care"),
        ([":("], "so :( sad :)", "so  sad :)"),
        (["C++"], "C and C++", "C and "),
        ({"café": ""}, "a cafe\u0301 here", "a  here"),
    ],
)
def test_what_the_network_is_given(words, text, edited):
    rule = Recording()
    pipe = planted_pipeline(rule).fit(["good", "bad"])
    word_effects(pipe, [text, "other"], words)
    assert rule.seen[-1] == edited


def test_both_sides_of_a_pair_are_edited():
    rule, pairs = Recording(), pd.DataFrame({"q": ["he is good", "so"], "a": ["is he", "no"]})
    word_effects(planted_pipeline(rule).fit(pairs), pairs, {"he": "someone"})
    assert rule.seen[-1] == ("someone is good", "is someone")


def test_a_transformer_sees_its_mask_token_in_every_place():
    tokenizer, text = word_tokenizer(), "awful plot and awful film"
    model = tiny_bert(tokenizer, sentences(60))
    extractor = PredicateExtractor(model, tokenizer=tokenizer).fit(sentences(60))
    before, after = (
        model(torch.tensor([tokenizer(one).input_ids])).logits.softmax(1)[0].detach()
        for one in (text, text.replace("awful", "[MASK] [MASK]"))
    )
    found = word_effects(extractor, pd.Series([text, "good"]), "awful")
    assert found["shift"].tolist() == pytest.approx((after - before).tolist(), abs=1e-6)
    assert found["edit"][0] == "replaced by [MASK]"
    truncated_parts = "film " * 70 + "awful"
    assert word_effects(extractor, [text, truncated_parts], {"awful": "good"})["texts"][0] == 1


def test_earlier_steps_run_on_the_edited_text():
    pick = FunctionTransformer(lambda rows: rows["text"])
    lower = FunctionTransformer(lambda texts: texts.str.lower())
    steps = pick, lower, nl.FeatureFunctionTransformer([nl.a_but_b]), *trigger_pipeline()
    pipe = make_pipeline(*steps).fit(pd.DataFrame({"text": sentences(30)}))
    rows = pd.DataFrame({"text": ["AWFUL plot but good film"], "stars": 3})
    found = word_effects(pipe, rows, ["but", "awful"]).query("`class` == 'bad'")
    assert found["flipped"].tolist() == [1, 0]


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_earlier_steps_get_edited_texts_in_the_dtype_of_the_series(dtype):
    X = pd.Series(sentences(30), dtype=dtype, name="review")

    def as_fitted(texts):
        assert (texts.name, texts.dtype.name) == (X.name, X.dtype.name)
        return list(texts)

    pipe = make_pipeline(FunctionTransformer(as_fitted), *trigger_pipeline()).fit(X)
    assert word_effects(pipe, X, "awful").query("`class` == 'bad'")["flipped"].tolist() == [1]


def test_a_sample_is_stated_and_an_absent_word_is_said_so():
    with pytest.warns(UserWarning, match=r"tested for \['nobody', 'alone'\]"):
        found = word_effects(adding(), [*TEXTS, "alone"], ["lead", "nobody", "alone"], max_texts=2)
    assert found["texts"].tolist() == [2, 2, 0, 0, 0, 0]
    assert found["shift"].isna().tolist() == [False] * 2 + [True] * 4
    for wrong in ([], [" "], [3], {"a": 1}):
        with pytest.raises(ValueError, match="words must be"):
            word_effects(adding(), TEXTS, wrong)


@pytest.mark.parametrize(
    "grounder", [nl.CausalTokenGrounder(templates=["exists"]), nl.LexiconGrounder(max_words=2)]
)
def test_the_trigger_recurs_and_leads_the_examples(grounder):
    texts = sentences(90)
    pipe = trigger_pipeline(grounder).fit(texts)
    found = nl.stability(pipe, texts, n_fits=2, random_state=0)
    assert (found.index.name, found["share"]["awful"]) == ("word", 1)
    examples = nl.top_examples(pipe, texts).loc["n0_bad"].query("kind == 'strongest'")
    assert ["awful" in text for text in examples["input"]] == [True] * 5


def test_inserting_a_term_matches_a_sum_by_hand():
    logits = np.array([1.0, -1])  # of the two texts that lack it
    row = word_effects(adding(), TEXTS, ["women"], insert=True).iloc[1]
    assert (row["texts"], row["flipped"], row["edit"]) == (2, 0.5, "inserted")
    assert row["shift"] == pytest.approx((expit(logits - 2) - expit(logits)).mean())
    with pytest.raises(ValueError, match="as a list"):
        word_effects(adding(), TEXTS, {"women": "men"}, insert=True)
    with pytest.warns(UserWarning, match="Every text holds it"):
        word_effects(adding(), TEXTS[:3], ["women"], insert=True)
