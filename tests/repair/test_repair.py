"""Refitting and the before-and-after view, on a network that leans on a planted shortcut.

Its hidden layer is its input: the true cause, the shortcut, and a noisy trace of the shortcut.
"""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from pretend_device import pretending
from sklearn.neural_network import MLPClassifier
from torch import nn
from toys import Parsed, sentences, word_tokenizer

from neurologic import PredicateExtractor, erase, evaluate_repair
from neurologic.targets import Groups

pytestmark = pytest.mark.filterwarnings("ignore")
NAMES = ["cat", "<b>horse"]


def rows_with(rates, trace=3.0, count=2000):
    """``rates`` says how often each class has the shortcut."""
    rng = np.random.default_rng(0)
    y = np.arange(count) % 2
    has = rng.random(count) < np.take(rates, y)
    noise = rng.normal(size=(2, count))
    return np.float32([4 * y - 2 + noise[0], has, trace * has + noise[1]]).T, y, has


def leaning(n_outputs=2, *after):
    """Class 1 where cause + 8 * shortcut > 3, which the cause alone rarely reaches."""
    head = nn.Linear(3, n_outputs)
    head.weight.data = torch.tensor([[0.0, 0, 0], [1, 8, 0]])[-n_outputs:]
    head.bias.data = torch.tensor([0.0, -3])[-n_outputs:]
    return nn.Sequential(nn.Identity(), head, *after)


TRAIN, Y_TRAIN, _ = rows_with([0, 0.9])
TEST, Y_TEST, HAS = rows_with([0.5, 0.5], count=400)


def extractor_of(model, **options):
    return PredicateExtractor(model, layer="0", class_names=NAMES, **options).fit(TRAIN)


def accuracy(model):
    predictions = PredicateExtractor(model, layer="0").fit(TEST).network_predictions(TEST)
    return np.mean(predictions == Y_TEST)


@pytest.mark.parametrize(
    "model", [leaning(), leaning(2, nn.LogSoftmax(1)), leaning(1, nn.Sigmoid())]
)
def test_a_refit_learns_the_class_and_not_the_trace(model):
    extractor = extractor_of(model)
    assert accuracy(erase(extractor, 1)) < 0.65
    refitted = erase(extractor, 1, X=TRAIN, y=np.take(NAMES, Y_TRAIN))
    assert accuracy(refitted) > 0.95
    assert abs(refitted[1].weight[-1, 2]) < 0.1
    assert accuracy(erase(extractor, [], X=TRAIN, y=Y_TRAIN)) < 0.8
    assert model[1].weight[-1].tolist() == [1, 8, 0]


def test_a_refit_allows_for_what_a_mark_hides():
    """A mark replaces half of a row's pixels. Without them, a horse must not be the default."""

    def images_with(rates):
        rng = np.random.default_rng(0)
        y = np.arange(1200) % 2
        images = np.zeros((1200, 2, 4, 4), dtype=np.float32)
        images[:, 0] = (3 - 2 * y + rng.normal(0, 0.3, 1200))[:, None, None]
        images[rng.random(1200) < np.take(rates, y), :, :2] = np.array([0, 1])[:, None, None]
        return torch.from_numpy(images), y

    head = nn.Linear(2, 2)
    head.weight.data, head.bias.data = torch.tensor([[0.0, 0], [-1, 20]]), torch.zeros(2)
    model = nn.Sequential(nn.Identity(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
    X, y = images_with([0, 0.9])
    refitted = erase(PredicateExtractor(model, layer="0").fit(X), 1, X=X, y=y)
    marked, _ = images_with([1, 1])
    assert refitted(marked).argmax(1).eq(torch.tensor(y)).float().mean() > 0.9


def test_a_refit_of_an_mlp_and_on_a_device_give_the_same_weights():
    expected = erase(extractor_of(leaning()), 1, X=TRAIN, y=Y_TRAIN)(torch.tensor(TEST)).detach()
    mlp = MLPClassifier((3,), activation="identity", max_iter=1).fit(TRAIN, Y_TRAIN)
    mlp.coefs_ = [np.eye(3), np.array([[1.0], [8], [0]])]
    mlp.intercepts_ = [np.zeros(3), np.array([-3.0])]
    refitted = erase(PredicateExtractor(mlp).fit(TRAIN), 1, X=TRAIN, y=Y_TRAIN)
    assert refitted.predict_proba(TEST) == pytest.approx(expected.softmax(1).numpy(), abs=1e-3)
    with pretending(), torch.no_grad():
        refitted = erase(extractor_of(leaning().to("mps")), 1, X=TRAIN, y=Y_TRAIN)
        assert torch.allclose(refitted(torch.tensor(TEST).to("mps")).cpu(), expected)


def test_a_refit_of_a_head_that_has_no_bias_and_scores_every_token():
    from transformers import GPT2Config, GPT2ForSequenceClassification

    texts, tokenizer = sentences(60), word_tokenizer()
    torch.manual_seed(0)
    sizes = {"vocab_size": len(tokenizer), "n_embd": 16, "n_layer": 1, "n_head": 1}
    model = GPT2ForSequenceClassification(GPT2Config(**sizes, pad_token_id=0)).eval()
    y = np.array([len(text.split()) > 5 for text in texts], dtype=int)
    extractor = PredicateExtractor(model, tokenizer=tokenizer).fit(texts, y)
    found = evaluate_repair(extractor, erase(extractor, 0, X=texts, y=y), texts, y)
    assert found.loc["all", "after"] > max(found.loc["all", "before"], 0.7)


def test_a_refit_that_cannot_work_is_refused():
    extractor = extractor_of(leaning())
    with pytest.raises(ValueError, match="both X and y"):
        erase(extractor, 1, X=TRAIN)
    with pytest.raises(ValueError, match=r"no rows of \['cat'\]"):
        erase(extractor, 1, X=TRAIN, y=np.ones_like(Y_TRAIN))
    with pytest.raises(TypeError, match="one plain nn"):
        erase(extractor_of(leaning(2, nn.ReLU())), 1, X=TRAIN, y=Y_TRAIN)
    grouped = PredicateExtractor(leaning(), layer="0", target=Groups({"a": [1], "b": [0]}))
    with pytest.raises(ValueError, match="target defines others"):
        erase(grouped.fit(TRAIN), 1, X=TRAIN, y=Y_TRAIN)


def test_the_view_counts_as_by_hand_and_warns():
    extractor = extractor_of(leaning())
    found = evaluate_repair(extractor, erase(extractor, 1), TEST, Y_TEST)
    before, after = TEST[:, 0] + 8 * HAS > 3, TEST[:, 0] > 3
    outcomes = np.column_stack([before == Y_TEST, after == Y_TEST, before != after])
    subsets = [Y_TEST >= 0, HAS, ~HAS, Y_TEST == 0, Y_TEST == 1]
    assert_array_equal(found, [[mask.sum(), *outcomes[mask].mean(0)] for mask in subsets])
    harmed, decodable = found.attrs["warnings"]
    assert harmed.startswith("Accuracy on class <b>horse fell from")
    assert found.attrs["decodable"] == pytest.approx(0.98, abs=0.02)  # the trace is 3 sigma
    for shown in (repr(found), Parsed(found._repr_html_()).text):
        assert harmed in shown
        assert decodable in shown


def test_a_concept_that_only_its_class_gives_away_is_gone():
    extractor = extractor_of(leaning())
    rows, y, has = rows_with([0.1, 0.9], trace=0, count=400)
    erased = erase(extractor, 1)
    assert evaluate_repair(extractor, erased, rows, y, has_concept=has).attrs["decodable"] < 0.65
    found = evaluate_repair(extractor, erased, rows, y, has_concept=y == 1)
    assert "Too few rows" in found.attrs["warnings"][-1]
    with pytest.raises(ValueError, match="True or False for each of the 400 rows"):
        evaluate_repair(extractor, erased, rows, y, has_concept=[3, 5])
    with pytest.raises(ValueError, match="the model that erase made"):
        evaluate_repair(extractor, extractor.model, rows, y)
