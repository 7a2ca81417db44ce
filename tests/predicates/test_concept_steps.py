"""Every step after the extractor, with concepts whose meaning is planted."""

import pickle
from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from pretend_device import DEVICES, pretending
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from torch import nn
from toys import Parsed, identity_network, sentences, tiny_bert, uniform_table, word_tokenizer

import neurologic as nl
from neurologic.models.interventions.masking import Masking

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TOKENIZER, TEXTS, TABLE = word_tokenizer(), sentences(90), uniform_table(300, "abc")
QUICK = {"synthetic_rows": 300, "effort": 0.05, "random_state": 0}
IMAGES = torch.rand(24, 3, 12, 12, generator=torch.Generator().manual_seed(0)) / 4
IMAGES[::2, 0, 1:5, 7:11] = 1


class Peak(nn.Module):
    """Class 1 where the first neuron of ``inner`` exceeds a half, at any token or pixel."""

    def __init__(self, inner):
        super().__init__()
        self.inner, self.body = inner, identity_network()

    def forward(self, input_ids):
        values = self.inner(input_ids)
        first = values[:, 0].flatten(1) if values.ndim == 4 else values[..., 0]
        return self.body(first.reshape(len(first), -1).amax(1, keepdim=True) - 0.5)


class Wide(nn.Module):
    """An autoencoder whose last features are the neurons. The others are faint noise."""

    def __init__(self, size):
        super().__init__()
        noise = torch.rand(3, size - 3, generator=torch.Generator().manual_seed(0)) / 1000
        noise[0] = 0
        self.register_buffer("matrix", torch.hstack([noise, torch.eye(3)]))

    def encode(self, activations):
        return activations @ self.matrix

    def decode(self, codes):
        return codes[:, -3:]


def chain(inner, *grounder, method="tree", **options):
    options = {"layer": "inner", "class_names": ["fine", "bad"], "random_state": 0} | options
    learner = nl.DNFRuleLearner(method=method, random_state=0)
    return make_pipeline(nl.PredicateExtractor(Peak(inner), **options), learner, *grounder)


def on_texts(*grounder, concepts=((1, 0, 0), (0, 1, 0)), texts=TEXTS, **options):
    """Only "awful" has the first concept. The class "fine" gets no predicate."""
    vectors = torch.zeros(len(TOKENIZER), 3)
    vectors[TOKENIZER.convert_tokens_to_ids(["##ful", "plot", "film"])] = torch.eye(3)
    inner = nn.Embedding.from_pretrained(vectors)
    return chain(inner, *grounder, tokenizer=TOKENIZER, concepts=concepts, **options).fit(texts)


def on_images(*grounder, concepts=((1, 0, 0), (0, 1, 0)), **options):
    inner = nn.Sequential(nn.Conv2d(3, 3, 1), nn.ReLU())
    inner[0].load_state_dict({"weight": torch.eye(3)[..., None, None], "bias": -torch.ones(3) / 4})
    return chain(inner, *grounder, concepts=concepts, **options).fit(IMAGES)


def on_table(*grounder, **options):
    return chain(nn.ReLU(), *grounder, concepts=np.eye(3), **options).fit(TABLE)


def masker(**options):
    return nl.CausalTokenGrounder(templates=["exists"], **options)


# -- Grounders


@pytest.mark.parametrize("scope", ["all", "class"])
def test_a_table_is_grounded_in_the_planted_column(scope):
    pipe = on_table(nl.DecisionTreeGrounder(scope=scope, **QUICK))
    assert pipe[-1].rules_.used_columns == ["a"]
    assert pipe.score(uniform_table(300, "abc", seed=1)) > 0.97
    assert all(name.startswith(("a > ", "like a > ")) for name in pipe[0].predicates_["meaning"])


@pytest.mark.parametrize("options", [{}, {"flip": "predicate"}, {"classes": ["fine"]}])
def test_words_are_masked_in_a_class_without_predicates(options):
    pipe = on_texts(masker(**options))
    assert set(pipe[0].predicates_["class"]) == {"bad"}
    assert pipe[-1].top_words("fine") == []
    assert set(pipe[-1].groundings_["word"]) == (set() if "classes" in options else {"awful"})


def test_a_lexicon_keeps_few_features_of_a_wide_autoencoder(tmp_path):
    grounder = nl.LexiconGrounder(form="points", cache=tmp_path, random_state=0)
    pipe = on_texts(grounder, concepts=Wide(16_384), top_k=1)
    assert pipe[0].predicates_["concept"].tolist() == [16_381]
    assert grounder.top_words("bad", 1) == grounder.groundings_["word"].tolist() == ["awful"]
    stored = sum(path.stat().st_size for path in tmp_path.iterdir())
    assert stored < grounder.n_probes_ * 16_384  # a quarter of what all features would take


def test_regions_follow_a_concept_by_its_gradients():
    grounder = on_images(nl.CausalRegionGrounder(max_pictures=2, random_state=0), concepts=2)[-1]
    assert not grounder._guide.is_costly
    regions = grounder.regions(IMAGES[:1])
    assert regions["switched_off"].all()
    assert regions["mask"][0][1:5, 7:11].mean() > 0.5


def test_the_cache_keeps_dictionaries_apart(tmp_path, monkeypatch):
    """The two differ only in a concept that has no predicate, so the rest of the key is alike."""
    directions = [((1, 0, 0), (0, 1, 0)), ((1, 0, 0), (0, 0, 1))]
    counts = []
    for concepts in directions:
        on_texts(masker(cache=tmp_path), concepts=concepts)
        counts.append(len(list(tmp_path.iterdir())))
    assert counts[1] == 2 * counts[0]
    monkeypatch.delattr(Masking, "_compute")
    assert on_texts(masker(cache=tmp_path))[-1].top_words("bad") == ["awful"]


# -- Audits


def test_patching_moves_a_concept_only_at_its_peak():
    effects = nl.neuron_effects(on_texts(), TEXTS, random_state=0)
    assert effects.index.tolist() == ["bad"]
    assert effects.loc["bad", ["neurons", "lost", "gained"]].tolist() == [1, 1, 1]
    assert nl.report.plot_neuron_effects(effects).containers


def test_two_thresholds_on_a_concept_patch_it_once():
    pipe = on_table(layer="inner", top_k=1)
    fitted = pipe[0].fitted_predicates()
    twice = pd.concat([fitted.predicates] * 2, ignore_index=True).assign(
        name=lambda table: table.index.astype(str)
    )
    conditions = dict(zip(twice["name"], [*fitted.conditions.values()] * 2, strict=True))
    pipe[0].set_predicates(replace(fitted, predicates=twice, conditions=conditions))
    assert nl.neuron_effects(pipe[0], TABLE, random_state=0).loc["bad", "neurons"] == 1


def test_stability_counts_concepts_by_name():
    found = nl.stability(on_texts(), TEXTS, n_fits=2, random_state=0)
    assert found.index.name == "concept"
    assert found.to_dict("index") == {"awful": {"share": 1, "in_rules": True}}


def test_a_sweep_learns_each_layers_own_concepts():
    model = tiny_bert(TOKENIZER, TEXTS)
    extractor = nl.PredicateExtractor(model, tokenizer=TOKENIZER, concepts=4, random_state=0)
    sweep = nl.sweep_layers(extractor, TEXTS[:60], TEXTS[60:])
    pipe = make_pipeline(clone(extractor).set_params(layer=1), nl.DNFRuleLearner(random_state=0))
    assert sweep["layer"].tolist() == [1, 2]
    assert sweep["fidelity"][0] == pipe.fit(TEXTS[:60]).score(TEXTS[60:])
    with pytest.raises(ValueError, match="belong to one layer"):
        nl.sweep_layers(extractor.set_params(concepts=np.eye(16)), TEXTS, TEXTS)


# -- Where a concept fires


@pytest.mark.parametrize("method", ["tree", "vote", "points", "patterns"])
def test_explain_highlights_a_concepts_words(method):
    pipe, texts = on_texts(method=method), ["the <b> film was awful today", "good plot"]
    for X in (texts, pipe[0].transform(texts)):
        explanation = pipe[-1].explain(X)
        (found,), none = explanation["concepts"]
        assert (found["name"], found["words"], found["spans"]) == ("awful", ["awful"], [(17, 22)])
        assert none == []
    assert "the &lt;b&gt; film was <mark>awful</mark> today" in explanation._repr_html_()
    (bare,), _ = pipe[-1].explain(pipe[0].transform(texts).copy())["concepts"]
    assert bare == {"predicate": "c0_bad", "concept": 0, "name": "awful"}


def test_explain_outlines_where_a_concept_fires():
    pipe = on_images()
    explanation = pipe[-1].explain(IMAGES[:2])
    np.testing.assert_array_equal(explanation["concepts"][0][0]["mask"], IMAGES[0, 0] == 1)
    assert "img" in Parsed(explanation._repr_html_()).tags
    strongest = nl.top_examples(pipe, IMAGES[:2], 1)["input"].iloc[0]
    assert strongest == explanation["concepts"][0][0]["picture"]


def test_top_examples_highlight_a_concepts_words():
    examples = nl.top_examples(on_texts(), TEXTS, 2)
    assert examples["words"].tolist()[:2] == [["awful"]] * 2
    assert "<mark>awful</mark>" in examples._repr_html_()


# -- Names


@pytest.mark.parametrize("method", ["tree", "vote", "points"])
def test_a_new_name_reaches_every_step(method, tmp_path):
    pipe = on_texts(masker(lexicon=["awful"]), method=method)
    earlier, before = pipe[0].transform(TEXTS), pipe[1].rules_
    assert nl.name_concepts(nl.name_concepts(pipe, {0: "rude"}), {"rude": "insult"}) is pipe
    assert pipe[0].concepts_["name"][0] == pipe[0].predicates_["meaning"].item() == "insult"
    assert pipe[0].predicates_["name_precision"].isna().all()
    pipe[1].rules_.save(tmp_path / "rules.json")
    loaded = nl.RuleSet.load(tmp_path / "rules.json")
    assert loaded == pipe[1].rules_ == pickle.loads(pickle.dumps(pipe))[-1].hidden_rules_
    assert "insult" in str(loaded)
    assert "insult" not in str(before)
    np.testing.assert_array_equal(pipe[1].predict(earlier), before.predict(earlier))
    assert pipe[1].explain(earlier)["concepts"][0][0]["name"] == "insult"


def test_audits_and_the_report_use_a_new_name(tmp_path):
    pipe = nl.name_concepts(on_texts(), {"awful": "insult"})
    assert set(nl.top_examples(pipe, TEXTS)["meaning"]) == {"insult"}
    assert nl.report.plot_neuron(pipe[0], TEXTS).get_title().startswith("insult")
    nl.write_report(pipe, TEXTS, tmp_path / "report.html")
    assert "insult" in Parsed((tmp_path / "report.html").read_text()).text


def test_the_later_of_two_kinds_of_name_wins():
    pipe = on_images(nl.CausalRegionGrounder(max_pictures=1))
    pipe[-1].name_predicates({"c0_bad": "spot"})
    assert "spot" in str(nl.name_concepts(pipe, {1: "green"})[-1].rules_)
    assert "spot" not in str(nl.name_concepts(pipe, {0: "mark"})[-1].rules_)
    assert pipe[-1].title_of("c0_bad") == "mark (c0_bad)"


def test_bad_names_are_refused_and_change_nothing():
    pipe = on_texts()
    refused = {"share a name": {0: "x", 1: "x"}, "non-empty": {0: " "}, "nearest": {"awfu": "x"}}
    for message, names in (refused | {"no concept 2": {0: "x", 2: "y"}}).items():
        with pytest.raises(ValueError, match=message):
            nl.name_concepts(pipe, names)
    assert pipe[0].concepts_["name"][0] == "awful"
    with pytest.raises(TypeError, match="fitted with concepts"):
        nl.name_concepts(on_texts(concepts=None), {0: "x"})


# -- Copies, workers and devices


def study(**options):
    pipe = on_texts(masker(lexicon=["awful"]), concepts=Wide(5), texts=TEXTS[:18], **options)
    return [
        pickle.loads(pickle.dumps(pipe))[0].predicates_,
        pipe[-1].groundings_,
        pipe[1].explain(TEXTS[:3]),
        clone(pipe[0]).fit(TEXTS[:18]).concepts_,
    ]


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        pd.testing.assert_frame_equal(one, other, atol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
def test_other_devices_give_the_same_results(device):
    with pretending():
        found = study(device=device)
    assert_same(found, study())


def test_workers_give_the_same_results():
    with joblib.parallel_config("threading"):
        assert_same(study(n_jobs=2, batch_size=1), study())
