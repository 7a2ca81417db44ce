"""A predictor stands by itself, and knows the kind of its input."""

import numpy as np
import pandas as pd
import pytest
import torch
from toys import identity_network, sentences, tiny_bert, word_tokenizer

from neurologic import PredicateExtractor
from neurologic.data.input_kind import InputKind
from neurologic.data.inputs import as_inputs
from neurologic.predicates.extractor import fit_predicates, run_model
from neurologic.predicates.forward_pass import forward_pass
from neurologic.targets import Bands

X = np.array([[-3.0], [-1.0], [2.0], [4.0]])
PAIRS = [("a good film", "we saw it"), ("awful", "today")]


def test_a_model_without_hidden_layers_can_be_queried():
    model = torch.nn.Linear(1, 1)
    model.load_state_dict({"weight": torch.tensor([[2.0]]), "bias": torch.zeros(1)})
    run = forward_pass(model, X, target=Bands([1]), class_names=["low", "high"])
    assert run.layers == run.activations == []
    assert run.predictor.query([[0.4], [0.6]]).predictions.tolist() == ["low", "high"]


def test_a_text_model_predicts_the_same_without_a_layer():
    tokenizer, texts = word_tokenizer(), sentences(20)
    model = tiny_bert(tokenizer, texts)
    predictor = forward_pass(model, texts, tokenizer=tokenizer).predictor
    fitted = PredicateExtractor(model, tokenizer=tokenizer).fit(texts)._predicate_set
    assert predictor.input_kind is fitted.input_kind is InputKind.TEXTS
    np.testing.assert_allclose(predictor.query(texts).margins, fitted.query(texts).margins)


def test_part_of_a_pass_gives_the_truth_table_of_a_fit_on_those_rows():
    extractor, indices = PredicateExtractor(identity_network(), top_k=1), np.array([0, 2, 3])
    _, table = fit_predicates(extractor, run_model(extractor, X, None, [-1]).take(indices))
    assert table.equals(extractor.fit_transform(X[indices]))
    assert table.provenance.predictions.tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("rows", "takes_images", "has_tokenizer", "kind"),
    [
        (X, False, False, InputKind.TABLE),
        ([{"age": 3}], False, False, InputKind.TABLE),
        (["cat.png"], False, False, InputKind.TEXTS),
        (["cat.png"], True, False, InputKind.IMAGES),
        (PAIRS, False, True, InputKind.TEXT_PAIRS),
        (pd.DataFrame(PAIRS), False, False, InputKind.TABLE),
        (np.zeros((2, 1, 50)), False, False, InputKind.OTHER),
    ],
)
def test_input_kinds(rows, takes_images, has_tokenizer, kind):
    rows = as_inputs(rows)
    assert InputKind.of(rows, takes_images=takes_images, has_tokenizer=has_tokenizer) is kind
