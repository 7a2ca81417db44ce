"""What CausalTokenGrounder claims about the network itself, and what it admits to not knowing."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.pipeline import make_pipeline
from toys import (
    Adding,
    TriggerNet,
    mlp,
    planted_pipeline,
    sentences,
    tiny_bert,
    trigger_pipeline,
    word_tokenizer,
)

from neurologic import (
    CausalTokenGrounder,
    DNFRuleLearner,
    PredicateExtractor,
    RuleSet,
    word_effects,
)
from neurologic.targets import Threshold

TEXTS = sentences(60)


def grounder(**options):
    return CausalTokenGrounder(**{"templates": ["exists"]} | options)


def on_bert(rows, texts, last, **extractor):
    """Return the pipeline, and the model's own probabilities for a text or a pair."""
    tokenizer = word_tokenizer()
    model = tiny_bert(tokenizer, texts)
    steps = PredicateExtractor(model, tokenizer=tokenizer, layer=1, top_k=2, **extractor)

    @torch.no_grad()
    def run(*sides):
        return model(**tokenizer(*sides, return_tensors="pt")).logits[0].softmax(0).numpy()

    return make_pipeline(steps, DNFRuleLearner(max_clauses=3, random_state=0), last).fit(rows), run


def masked(text):
    words = text.split()
    for at, word in enumerate(words):
        mask = "[MASK] " * (2 if word == "awful" else 1)
        yield word, " ".join([*words[:at], mask, *words[at + 1 :]])


@pytest.mark.parametrize("cut", [0.5, 0.45])
def test_network_flips_and_shifts_equal_masking_by_hand(cut):
    last = grounder(flip="network", min_count=1, min_score=0)
    pipe, run = on_bert(TEXTS, TEXTS, last, target=Threshold(cut))
    records = []
    for text in TEXTS:
        before = run(text)
        own = int(before[1] > cut)
        for word, edited in masked(text):
            after = run(edited)
            by_rules = pipe[:2].predict([edited, text])
            flips = (after[1] > cut) != own, by_rules[0] != by_rules[1]
            records.append((["down", "up"][own], word, *flips, after[own] - before[own]))
    by_hand = pd.DataFrame(records, columns=["class", "word", "flips", "rule_flips", "shift"])
    expected = by_hand.groupby(["class", "word"]).agg(
        {"flips": "sum", "rule_flips": "sum", "shift": "mean"}
    )
    assert (expected["flips"] != expected["rule_flips"]).any()
    for table in (last.token_rules_, last.words_):
        found = table.set_index(["class", "word"]).loc[expected.index, expected.columns]
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert last.confirmation_ is None

    explained = last.explain(TEXTS[:5])
    assert (
        explained["network_prediction"].tolist() == pipe[0].network_predictions(TEXTS[:5]).tolist()
    )
    shifts = [shift for own in explained["shifts"] for *_, shift in own]
    np.testing.assert_allclose(shifts, by_hand["shift"][: len(shifts)], atol=1e-5)
    first = by_hand[: len(shifts)]
    assert explained["causal_words"].sum() == first["word"][first["flips"]].tolist()


def test_the_rules_flips_are_checked_on_the_network():
    texts = TEXTS[:30]  # so few that the sample is all of them
    pipe, run = on_bert(texts, texts, grounder(flip="class", min_count=1))
    counts = np.zeros((2, 2), dtype=int)
    for text in texts:
        if (label := pipe[:2].predict([text])) == pipe[0].network_predictions([text]):
            for _, edited in masked(text):
                is_same = pipe[:2].predict([edited]) == label
                counts[int(is_same[0])] += 1, run(edited).argmax() != run(text).argmax()
    found = pipe[-1].confirmation_
    assert found[["sampled", "network_flips"]].to_numpy().tolist() == counts.tolist()
    assert 0 < found["share"]["flipped"] < 1
    assert f"changed on {counts[0, 1]} of {counts[0, 0]} of them" in pipe[-1]._repr_html_()


def test_words_that_cover_for_each_other_are_shaded():
    model = Adding({"dull": 5, "boring": 4, "good": -3}, start=-1)
    texts = ["dull and boring", "dull and boring and good", "good and fine"] * 3
    steps = PredicateExtractor(model, preprocessor=model.count), DNFRuleLearner()
    last = grounder(flip="network", classes=[1], lexicon=["boring"])
    with pytest.warns(UserWarning, match="only a constant"):
        make_pipeline(*steps, last).fit(texts)
    assert last.words_.query("word == 'boring'")["evidence"].item() == "shift only"
    explained = last.explain(["dull and boring <b>"])
    assert explained["causal_words"][0] == []
    depths = re.findall(r'37/([\d.]+)\)">(\w+)', explained._repr_html_())
    assert [word for _, word in depths] == ["dull", "boring"]
    assert float(depths[0][0]) > float(depths[1][0]) > 0.1
    assert "<b>" not in explained._repr_html_()


def test_each_word_has_its_evidence_or_the_reason_for_none():
    texts = [*TEXTS, "vile plot", "vile plot", "rare awful"]
    pipe = planted_pipeline(
        lambda rows: ["awful" in text or "vile" in text for text in rows],
        grounder(lexicon=["awful", "vile", "rare", "plot", "absent", "!!"], min_count=2),
    )
    last = pipe.fit(texts)[-1]
    words = last.words_.query("`class` == 1").set_index("word")
    found = words["reason"].fillna(words["evidence"])
    assert found[["awful", "vile", "plot", "rare", "absent", "film"]].tolist() == [
        "causal",
        "too little",
        "no effect",
        "rarer than min_count",
        "in no text of the class",
        "not in lexicon",
    ]
    assert (words["reason"].notna() == (words["evidence"] == "never tested")).all()
    assert last.top_words(1, 1) == ["awful"]
    with pytest.warns(UserWarning, match=r"too little.*: vile\? \(2/2\)"):
        assert last.top_words(1) == ["awful", "vile"]
    assert "awful (21/21), vile? (2/2)" in last._repr_html_()
    assert "The word rules use some of those: vile? (2/2)" in last._repr_html_()


@pytest.mark.filterwarnings("ignore:.*only a constant")
@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"min_count": 500}, "rarer than min_count"),
        ({"lexicon": ["absent"]}, "not in lexicon.*in no text of the class"),
        ({"protect": re.compile(".+")}, "under protect"),
    ],
)
def test_if_no_word_was_tested_it_says_why(options, reason):
    with pytest.warns(UserWarning, match=f"No word was tested.*{reason}"):
        last = trigger_pipeline(grounder(**options)).fit(TEXTS)[-1]
    with pytest.warns(UserWarning, match=f"No word of 'bad' was tested.*{reason}"):
        assert last.top_words("bad") == []


def test_a_phrase_is_masked_whole(tmp_path):
    """Either word is enough, so neither flips alone."""
    tokenizer = word_tokenizer()
    model = TriggerNet(tokenizer.convert_tokens_to_ids(["very", "long"]))
    texts = ["it was Very  long", "a very-long film", "very long", "it was good", "we saw it"] * 2
    last = grounder(lexicon=["very", "long", "Very long"])
    make_pipeline(PredicateExtractor(model, tokenizer=tokenizer), DNFRuleLearner(), last).fit(texts)
    assert last.token_rules_[["word", "flips", "total"]].to_numpy().tolist() == [
        ["very long", 6, 6]
    ]
    assert last.explain(["so very long"])["spans"][0] == [(3, 12)]
    last.rules_.save(tmp_path / "rules.json")
    rules = RuleSet.load(tmp_path / "rules.json")
    assert rules.predict(["VERY LONG", "long, very"]).tolist() == [1, 0]


@pytest.mark.parametrize(
    "protect",
    ["was it  good?", ["Was", "it", "good"], re.compile(r"Was.*"), lambda _: [(-12, None)]],
)
def test_protect(protect):
    openings = itertools.product(("awful", "goodish", "long"), ("film", "plot", "cast"))
    prompts = [f"{first} {second}. Was it good?" for first, second in openings]
    last = trigger_pipeline(grounder(protect=protect, min_count=1)).fit(prompts)[-1]
    assert last.n_maskings_ == 2 * len(prompts)
    assert set(last.words_.query("reason == 'under protect'")["word"]) == {"was", "it", "good"}
    shifts = last.explain(prompts[:1])["shifts"][0]
    assert [word for word, *_, shift in shifts if not np.isnan(shift)] == ["awful", "film"]


@pytest.mark.parametrize(
    ("protect", "message"),
    [("film.*", "pass re.compile"), (3, "must be a string"), (str.upper, "must return a list")],
)
def test_bad_protection(protect, message):
    with pytest.raises(ValueError, match=message):
        trigger_pipeline(grounder(protect=protect)).fit(TEXTS)


def test_pairs_are_masked_as_by_hand():
    pairs = list(zip(TEXTS[:30], TEXTS[30:], strict=True))
    last = grounder(flip="network", templates=["in_first", "in_second"], min_count=1, min_score=0)
    _, run = on_bert(pairs, pairs, last)
    records = []
    for first, second in pairs:
        before = run(first, second)
        own = before.argmax()
        edits = [("in_first", word, (text, second)) for word, text in masked(first)]
        edits += [("in_second", word, (first, text)) for word, text in masked(second)]
        for side, word, pair in edits:
            records.append((["down", "up"][own], word, side, run(*pair)[own] - before[own]))
    keys = ["class", "word", "template"]
    expected = pd.DataFrame(records, columns=[*keys, "shift"]).groupby(keys)["shift"].mean()
    found = last.token_rules_.set_index(keys)["shift"].sort_index()
    pd.testing.assert_series_equal(found, expected, check_dtype=False, atol=1e-5)


def test_rules_on_pairs_name_the_side(tmp_path):
    frame = pd.DataFrame({"question": TEXTS, "reply": sentences(61, seed=1)[1:]})
    last = grounder(templates=["exists", "in_first", "in_second"])
    planted_pipeline(lambda rows: rows["reply"].str.contains("awful"), last).fit(frame)
    assert last.rules_.to_frame()["rule"][0] == "text has 'awful' (in_second)"
    new = pd.DataFrame({"reply": ["so awful", "so good"], "question": ["so good", "so awful"]})
    assert last.predict(new).tolist() == [1, 0]
    assert last.explain(new)["causal_words"].tolist() == [["awful"], []]
    last.rules_.save(tmp_path / "rules.json")
    assert RuleSet.load(tmp_path / "rules.json").predict([("good", "awful")]).tolist() == [1]


@pytest.mark.parametrize("options", [{}, {"flip": "class"}, {"lexicon": ["film", "awful"]}])
def test_words_are_deleted_where_the_mask_is_itself_the_cause(options):
    tokenizer = word_tokenizer()
    model = TriggerNet(tokenizer.convert_tokens_to_ids(["##ful", "[MASK]"]))
    steps = PredicateExtractor(model, tokenizer=tokenizer, class_names=["fine", "bad"])
    pipe = make_pipeline(steps, DNFRuleLearner(), grounder(**options)).fit(sentences(90))
    assert pipe[-1].masking_ == "deleted"
    assert pipe[-1].words_.query("flips > 0")["word"].tolist() == ["awful"]
    assert pipe[-1].explain(["the film", "awful film"])["causal_words"].tolist() == [[], ["awful"]]
    assert word_effects(pipe, TEXTS, ["film"])["flipped"].tolist() == [0, 0]


def test_a_model_that_goes_by_length_is_said_so():
    texts = [" ".join(text.split()[: 2 + row % 2]) for row, text in enumerate(TEXTS)]
    pipe = planted_pipeline(lambda rows: [len(text.split()) > 2 for text in rows], grounder())
    with pytest.warns(UserWarning, match="Deleting nearly any word"):
        pipe.fit(texts)


def unused_neuron():
    """Has a neuron for "weather" and one for "awful". Its output reads only the second."""
    model = mlp(2, 2, 2)
    model[0].weight.data, model[0].bias.data = torch.eye(2), torch.zeros(2)
    model[2].weight.data = torch.tensor([[0.0, 0.0], [0.0, 6.0]])
    model[2].bias.data = torch.tensor([3.0, 0.0])
    return model


def weather_and_awful(texts):
    return np.array([[word in text for word in ("weather", "awful")] for text in texts], "f4")


@pytest.mark.parametrize("flip", [None, "class", "clause", "predicate"])
def test_only_the_networks_own_flips_are_causal(flip):
    texts = [text.replace("awful", "awful weather") for text in TEXTS]
    steps = PredicateExtractor(unused_neuron(), preprocessor=weather_and_awful), DNFRuleLearner()
    last = make_pipeline(*steps, grounder(flip=flip)).fit(texts)[-1]
    tables = pd.concat([last.words_, last.token_rules_, last.groundings_, last.clause_groundings_])
    assert set(tables.query("evidence == 'causal'")["word"]) == (set() if flip else {"awful"})
    assert "weather" in set(tables.query("evidence == 'flips the rules'")["word"])
    assert last.explain(["awful weather"])["causal_words"][0] == ["awful"]


def test_a_model_without_a_head_gets_the_rules_flips():
    tokenizer, y = word_tokenizer(), ["awful" in text for text in TEXTS]
    steps = PredicateExtractor(tiny_bert(tokenizer, TEXTS).bert, tokenizer=tokenizer)
    last = make_pipeline(steps, DNFRuleLearner(random_state=0), grounder()).fit(TEXTS, y)[-1]
    assert last.words_["flips"].sum() > 0
    assert "causal" not in set(last.words_["evidence"])


def test_the_cache_tells_targets_apart(tmp_path):
    def flips(cut, cache):
        last = grounder(flip="network", cache=cache)
        on_bert(TEXTS, TEXTS, last, target=lambda output: output.logits.softmax(1)[:, 1] > cut)
        return last.words_

    for cut in (0.5, 0.45, 0.5):
        pd.testing.assert_frame_equal(flips(cut, tmp_path), flips(cut, None))
