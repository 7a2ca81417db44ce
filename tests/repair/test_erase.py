"""An erased model against the same edit made by hand, and through everything that users do."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from pretend_device import DEVICES, pretending
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from torch.nn.utils import prune
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close
from torch.utils.hooks import RemovableHandle
from toys import a_and_b, mlp, sentences, tiny_bert, uniform_table, word_tokenizer

from neurologic import PredicateExtractor, SentenceCNN, erase
from neurologic.targets import Bands

pytestmark = pytest.mark.filterwarnings("ignore")
N = 4
generator = torch.Generator().manual_seed(0)
ROWS, SIGNALS, IMAGES = (torch.randn(40, *[N] * axes, generator=generator) for axes in (1, 2, 3))
Y = np.arange(40) % 2
DIRECTIONS = {"sum": [0.6, 0.8, 0, 0], "difference": [0.8, -0.6, 0, 0]}
TABLE = uniform_table(120)


def fitted(model, rows=ROWS, **options):
    return PredicateExtractor(model, **options).fit(rows, Y[: len(rows)])


@pytest.fixture
def extractor():
    return fitted(mlp(N, N, 2), layer="0", concepts=DIRECTIONS)


def test_a_concept_is_subtracted_and_the_rest_is_kept(extractor):
    model = extractor.model
    before = copy.deepcopy(model)
    erased = erase(extractor, "sum")
    codes = torch.tensor(extractor.activations(ROWS)[:, :1])
    assert codes.any()
    assert_close(erased(ROWS), model[1:](model[0](ROWS) - codes * torch.tensor(DIRECTIONS["sum"])))
    assert type(erased) is nn.Sequential
    for tensor in erased.state_dict().values():
        tensor.zero_()
    assert torch.equal(model(ROWS), before(ROWS))
    assert erase(extractor, []).state_dict().keys() == model.state_dict().keys()


def test_positions_and_names(extractor):
    outputs = erase(extractor, [1])(ROWS)
    for name in ("difference", "c1", np.array([1, 1])):
        assert torch.equal(erase(extractor, name)(ROWS), outputs)
    neurons = fitted(extractor.model)
    name, neuron = neurons.predicates_.loc[0, ["name", "neuron"]]
    assert torch.equal(erase(neurons, name)(ROWS), erase(neurons, neuron)(ROWS))
    with pytest.raises(ValueError, match=r"named 'diference'\. The nearest are \['difference'"):
        erase(extractor, "diference")
    with pytest.raises(ValueError, match=r"no concept 2\. They run from 0 to 1"):
        erase(extractor, 2)
    with pytest.raises(TypeError, match="position or its name"):
        erase(extractor, [True, False])
    with pytest.raises(TypeError, match="has a model"):
        erase(fitted(None), 0)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.GRU(N, N), nn.Linear(N, 2)

    def forward(self, x, mask=1):
        packed = pack_padded_sequence(x, 1 + x[:, :, 0].argmax(1).cpu(), True, enforce_sorted=False)
        return self.head(mask * pad_packed_sequence(self.rnn(packed)[0])[0].sum(0))


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(N, N, 1), nn.Linear(N**3, 2)

    def forward(self, x, mask=1):
        maps = self.conv(x) if isinstance(mask, int) else self.conv(x) * mask[:, None, None]
        return self.head(maps.view(len(x), -1))


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.cell, self.head = nn.Linear(N, N), nn.Linear(N, N), nn.Linear(N, 2)

    def forward(self, x, mask=1):
        return self.head(mask * self.cell(self.cell(self.first(x))))


@pytest.mark.parametrize(
    ("kind", "rows", "layer"),
    [
        (Recurrent, SIGNALS, "rnn"),
        (Convolutional, IMAGES, "conv"),
        (Convolutional, IMAGES, "head:input"),
        (Twice, ROWS, "cell:2"),
    ],
)
def test_a_neuron_is_zero_at_every_position(kind, rows, layer):
    torch.manual_seed(0)
    model = kind()
    erased = pickle.loads(pickle.dumps(erase(fitted(model, rows, layer=layer), 1)))
    for batch in (rows, rows[:1]):
        assert_close(erased(batch), model(batch, mask=torch.tensor([1, 0, 1, 1])))


def test_a_run_that_cannot_be_counted_is_refused():
    with pytest.raises(RuntimeError, match=r"Call model\(x\)"):
        erase(fitted(Twice(), layer="cell:2"), 1).forward(ROWS)
    with pytest.raises(ValueError, match="which run will be its last"):
        erase(fitted(Twice(), layer=1), 1)


def test_a_copy_that_would_run_the_original_is_refused(extractor):
    forward = extractor.model.forward
    extractor.model.forward = lambda x: forward(x)
    with pytest.raises(TypeError, match="would still run the original"):
        erase(extractor, "sum")


def test_it_trains_further_even_if_pruned_and_made_in_inference_mode():
    model = mlp(N, N, 2)
    prune.identity(model[0], "weight")
    extractor = fitted(model, layer="0")
    model(ROWS)
    with torch.inference_mode():
        erased = erase(extractor, 1)
    erased.train()(ROWS).sum().backward()
    assert erased[0].weight_orig.grad.any(1).tolist() == [True, False, True, True]
    assert model[0].weight_orig.grad is None


def test_it_is_explained_and_erased_again_in_a_new_process(monkeypatch):
    monkeypatch.setattr(RemovableHandle, "next_id", 0)
    extractor = fitted(mlp(N, N, 2), layer="0")
    monkeypatch.setattr(RemovableHandle, "next_id", 1)  # the id of a new process's second hook
    stored = pickle.dumps(erase(extractor, 1))
    monkeypatch.setattr(RemovableHandle, "next_id", 0)
    again = fitted(pickle.loads(stored), layer="0")
    assert_allclose(again.activations(ROWS), extractor.activations(ROWS) * [1, 0, 1, 1])
    assert torch.equal(erase(again, 2)(ROWS), erase(extractor, [1, 2])(ROWS))


def test_weights_load_only_into_a_model_with_the_same_erasure(extractor):
    torch.save(erase(extractor, "sum").half().state_dict(), file := io.BytesIO())
    weights = torch.load(io.BytesIO(file.getvalue()))
    erase(extractor, "sum").load_state_dict(weights)
    with pytest.raises(RuntimeError, match="load_into_the_model_that_erase_returns"):
        mlp(N, N, 2).load_state_dict(weights)
    with pytest.raises(RuntimeError, match="other concepts were erased"):
        erase(extractor, "difference").load_state_dict(weights, strict=False)


@pytest.mark.parametrize("device", DEVICES)
def test_it_moves_between_devices_and_dtypes(device, extractor):
    erased = erase(extractor, "sum")
    expected = erased(ROWS)
    assert_close(copy.deepcopy(erased).double()(ROWS.double()).float(), expected)
    with pretending(), torch.no_grad():
        moved = copy.deepcopy(erased).to(device)
        assert_close(moved(ROWS.to(device)).cpu(), expected)
        on_device = fitted(extractor.model.to(device), layer="0", concepts=DIRECTIONS)
        assert_close(erase(on_device, "sum")(ROWS.to(device)).cpu(), expected)


def test_a_hugging_face_model_in_padded_batches_and_in_a_pipeline(tmp_path):
    from transformers import pipeline

    texts, tokenizer = sentences(20), word_tokenizer()
    model = tiny_bert(tokenizer, texts)
    classifier = pipeline("text-classification", model, tokenizer=tokenizer, device="cpu")
    erased = erase(PredicateExtractor(classifier, layer=1).fit(texts), [0, 3])
    by_hand = copy.deepcopy(model)
    for weight in by_hand.bert.encoder.layer[0].output.LayerNorm.parameters():
        weight.data[[0, 3]] = 0
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    expected = by_hand(**batch).logits
    assert_close(pickle.loads(pickle.dumps(erased.model))(**batch).logits, expected)
    scores = torch.tensor([result["score"] for result in erased(texts)])
    assert_close(scores, expected.softmax(1).amax(1))
    for saver in (erased, erased.model, erased.model.bert):
        with pytest.raises(TypeError, match=r"torch\.save"):
            saver.save_pretrained(tmp_path)
    model.save_pretrained(tmp_path)


LABELS = {
    "binary": np.where(a_and_b(TABLE), "yes", "no"),
    "multiclass": np.digitize(TABLE["a"], [-0.3, 0.3]),
    "multilabel": (TABLE[["a", "b"]] > 0).to_numpy(),
}


@pytest.mark.parametrize("task", LABELS)
def test_an_mlp_classifier(task):
    model = make_pipeline(StandardScaler(), MLPClassifier((6,), solver="lbfgs", random_state=0))
    model.set_output(transform="pandas").fit(TABLE, LABELS[task])
    target = (lambda output: output) if task == "multilabel" else None
    erased = erase(PredicateExtractor(model, target=target).fit(TABLE), [0, 2])
    erased = pickle.loads(pickle.dumps(erased))
    assert not np.allclose(erased.predict_proba(TABLE), model.predict_proba(TABLE))
    model[-1].coefs_[1][[0, 2]] = 0
    assert_allclose(erased.predict_proba(TABLE), model.predict_proba(TABLE), atol=1e-9)
    assert_array_equal(erased.predict(TABLE), model.predict(TABLE))
    activations = PredicateExtractor(erased, target=target).fit(TABLE).activations(TABLE)
    assert not activations[:, [0, 2]].any()
    for train in (erased.fit, erased[-1].fit, erased[-1].partial_fit):
        with pytest.raises(TypeError, match="as if nothing were erased"):
            train(TABLE, LABELS[task])


def test_wrappers_around_an_mlp():
    rows, y = sparse.csr_array(TABLE.to_numpy()), LABELS["binary"]
    network = MLPRegressor(hidden_layer_sizes=(6,), solver="lbfgs", max_iter=20, random_state=0)
    model = TransformedTargetRegressor(network, transformer=StandardScaler()).fit(rows, TABLE["a"])
    erased = erase(PredicateExtractor(model, target=Bands([0.0])).fit(rows), 1)
    model.regressor_.coefs_[1][1] = 0
    assert_allclose(erased.predict(rows), model.predict(rows))

    network = MLPClassifier((6,), solver="lbfgs", max_iter=20, random_state=0).fit(rows, y)
    model = CalibratedClassifierCV(FrozenEstimator(network)).fit(rows, y)
    erased = erase(PredicateExtractor(model).fit(rows), 1)
    network.coefs_[1][1] = 0
    assert_allclose(erased.predict_proba(rows), model.predict_proba(rows))


def test_estimators_with_a_torch_module_keep_it_through_partial_fit():
    from skorch import NeuralNetClassifier

    net = NeuralNetClassifier(mlp(N, N, 2), criterion=nn.CrossEntropyLoss, max_epochs=1, verbose=0)
    cnn = SentenceCNN(max_epochs=1, verbose=False, random_state=0)
    for model, rows in ((net, ROWS.numpy()), (cnn, sentences(40))):
        extractor = fitted(model.fit(rows, Y), rows)
        neuron = extractor.activations(rows).sum(0).argmax()
        before = model.predict_proba(rows)
        erased = pickle.loads(pickle.dumps(erase(extractor, neuron))).partial_fit(rows, Y)
        assert not fitted(erased, rows).activations(rows)[:, neuron].any()
        assert_array_equal(model.predict_proba(rows), before)
        with pytest.raises(TypeError, match="partial_fit"):
            erased.fit(rows, Y)
