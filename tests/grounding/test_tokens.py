import numpy as np
import pandas as pd
import pytest
import spacy
import torch
from scipy.stats import binomtest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from toys import (
    a_and_b,
    identity_network,
    planted_pipeline,
    sentences,
    tiny_bert,
    trigger_pipeline,
    uniform_table,
    word_tokenizer,
)
from transformers import AutoTokenizer

from neurologic import (
    CausalTokenGrounder,
    DNFRuleLearner,
    FeatureFunctionTransformer,
    PredicateExtractor,
    RuleSet,
    SentenceCNN,
    a_but_b,
)
from neurologic.text import templates

TEXTS = sentences(120)
AWKWARD = [
    "",
    "  ",
    "Awful",
    "so   awful \U0001f62d\U0001f62d \U0001f469\u200d\U0001f467",
    "don\u2019t \u201cstop\u201d, it's awful: https://example.org/a?b=1",
    "[MASK] <mask> <|endoftext|> awful",
    "\u0130stanbul \u0443\u0436\u0430\u0441 \u4f60\u597d awful",
    "#fine @someone",
]


def fit(texts=TEXTS, tokenizer=None, **options):
    grounder = CausalTokenGrounder(**{"templates": ["exists"]} | options)
    return trigger_pipeline(grounder, tokenizer=tokenizer).fit(texts)[-1]


@pytest.mark.parametrize(
    ("name", "masking"),
    [
        (None, "replaced by [MASK]"),
        ("distilbert/distilbert-base-uncased", "replaced by [MASK]"),
        ("FacebookAI/roberta-base", "replaced by <mask>"),
        ("openai-community/gpt2", "deleted"),
        ("google-t5/t5-small", "replaced by <unk>"),
    ],
)
def test_finds_a_planted_trigger_with_any_tokenizer(from_hub, name, masking):
    tokenizer = from_hub(AutoTokenizer, name) if name else word_tokenizer()
    texts = TEXTS + AWKWARD
    grounder = fit(texts, tokenizer, min_count=1)
    assert grounder.masking_ == masking
    assert grounder.top_words("bad") == ["awful"]
    count = 40 + 5
    found = grounder.token_rules_.iloc[0]
    assert len(grounder.token_rules_) == 1
    assert found[["class", "word", "flips", "total"]].tolist() == ["bad", "awful", count, count]
    assert found["score"] == pytest.approx(np.log((len(texts) + 1) / (count + 1)))
    assert found["rate_low"] == pytest.approx(
        binomtest(count, count).proportion_ci(method="wilson").low, 1e-4
    )
    assert grounder.rules_.predict(["How AWFUL!", "#awful", "lawful", ""]).tolist() == [
        "bad",
        "bad",
        "fine",
        "fine",
    ]
    explained = grounder.explain(AWKWARD)
    marked = [
        text[a:b] for text, spans in zip(AWKWARD, explained["spans"], strict=True) for a, b in spans
    ]
    assert marked == ["Awful"] + ["awful"] * 4


@pytest.mark.parametrize("flip", ["class", "clause", "predicate"])
def test_counts_equal_masking_by_hand(flip):
    texts, tokenizer = TEXTS[:60], word_tokenizer()
    grounder = CausalTokenGrounder(flip=flip, templates=["exists"], min_count=1, min_score=0)
    extractor = PredicateExtractor(
        tiny_bert(tokenizer, texts), tokenizer=tokenizer, layer=1, top_k=4
    )
    pipe = make_pipeline(extractor, DNFRuleLearner(max_clauses=5, random_state=0), grounder).fit(
        texts
    )
    table, rules = extractor.transform(texts), pipe[1].rules_
    by_word, by_predicate, by_clause = {}, {}, {}
    for row, (text, label) in enumerate(zip(texts, table.provenance.predictions, strict=True)):
        words, before = text.split(), table.iloc[[row]]
        masks = ["[MASK] " * len(tokenizer.tokenize(word)) for word in words]
        after = extractor.transform(
            [" ".join([*words[:i], masks[i], *words[i + 1 :]]) for i in range(len(words))]
        )
        held = [name for name in table if name.endswith(label) and before[name].item()]
        flipped = {
            "class": rules.predict(after) != label,
            "clause": rules.decide(after) != rules.decide(before),
            "predicate": (~after[held]).any(axis=1).to_numpy(),
        }[flip]
        for i, word in enumerate(words):
            if held if flip == "predicate" else rules.predict(before) == label:
                by_word.setdefault((label, word), []).append(flipped[i])
                if rules.predict(before) == label:
                    by_clause.setdefault((rules.decide(before).item(), word), []).append(flipped[i])
            for name in held:
                by_predicate.setdefault((name, word), []).append(not after[name].iloc[i])
    for frame, key, expected in [
        (grounder.token_rules_, "class", by_word),
        (grounder.groundings_, "predicate", by_predicate),
        (grounder.clause_groundings_, "clause", by_clause),
    ]:
        found = frame.set_index([key, "word"])[["flips", "total"]].apply(tuple, axis=1).to_dict()
        assert found == {place: (sum(flips), len(flips)) for place, flips in expected.items()}
        assert 0 < frame["flips"].sum() < frame["total"].sum()


def test_masking_stops_at_the_layer_and_runs_once_per_word():
    tokenizer, rows_by_block = word_tokenizer(), [0, 0]
    model = tiny_bert(tokenizer, TEXTS)
    table = make_pipeline(
        PredicateExtractor(model, tokenizer=tokenizer, layer=1), DNFRuleLearner(max_clauses=4)
    ).fit_transform(TEXTS)

    def count(block, args):
        rows_by_block[list(model.bert.encoder.layer).index(block)] += len(args[0])

    for block in model.bert.encoder.layer:
        block.register_forward_pre_hook(count)
    grounder = CausalTokenGrounder(flip="class", templates=["exists", "is_hashtag"], min_count=1)
    grounder.fit(table)
    confirmed = grounder.confirmation_["sampled"].sum()  # only these run to the end
    assert rows_by_block == [sum(len(text.split()) for text in TEXTS) + confirmed, confirmed]


def test_words_that_were_cut_off_are_not_counted():
    texts = ["awful the film was good"] * 3 + ["the film was awful"] * 3
    with pytest.warns(UserWarning, match="truncated") as caught:
        grounder = fit(texts, word_tokenizer(max_length=5), min_score=0)
    assert sum("truncated" in str(warning.message) for warning in caught) == 1
    tested = grounder.token_rules_.groupby("class")["word"].agg(set).to_dict()
    assert tested == {"bad": {"awful", "the"}, "fine": {"the", "film", "was"}}


def test_positions():
    texts = ["awful the film was long"] * 3 + ["the film was long awful"] * 4 + ["the film"]
    found = fit(texts).positions_.query("word == 'awful'")
    assert found[["tenth", "flips", "total"]].to_numpy().tolist() == [[1, 3, 3], [9, 4, 4]]


def test_lexicon_rare_words_and_budget_save_maskings():
    assert fit(lexicon=["AWFUL"]).n_maskings_ == 40
    everything = fit(classes=["bad"]).n_maskings_
    assert fit([*TEXTS, "awful rarity"], classes=["bad"]).n_maskings_ == everything + 1
    budgeted = fit(classes=["bad"], budget=0.1)
    assert budgeted.n_maskings_ < 0.2 * everything
    assert budgeted.top_words("bad") == ["awful"]


def shouted(word):
    return word.text.isupper()


def test_every_match_or_the_first_and_a_template_of_ones_own(english, tmp_path):
    endings = ["long", "good", "dull"]
    texts = [f"We saw the AWFUL film today, and it was very {ending}." for ending in endings]
    texts += ["The film was good."] * 3
    every = fit(texts, templates=None).token_rules_
    assert set(every["template"]) == {"after_subject", "after_verb", "exists"}
    assert fit(texts, templates=None, match="first").token_rules_["template"].tolist() == [
        "after_subject"
    ]

    rules = fit(texts, templates=[shouted]).rules_
    rules.save(tmp_path / "rules.json")
    loaded = RuleSet.load(tmp_path / "rules.json", functions=[shouted])
    assert loaded.predict(["so AWFUL", "so awful"]).tolist() == ["bad", "fine"]


def test_without_the_english_model_it_warns_once(monkeypatch):
    def absent(*_, **__):
        raise OSError

    monkeypatch.setattr(spacy, "load", absent)
    monkeypatch.setattr(
        "neurologic.grounding.tokens.templates.load_pipeline", templates.load_pipeline.__wrapped__
    )
    with pytest.warns(UserWarning, match="python -m spacy download en_core_web_sm") as caught:
        grounder = fit(templates=None)
    assert len(caught) == 1
    assert set(grounder.token_rules_["template"]) == {"at_start", "at_end", "exists"}


@pytest.mark.parametrize("names", [None, ["exists"], ["exists", "is_hashtag"]])
def test_a_class_without_a_causal_word(names, english):
    grounder = fit([f"{text} #film" for text in TEXTS], templates=names)
    assert (grounder.top_words("fine"), grounder.top_words("bad")) == ([], ["awful"])


def test_a_parser_with_unknown_labels_is_said_so():
    nlp = spacy.blank("xx")
    nlp.add_pipe("parser").add_label("SUJ")
    nlp.initialize()
    with pytest.warns(UserWarning, match=r"\['after_subject'\].*labels subjects nsubj or sb"):
        fit(templates=["exists", "after_subject"], nlp=nlp)


def test_a_bag_of_words_pipeline():
    y = ["bad" if "awful" in text else "fine" for text in TEXTS]
    model = make_pipeline(
        CountVectorizer(), MLPClassifier((8,), solver="lbfgs", random_state=0)
    ).fit(TEXTS, y)
    pipe = make_pipeline(
        PredicateExtractor(model), DNFRuleLearner(), CausalTokenGrounder(templates=["exists"])
    )
    assert pipe.fit(TEXTS)[-1].top_words("bad", 1) == ["awful"]


def test_all_four_steps_on_the_cnn_under_grid_search():
    texts = sentences(240)
    y = np.array(["bad" if "awful" in text else "fine" for text in texts])
    cnn = SentenceCNN(random_state=0, max_epochs=8).fit(texts, y)
    contrasted = [f"awful plot but {text}" if row % 2 else text for row, text in enumerate(texts)]
    pipe = make_pipeline(
        FeatureFunctionTransformer([]),
        PredicateExtractor(cnn),
        DNFRuleLearner(random_state=0),
        CausalTokenGrounder(templates=["exists"]),
    )
    grid = {
        "featurefunctiontransformer__functions": [[], [a_but_b]],
        "predicateextractor__top_k": [5],
    }
    search = GridSearchCV(pipe, grid, cv=2, error_score="raise").fit(contrasted, y)
    assert search.best_params_["featurefunctiontransformer__functions"] == [a_but_b]
    assert search.best_score_ == 1
    assert search.best_estimator_[-1].top_words("bad", 1) == ["awful"]
    assert search.best_estimator_[1].activations(texts[:2]).shape == (2, 300)


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (["awful", "good", np.nan], {}, "Row 2 is nan"),
        (TEXTS, {"classes": ["sad"]}, "do not match the network's classes"),
        (TEXTS, {"classes": "bad"}, "classes must be a list"),
        (TEXTS, {"flip": "clase"}, "Did you mean"),
        (TEXTS, {"templates": ["at_begin"]}, "must be one of"),
        (
            TEXTS,
            {"templates": {"faulty": lambda word: word.nothing}, "nlp": spacy.blank("en")},
            "failed on",
        ),
        (TEXTS, {"budget": 4}, "budget must be"),
    ],
)
def test_bad_input(texts, options, message):
    with pytest.raises(ValueError, match=message):
        fit(texts, **options)


def test_misuse():
    with pytest.raises(ValueError, match="Add 'fine' to classes"):
        fit(classes=["bad"]).top_words("fine")
    with pytest.raises(ValueError, match="For a table, use DecisionTreeGrounder"):
        planted_pipeline(a_and_b, CausalTokenGrounder()).fit(uniform_table(50))
    with pytest.warns(UserWarning, match="only a constant"):
        assert fit(lexicon=["absent"]).top_words("bad") == []


class Bag(torch.nn.Module):
    """Takes flat word flags and each text's length. Like an RNN, it fails on an empty text."""

    def __init__(self):
        super().__init__()
        self.body = identity_network()

    def forward(self, flags, lengths):
        found = torch.stack([part.max() for part in flags.split(lengths.tolist())])
        return self.body(2.0 * found[:, None] - 1)


def flags_and_lengths(texts):
    words = [text.split() for text in texts]
    return [word == "awful" for text in words for word in text], list(map(len, words))


def test_a_preprocessor_of_several_arguments_one_word_texts_and_a_frame(tmp_path):
    pipe = make_pipeline(
        PredicateExtractor(Bag(), preprocessor=flags_and_lengths),
        DNFRuleLearner(),
        CausalTokenGrounder(templates=["exists"], cache=tmp_path),
    ).fit([*sentences(30), "awful"])
    assert pipe[-1].top_words(1) == ["awful"]
    assert pipe[:-1].predict(pd.DataFrame({"text": ["an awful film"]})).tolist() == [1]
    with pytest.raises(ValueError, match="takes a truth table"):
        pipe[1].predict(["an awful film"])
