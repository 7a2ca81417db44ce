"""Word rules read what the model reads, and no more."""

import pickle
import re
from functools import partial

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from toys import FILLER, TriggerNet, planted_pipeline, tiny_bert, trigger_pipeline, word_tokenizer
from transformers import AutoTokenizer, pipeline

import neurologic as nl
from neurologic.data.inputs import Pair, as_inputs, as_passages
from neurologic.logic.window import Cut, Window, read_part
from neurologic.models.tracing.truncation import find_window


def long_texts(count, seed=0):
    """Each holds "awful" once, anywhere among up to 24 words and marks."""
    rng, texts = np.random.default_rng(seed), []
    for _ in range(count):
        words = rng.choice([*FILLER, "well,", "so-so", "it."], rng.integers(4, 24)).tolist()
        words.insert(rng.integers(len(words) + 1), "awful")
        texts.append(" ".join(words))
    return texts


TEXTS, NEW = long_texts(45), long_texts(200, seed=1)


def window_of(pipe, rows, y=None):
    predicate_set = pipe[:1].fit_transform(rows, y).provenance.predicate_set
    return find_window(
        predicate_set.word_masking(as_inputs(rows), keep_outputs=True), as_passages(rows)
    )


def awful_in(part, texts):
    return ["awful" in part(text) for text in texts]


def first_six(text):
    return text.split()[:6]


@pytest.mark.parametrize(
    ("part", "cut"),
    [
        (first_six, Cut("words", first=6)),
        (lambda text: text.split()[-5:], Cut("words", last=5)),
        (lambda text: text.split()[:3] + text.split()[-4:], Cut("words", first=3, last=4)),
        (lambda text: text.split(" ")[:6], Cut("fields between spaces", first=6)),
        (lambda text: text[:37], Cut("characters", first=37)),
        (lambda text: text[-30:], Cut("characters", last=30)),
        (lambda text: re.findall(r"\w+", text)[:7], Cut("runs of letters", first=7)),
        (lambda text: text.split(".")[0], Cut("fields between full stops", first=1)),
        (lambda text: text, None),
        (lambda text: text.split("but")[-1], None),
    ],
)
def test_a_preprocessors_cut_is_found_from_its_verdicts(part, cut):
    rule = partial(awful_in, part)
    texts = [*TEXTS, "awful but good", "good but awful", "the film"]
    window = window_of(planted_pipeline(rule), texts)
    assert window == (cut and Window((cut,)))
    assert ["awful" in read_part(text, window) for text in NEW] == rule(NEW)


def test_a_cut_beyond_every_training_text_is_found():
    pipe = planted_pipeline(partial(awful_in, lambda text: text.split()[:300]))
    assert window_of(pipe, [*TEXTS, "the film"]) == Window((Cut("words", first=300),))


def test_a_word_that_counts_only_at_the_start_is_no_cut():
    def rule(texts):
        return [text.startswith("film") or "awful plot" in text for text in texts]

    texts = ["film today", *TEXTS, "we saw it and it was an awful plot"]
    assert window_of(planted_pipeline(rule), texts) is None


def test_a_preprocessor_that_calls_a_tokenizer():
    tokenizer = word_tokenizer()

    def encode(texts):
        return tokenizer(texts, truncation=True, max_length=10, padding=True)["input_ids"]

    model = TriggerNet([tokenizer.convert_tokens_to_ids("##ful")])
    window = window_of(make_pipeline(nl.PredicateExtractor(model, preprocessor=encode)), TEXTS)
    assert (window.cuts, window.is_exact) == ((Cut("tokens", first=8),), True)


def test_a_preprocessor_that_calls_a_tokenizer_on_pairs(monkeypatch):
    monkeypatch.setattr("neurologic.models.tracing.truncation._SEARCHED_WORDS", 40)
    tokenizer = word_tokenizer()

    def encode(pairs):
        sides = (list(side) for side in zip(*pairs, strict=True))
        return tokenizer(*sides, truncation=True, max_length=20, padding=True)["input_ids"]

    trigger = tokenizer.convert_tokens_to_ids("##ful")
    pipe = make_pipeline(nl.PredicateExtractor(TriggerNet([trigger]), preprocessor=encode))
    window = window_of(pipe, list(zip(TEXTS, NEW, strict=False)))
    new = list(zip(NEW[:100], NEW[100:], strict=True))
    found = ["awful" in read_part(Pair.of(*pair), window) for pair in new]
    assert found == [trigger in ids for ids in encode(new)]


def test_the_line_that_a_refusal_suggests_shortens_pairs():
    window = Window((Cut("words", first=3), Cut("words", first=2)), is_exact=False)
    pair = "a b c d", "e f g"
    with pytest.raises(ValueError, match="shorten the texts") as refusal:
        window.unread(Pair.of(*pair))
    line = str(refusal.value).split("shorten the texts: ")[1].removesuffix(".")
    assert eval(line, {"pairs": [pair]}) == [("a b", "e f")]


class Slicing(TriggerNet):
    def forward(self, input_ids):
        return super().forward(input_ids[:, :9])


def test_a_forward_that_slices_its_input():
    tokenizer = word_tokenizer()
    model = Slicing([tokenizer.convert_tokens_to_ids("##ful")])
    pipe = make_pipeline(nl.PredicateExtractor(model, tokenizer=tokenizer))
    assert window_of(pipe, long_texts(120)).cuts == (Cut("tokens", first=8),)


@pytest.mark.filterwarnings("ignore:.*truncated")
@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("on_pairs", [False, True])
@pytest.mark.parametrize("name", [None, "FacebookAI/roberta-base"])
def test_a_window_keeps_just_the_tokens_that_the_tokenizer_keeps(from_hub, name, on_pairs, side):
    tokenizer = from_hub(AutoTokenizer, name) if name else word_tokenizer()
    tokenizer = pickle.loads(pickle.dumps(tokenizer))
    tokenizer.model_max_length, tokenizer.truncation_side = 16, side
    rows = list(zip(NEW[:60], NEW[60:120], strict=True)) if on_pairs else NEW[:60]
    window = window_of(trigger_pipeline(tokenizer=tokenizer), rows)
    for row, text in zip(rows, as_passages(rows), strict=True):
        sides = row if on_pairs else [row]
        made = tokenizer(*sides, truncation=True, return_offsets_mapping=True)
        expected = []
        for number, whole in enumerate(sides):
            own = np.array(made["offset_mapping"])[np.equal(made.sequence_ids(), number)]
            expected.append(whole[own.min() : own.max()])
        part = read_part(text, window)
        assert list(part.sides if on_pairs else [part]) == expected


@pytest.mark.filterwarnings("ignore:.*truncated")
@pytest.mark.parametrize("side", ["right", "left"])
def test_a_pipelines_max_length_and_a_prompt_narrow_the_window(side, tmp_path):
    from sentence_transformers import SentenceTransformer

    tokenizer, y = word_tokenizer(max_length=12), np.arange(len(TEXTS)) % 2
    tokenizer.truncation_side = side
    bert = tiny_bert(tokenizer, ["good plot", "the film"])
    served = pipeline(
        "text-classification", bert, tokenizer=tokenizer, truncation=True, max_length=7
    )
    for part in bert.bert, tokenizer:
        part.save_pretrained(tmp_path)
    prompts = {"prompts": {"query": "we saw "}, "default_prompt_name": "query"}
    encoder = SentenceTransformer(str(tmp_path), device="cpu", **prompts)
    encoder.tokenizer.truncation_side = side
    # Cutting from the left removes the prompt first.
    counts = {"right": [{"first": 5}, {"first": 8}], "left": [{"last": 5}, {"last": 10}]}
    for model, count in zip([served, encoder], counts[side], strict=True):
        window = window_of(make_pipeline(nl.PredicateExtractor(model)), TEXTS, y)
        assert window.cuts == (Cut("tokens", **count),)


def test_a_preprocessor_that_cuts_one_side_of_a_pair():
    pairs = list(zip(TEXTS, NEW, strict=False))
    pipe = planted_pipeline(lambda rows: awful_in(first_six, rows[:, 1]))
    window = window_of(pipe, pairs)
    assert window == Window((None, Cut("words", first=6)))
    assert read_part(Pair.of("a b c d e f g", "a b c d e f g"), window).sides == (
        "a b c d e f g",
        "a b c d e f",
    )


GROUNDERS = {
    "sets": partial(nl.LexiconGrounder, random_state=0),
    "points": partial(nl.LexiconGrounder, form="points", random_state=0),
    "masking": partial(nl.CausalTokenGrounder, templates=["exists"]),
}


@pytest.mark.filterwarnings("ignore:.*truncated")
@pytest.mark.parametrize("kind", GROUNDERS)
@pytest.mark.parametrize("cutter", ["tokenizer", "preprocessor"])
def test_rules_and_their_files_stop_where_the_model_does(kind, cutter, tmp_path):
    pipe = planted_pipeline(partial(awful_in, first_six), GROUNDERS[kind]())
    if cutter == "tokenizer":
        pipe = trigger_pipeline(GROUNDERS[kind](), tokenizer=word_tokenizer(max_length=10))
    last, expected = pipe.fit(TEXTS)[-1], pipe[0].network_predictions(NEW).tolist()
    last.rules_.save(tmp_path / "rules.json")
    loaded = nl.RuleSet.load(tmp_path / "rules.json")
    assert loaded == last.rules_
    assert loaded.predict(NEW).tolist() == pipe.predict(NEW).tolist() == expected
    assert (last.evaluate(NEW)["fidelity"].drop("majority baseline") > 0.9).all()
    assert ("read only the first 6 words" in str(loaded)) == (cutter == "preprocessor")

    # Deleting an earlier word must not bring "awful" into view.
    late = "the film was very long today " + (
        "awful" if cutter == "preprocessor" else "it we awful"
    )
    explained = last.explain([late, "so awful"])
    assert explained["text"].tolist() == [late, "so awful"]
    assert all(late[start:end] != "awful" for start, end in explained["spans"][0])
    assert explained["spans"][1] == [(3, 8)]
    assert not (kind == "masking" and explained["causal_words"][0])


@pytest.mark.parametrize("earlier", [[], [FunctionTransformer(list)]])
def test_word_effects_skip_what_is_cut_off(earlier):
    rule = partial(awful_in, first_six)
    pipe = make_pipeline(*earlier, *planted_pipeline(rule)).fit(TEXTS)
    found = nl.word_effects(pipe, NEW, ["awful", "film"]).set_index(["word", "class"])
    assert found.loc[("awful", 1), ["texts", "flipped"]].tolist() == [sum(rule(NEW)), 1]
    assert found["texts"]["film", 1] == sum("film" in first_six(text) for text in NEW)
    assert found["flipped"]["film", 1] == 0


def test_masking_keeps_what_is_read_beyond_the_window():
    def without_markup(text):
        return text.replace("|", "").split()[:6]

    texts = [f"{'| ' * (row % 4)}{text}" for row, text in enumerate(NEW[:90])]
    pipe = planted_pipeline(partial(awful_in, without_markup), GROUNDERS["masking"]()).fit(texts)
    assert pipe[-1].rules_.window == Window((Cut("words", first=6),))
    assert pipe[-1].words_.query("`class` == 1 and flips > 0")["word"].tolist() == ["awful"]


def test_a_cut_that_rules_cannot_follow_is_refused_only_for_long_texts():
    def syllables(text):
        return "".join(re.findall(r"[^aeiou]*[aeiou]|.+", text)[:60])

    pipe = planted_pipeline(partial(awful_in, syllables), GROUNDERS["sets"]())
    pipe.fit([" ".join(text.split()[:8]) for text in TEXTS])
    assert pipe.predict(["so awful", "so good"]).tolist() == [1, 0]
    with pytest.raises(ValueError, match=r"cuts texts off somewhere after \d+.*shorten the texts"):
        pipe.predict(["film " * 80 + "awful"])
