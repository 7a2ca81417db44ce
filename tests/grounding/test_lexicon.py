import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from toys import (
    FILLER,
    Adding,
    TriggerNet,
    a_and_b,
    identity_network,
    planted_pipeline,
    sentences,
    tiny_bert,
    uniform_table,
    word_tokenizer,
)
from transformers import AutoTokenizer, BertTokenizer

from neurologic import (
    DNFRuleLearner,
    LexiconGrounder,
    PredicateExtractor,
    RuleSet,
    SentenceCNN,
)
from neurologic.grounding.lexicon.grouping import NO_SET, Grouping, SetClause
from neurologic.grounding.words.vocabulary import whole_words
from neurologic.logic import HasAny, HasWord
from neurologic.models.adapters.huggingface import TokenNetwork
from neurologic.models.interventions.masking import Masking

TEXTS = sentences(45)  # too few to hold any out, which keeps a fit quick
FORMS = pytest.mark.parametrize("form", ["sets", "points"])


def lexicon(**options):
    return LexiconGrounder(**{"random_state": 0} | options)


def planted(rule, texts=TEXTS, **options):
    pipe = planted_pipeline(lambda rows: [rule(text) for text in rows], lexicon(**options))
    return pipe.fit(texts)[-1]


def is_awful(text):
    return "awful" in text


def chain(model, last, **extractor):
    return make_pipeline(
        PredicateExtractor(model, **extractor), DNFRuleLearner(random_state=0), last
    )


def reviews():
    subjects = ["the plot", "room service", "the service", "a room"]
    verbs, opinions = [" is ", " is not "], ["good", "great", "bad", "slow"]
    parts = ["", "well , ", "today "], subjects, verbs, opinions, ["", " again", " indeed"]
    texts = np.random.default_rng(0).permutation(list(map("".join, itertools.product(*parts))))
    return texts[:200].tolist(), texts[200:].tolist()


@FORMS
@pytest.mark.parametrize(
    "rule",
    [
        lambda text: ("not" in text) != ("good" in text or "great" in text),
        lambda text: "room service" in text and "slow" in text,
    ],
    ids=["negation", "phrase"],
)
def test_planted_rules_are_recovered_on_new_texts(form, rule):
    train, test = reviews()

    def sure_logit(texts):
        return np.where([[rule(text)] for text in texts], 6.0, -6.0)

    pipe = chain(identity_network(), lexicon(form=form), preprocessor=sure_logit).fit(train)
    assert pipe[-1].rules_.predict(test).tolist() == list(map(rule, test))


def test_words_after_but_are_used_where_they_pay():
    def rule(text):
        return "good" in text.split("but")[-1]

    halves = sentences(400, trigger="good")
    texts = [f"{a} but {b}" for a, b in zip(halves[:200], halves[200:], strict=True)]
    grounder = planted(rule, texts)
    assert "good (after but)" in grounder.top_words(1, 2)
    assert grounder.predict(["good but long", "long but good", "good"]).tolist() == [0, 1, 1]
    assert set(planted(is_awful, [f"{t} but not" for t in sentences(90)]).lexicon_["word"]) == {
        "awful"
    }


def test_a_word_that_only_keeps_the_cause_company_is_not_named():
    texts = [text.replace("awful", "awful weather") for text in sentences(90)]
    for cause, other in itertools.permutations(["awful", "weather"]):
        grounder = planted(lambda text, cause=cause: cause in text, texts)
        assert grounder.rules_.clauses[0].conditions == (HasWord(cause),)
        points = planted(lambda text, cause=cause: cause in text, texts, form="points")
        assert points.predict([f"the {cause}", f"the {other}"]).tolist() == [1, 0]


@pytest.mark.parametrize("seed", range(4))
def test_words_that_do_the_same_job_share_one_clause(seed):
    bad = {"dull": 3, "clumsy": 2.5, "boring": 4, "tedious": 2}
    weights = bad | {"superb": -3, "moving": -3, "funny": -3}
    model, seen = Adding(weights, start=-0.5), [word for word in weights if word != "tedious"]
    texts = [f"the {part} is {word}" for part in ("plot", "cast", "music", "end") for word in seen]
    last = lexicon(vocabulary=list(weights), random_state=seed)
    chain(model, last, preprocessor=model.count).fit(texts)
    assert last.rules_.n_clauses == 2
    assert last.predict(list(weights)).tolist() == [word in bad for word in weights]


def test_merging_a_set_drops_its_clauses_and_the_sets_that_only_they_used():
    default = SetClause((), (), 0)
    clauses = [
        SetClause((0,), (3,), 1),
        SetClause((1,), (0,), 1),
        SetClause((2,), (), 2),
        SetClause((), (0,), 2),
    ]
    merged = Grouping(np.array([0, 1, 2, 3, 0]), [*clauses, default]).merged(0, into=1)
    assert merged.clauses == [SetClause((1,), (), 1), SetClause((2,), (), 2), default]
    assert merged.sets.tolist() == [1, 1, 2, NO_SET, 1]


def test_points_follow_the_networks_own_weights():
    weights = {"good": 1.0, "plot": 2.0, "long": -1.5, "film": -3.0}
    model = Adding(weights, start=0.25)
    last = lexicon(form="points", max_words=4)
    chain(model, last, preprocessor=model.count).fit(sentences(600))
    table = last.lexicon_.set_index("word")
    signed = table["points"] * np.where(table["class"] == 1, 1, -1)
    assert signed[list(weights)].tolist() == pytest.approx([17, 33, -25, -50], abs=4)
    assert table["texts"]["good"] == sum("good" in text for text in sentences(600))
    assert last.score(sentences(200, seed=1)) == 1
    assert (last.top_words(1), last.top_words(0, 1)) == (["plot", "good"], ["film"])
    assert last.explain(["good plot, long today"])["words"][0] == ["good", "plot"]
    curve = last.size_curve_
    assert curve["words"][curve["chosen"]].item() == 4
    assert curve["fidelity"][curve["chosen"]].item() == 1


def hidden_trigger(last, **extractor):
    """The network also reacts to "vile", which is in its vocabulary and in no text."""
    unused = [f"other{a}{b}" for a in "abcdef" for b in "abcdef"]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *FILLER, "awful", *unused, "vile"]
    tokenizer = BertTokenizer(vocab={word: at for at, word in enumerate(words)})
    model = TriggerNet(tokenizer.convert_tokens_to_ids(["awful", "vile"]))
    return chain(model, last, tokenizer=tokenizer, class_names=["fine", "bad"], **extractor)


@FORMS
def test_a_word_that_no_text_holds_is_found_marked_and_confirmed(form, tmp_path):
    last = hidden_trigger(lexicon(form=form)).fit(sentences(120))[-1]
    assert last.lexicon_["word"].tolist() == last.top_words("bad") == ["awful", "vile"]
    assert last.lexicon_.set_index("word").loc["vile", ["texts", "unseen"]].tolist() == [0, True]
    assert "vile*" in str(last.rules_)
    assert last.unseen_words_.to_numpy().tolist() == [["vile", "bad", 8, 8]]
    assert set(last.groundings_.query("`class` == 'bad' and texts > 0 and fires == 1")["word"]) == {
        "awful"
    }
    last.rules_.save(tmp_path / "rules.json")
    new = ["A VILE film", "an otherab film", ""]
    assert RuleSet.load(tmp_path / "rules.json").predict(new).tolist() == ["bad", "fine", "fine"]
    explained = last.explain(pd.Series(new, index=list("abc")))
    assert explained["spans"]["a"] == [(2, 6)]
    assert "A <mark>VILE</mark> film" in explained._repr_html_()


@pytest.mark.parametrize(
    ("vocabulary", "expected"),
    [
        ("texts", ["awful"]),
        (["AWFUL", "film"], ["awful"]),
        (lambda words: [*words, "so vile"], ["awful", "vile", "so vile"]),
        (lambda words: [word for word in words if word != "vile"], ["awful"]),
    ],
)
def test_vocabulary_restricts_and_adds(vocabulary, expected):
    last = hidden_trigger(lexicon(vocabulary=vocabulary)).fit(TEXTS)[-1]
    assert {*last.lexicon_["word"], *last.unseen_words_["word"]} == set(expected)


def test_probes_are_bounded_counted_and_cached(tmp_path, monkeypatch):
    real, cases = Masking._compute, []
    monkeypatch.setattr(Masking, "_compute", lambda *args: cases.extend(args[2]) or real(*args))
    pipe = hidden_trigger(lexicon(max_probes=20, cache=tmp_path)).fit(TEXTS)
    assert sum(" " not in text for text, _ in cases) == 20
    assert pipe[-1].n_probes_ == len(cases)
    assert pipe[-1].top_words("bad") == ["awful"]
    rules, _ = pipe[-1].rules_, cases.clear()
    assert (pipe.fit(TEXTS)[-1].rules_, cases) == (rules, [])


@pytest.mark.parametrize(
    "name",
    ["distilbert/distilbert-base-uncased", "openai-community/gpt2", "google-t5/t5-small"],
)
def test_a_tokenizers_whole_words(from_hub, name):
    network = TokenNetwork(TriggerNet([1]), tokenizer=from_hub(AutoTokenizer, name))
    words = whole_words(network.vocabulary())
    assert {"terrible", "the", "london"} <= set(words)
    assert not {"tions", "ously", "endoftext"} & set(words)
    assert len(words) > 10_000


@FORMS
@pytest.mark.parametrize("max_words", [1, 6])
def test_caps_hold_and_the_lexicon_is_what_the_rules_use(form, max_words):
    tokenizer = word_tokenizer()
    last = lexicon(form=form, max_words=max_words, max_clauses=3)
    chain(tiny_bert(tokenizer, TEXTS), last, tokenizer=tokenizer).fit(TEXTS)
    used = set()
    for part in (part for clause in last.rules_.clauses for part in clause.conditions):
        if isinstance(part, HasAny | HasWord):
            used |= set(part.entries) if isinstance(part, HasAny) else {part.word}
        else:
            used |= {word for awards in part.points.awards.values() for word in awards}
    assert used == set(last.lexicon_["word"])
    assert 1 <= len(used) <= max_words
    assert last.rules_.n_clauses <= 3


def test_workers_give_the_same_rules():
    words = [f"{a}{b}{c}" for a, b, c in itertools.product("abcdefghijk", repeat=3)]
    last = lexicon(vocabulary=["awful", *FILLER, *words], form="points")
    serial = hidden_trigger(last).fit(TEXTS)[-1].rules_
    assert hidden_trigger(last, n_jobs=2).fit(TEXTS)[-1].rules_ == serial


def test_the_cnn_and_a_bag_of_words_bring_their_vocabularies():
    texts = sentences(200) + sentences(200, seed=1, trigger="vile")
    y = ["awful" in text or "vile" in text for text in texts]
    bag = make_pipeline(CountVectorizer(), MLPClassifier((8,), solver="lbfgs", random_state=0))
    for model in (SentenceCNN(random_state=0, max_epochs=8), bag):
        last = chain(model.fit(texts, y), lexicon()).fit(TEXTS)[-1]
        assert last.top_words(True) == ["awful", "vile"]


@FORMS
def test_pairs(form):
    frame = pd.DataFrame({"question": sentences(90), "reply": sentences(91, seed=1)[1:]})
    last = lexicon(form=form)
    planted_pipeline(lambda rows: rows["reply"].str.contains("awful"), last).fit(frame)
    new = pd.DataFrame({"reply": ["so awful", "so good"], "question": ["so good", "so awful"]})
    assert last.predict(new).tolist() == [1, 0]


def test_labels_of_ones_own_and_rows_without_weight():
    y = ["film" in text for text in TEXTS]
    table = planted_pipeline(lambda rows: list(map(is_awful, rows))).fit_transform(TEXTS)
    assert lexicon().fit(table, y).top_words(1) == ["film"]

    texts = [*TEXTS, *["vile film"] * 9]
    rule = lambda rows: ["awful" in text or "vile" in text for text in rows]  # noqa: E731
    table = planted_pipeline(rule).fit_transform(texts)
    assert set(lexicon().fit(table).top_words(1)) == {"awful", "vile"}
    assert lexicon().fit(table, sample_weight=[1] * 45 + [0] * 9).top_words(1) == ["awful"]


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_baseline_is_scikit_learns_regression(n_classes):
    tokenizer, test = word_tokenizer(), sentences(100, seed=1)
    model = tiny_bert(tokenizer, TEXTS)

    def target(output):
        lead = output.logits[:, 1] - output.logits[:, 0]
        return (lead > 0).int() + (lead > 0.2).int() * (n_classes - 2)

    pipe = chain(model, lexicon(form="points"), tokenizer=tokenizer, target=target).fit(TEXTS)
    plain = make_pipeline(CountVectorizer(binary=True), LogisticRegression())
    plain.fit(TEXTS, pipe[0].network_predictions(TEXTS))
    stages = pipe[-1].evaluate(test)["fidelity"]
    assert len(pipe[-1].classes_) == n_classes
    assert stages["bag-of-words baseline"] == plain.score(test, pipe[0].network_predictions(test))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"form": "set"}, "Did you mean 'sets'"),
        ({"max_words": 0}, "max_words must be"),
        ({"vocabulary": "awful"}, "vocabulary must be a list"),
        ({"vocabulary": ["awful", None]}, "vocabulary holds None"),
        ({"vocabulary": lambda words: words.append("x")}, "must give a list of words, got None"),
        ({"vocabulary": ["absent"]}, "To add words, pass"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        planted(is_awful, **options)


def test_a_cause_that_is_no_word_gets_a_warning():
    with pytest.warns(UserWarning, match="may be noise.*punctuation"):
        planted(lambda text: ":(" in text, sentences(240, trigger=":("), form="points")


def test_explain_names_the_word_that_overrules_a_clause():
    texts = sentences(150) + [f"{text} joke" for text in sentences(60, seed=1)]
    grounder = planted(lambda text: "awful" in text and "joke" not in text, texts)
    new = ["an awful film", "an awful joke", "a joke"]
    assert grounder.predict(new).tolist() == [1, 0, 0]
    assert grounder.explain(new)["words"].tolist() == [["awful"], ["joke"], []]
    with pytest.raises(ValueError, match="Series of texts, as in fit"):
        grounder.predict([("an awful", "film")])


def test_a_word_stands_beside_its_class_even_if_that_is_the_commonest():
    grounder = planted(is_awful, [*TEXTS[:24], *(f"awful {text}" for text in TEXTS[24:])])
    assert grounder.rules_.to_frame()["rule"].tolist() == ["text has 'awful'", "otherwise"]


@pytest.mark.filterwarnings("ignore:.*may be noise")
def test_the_curve_gets_no_credit_for_words_that_only_held_out_texts_bring():
    tags = [f"{'bad' if row % 2 else 'ok'}{row // 4}" for row in range(200)]  # each in two texts
    texts = [f"{text} {tag}" for text, tag in zip(sentences(200), tags, strict=True)]
    grounder = planted(lambda text: "bad" in text, texts, form="points", max_words=None)
    assert grounder.score(texts) == 1
    assert grounder.size_curve_["fidelity"].max() < 0.7


def test_groundings_list_only_words_that_raise_a_predicates_rate():
    """Alone, "long" fires the predicate. In the texts it always comes with a stronger word."""
    model = Adding({"awful": 2.0, "long": 2.0, "good": -5.0}, start=-1)
    texts = [text.replace("good", "it").replace("long", "long good") for text in sentences(90)]
    pipe = chain(model, lexicon(), preprocessor=model.count).fit(texts)
    found, table = pipe[-1].groundings_, pipe[0].transform(texts)
    assert found.query("`class` == 1")["word"].unique().tolist() == ["awful"]
    for row in found.itertuples():
        fires = table[row.predicate][[row.word in text.split() for text in texts]]
        assert (row.texts, row.fires) == (len(fires), pytest.approx(fires.mean()))
        assert row.fires > row.base_rate == pytest.approx(table[row.predicate].mean())


def test_a_phrase_that_only_corrects_its_own_words_is_no_top_word():
    """Either word is worth 4, and the two together only 5."""

    def logit(texts):
        has = np.array([[term in text for term in ("good", "plot", "good plot")] for text in texts])
        return (has @ [4.0, 4.0, -3.0] - 2)[:, None]

    texts = [f"{text} {'good plot' * (row % 4 == 0)}" for row, text in enumerate(sentences(400))]
    last = chain(identity_network(), lexicon(form="points"), preprocessor=logit).fit(texts)[-1]
    phrase = last.lexicon_.set_index("word").loc["good plot"]
    assert (phrase["class"], phrase["points"] > 0, phrase["favours"]) == (0, True, False)
    assert "good plot" not in last.top_words(0, 50)
    assert set(last.top_words(1, 2)) == {"good", "plot"}


def test_a_table_is_refused():
    with pytest.raises(ValueError, match="For a table, use DecisionTreeGrounder"):
        planted_pipeline(a_and_b, lexicon()).fit(uniform_table(50))
