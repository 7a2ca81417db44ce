"""A result never rests on a model as it used to be, or on parts of two fits."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch import NeuralNetClassifier
from torch import nn
from toys import mlp, planted_pipeline, sentences, trigger_pipeline, uniform_table

from neurologic import (
    CausalTokenGrounder,
    DecisionTreeGrounder,
    DNFRuleLearner,
    PredicateExtractor,
    SentenceCNN,
)

X = uniform_table(200).to_numpy("float32")
BY_A, BY_B = (X[:, :2] > 0).astype(np.int64).T
TEXTS = sentences(90)


def classifier():
    return MLPClassifier((8,), learning_rate_init=0.05, random_state=0)


class Net(nn.Sequential):
    def __init__(self):
        super().__init__(*mlp(5, 8, 2))


def skorch_net():
    return NeuralNetClassifier(
        Net, criterion=nn.CrossEntropyLoss, lr=1, train_split=None, verbose=0
    )


def train_further(model):
    for _ in range(60):
        model.partial_fit(X, BY_B)


@pytest.mark.parametrize(
    ("build", "change"),
    [
        (classifier, train_further),
        (classifier, lambda model: model.fit(X, BY_B)),
        (lambda: make_pipeline(StandardScaler(), classifier()), lambda one: one.fit(X + 1, BY_B)),
        (skorch_net, lambda model: model.fit(X, BY_B)),
    ],
)
def test_scores_follow_a_model_that_is_trained_again(build, change):
    model = build().fit(X, BY_A)
    pipe = make_pipeline(PredicateExtractor(model), DNFRuleLearner(random_state=0)).fit(X)
    before = model.predict(X)
    change(model)
    assert np.mean(model.predict(X) == before) < 0.7
    assert pipe[0].transform(X).provenance.predictions.tolist() == model.predict(X).tolist()
    assert pipe.score(X) == np.mean(pipe.predict(X) == model.predict(X))


def test_a_cnn_that_is_fitted_again_is_read_with_its_new_words():
    cnn = SentenceCNN(max_epochs=8, random_state=0).fit(TEXTS, ["awful" in t for t in TEXTS])
    extractor = PredicateExtractor(cnn).fit(TEXTS)
    cnn.fit(TEXTS[::-1], ["good" in text for text in TEXTS[::-1]])
    assert extractor.transform(TEXTS).provenance.predictions.tolist() == cnn.predict(TEXTS).tolist()


def test_a_model_that_has_become_another_is_refused():
    model = classifier().fit(X, BY_A)
    extractor = PredicateExtractor(model).fit(X)
    model.set_params(hidden_layer_sizes=(9,)).fit(X, BY_A)
    with pytest.raises(ValueError, match="has 9 neurons here, but had 8"):
        extractor.transform(X)
    model.fit(X, BY_A + BY_B)
    with pytest.raises(ValueError, match="classes are now"):
        extractor.transform(X)


def interrupt(*_, **__):
    raise KeyboardInterrupt


def table_pipeline(column):
    grounder = DecisionTreeGrounder(synthetic_rows=0, effort=0, random_state=0)
    return planted_pipeline(lambda rows: rows[:, column] > 0, grounder)


def word_pipeline(trigger):
    return trigger_pipeline(CausalTokenGrounder(templates=["exists"]), trigger=trigger)


@pytest.mark.parametrize(
    ("reads_text", "step", "late_call"),
    [
        (False, 0, "predicates.predicate_set.PredicateSet.tabulate"),
        (False, 1, "rules.base.RuleClassifier._rule_set"),
        (False, 2, "rules.base.RuleClassifier._rule_set"),
        (True, 2, "rules.base.RuleClassifier._rule_set"),
    ],
)
def test_an_interrupted_refit_changes_nothing(reads_text, step, late_call, monkeypatch):
    first, second, rows = table_pipeline(0), table_pipeline(1), X
    if reads_text:
        first, second, rows = word_pipeline("awful"), word_pipeline("good"), TEXTS
    fitted = clone(first).fit(rows)[step]
    before = dict(vars(fitted))
    other = clone(second)[:step].fit_transform(rows) if step else rows[::2]
    monkeypatch.setattr(f"neurologic.{late_call}", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fitted.fit(other)
    assert vars(fitted).keys() == before.keys()
    assert [name for name in before if getattr(fitted, name) is not before[name]] == []


def test_an_interrupted_cnn_keeps_its_last_whole_fit(monkeypatch):
    cnn = SentenceCNN(max_epochs=3, random_state=0).fit(TEXTS, ["awful" in t for t in TEXTS])
    expected = cnn.predict_proba(TEXTS)
    monkeypatch.setattr(SentenceCNN, "_train_epoch", interrupt)
    with pytest.raises(KeyboardInterrupt):
        cnn.fit(TEXTS[::-1], np.arange(90) % 3)
    np.testing.assert_array_equal(cnn.predict_proba(TEXTS), expected)


def test_a_grounder_is_not_measured_on_another_fits_predicates():
    pipe = table_pipeline(0).fit(X)
    table = pipe[:-1].fit_transform(X[::2], BY_A[::2] & BY_B[::2])  # and then Ctrl-C
    with pytest.raises(ValueError, match="Refit the DecisionTreeGrounder"):
        pipe[-1].evaluate(table)
