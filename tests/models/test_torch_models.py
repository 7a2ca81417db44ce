import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from skorch import NeuralNetClassifier
from torch import nn
from toys import identity_network, mlp, uniform_table

from neurologic import PredicateExtractor, list_layers
from neurologic.models.runtime import devices

pytestmark = pytest.mark.filterwarnings("ignore:.*(sorted order|Maximum iterations)")
X = torch.randn(40, 4, generator=torch.Generator().manual_seed(0))
Y = np.arange(40) % 2


def activations(model, rows=X, **options):
    found = PredicateExtractor(model, **options).fit(rows, Y).activations(rows)
    return torch.tensor(found)


class Custom(nn.Module):
    """One ReLU module used twice, and a layer that is never used."""

    def __init__(self):
        super().__init__()
        self.spare = nn.Tanh()
        self.one = nn.Linear(4, 6)
        self.relu = nn.ReLU(inplace=True)
        self.two = nn.Linear(6, 5)
        self.head = nn.Linear(5, 2)

    def forward(self, x):
        return self.head(self.relu(self.two(self.relu(self.one(x)))))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(3, 5), nn.Linear(5, 2)

    def forward(self, x):
        return self.head(self.lstm(x.transpose(0, 1))[0][-1])


@pytest.mark.parametrize(("layer", "depth"), [(1, 2), (2, 4), (-1, 4), (-2, 2), ("2", 3)])
def test_layers_by_number_and_name(layer, depth):
    network = mlp(4, 6, 5, 2)
    torch.testing.assert_close(activations(network, layer=layer), network[:depth](X))


def test_shared_and_in_place_activations():
    network = Custom()
    assert list_layers(network)["name"].tolist() == ["two:input", "head:input"]
    torch.testing.assert_close(activations(network, layer=1), network.one(X).relu())
    torch.testing.assert_close(activations(network, layer="one"), network.one(X))


@pytest.mark.parametrize(
    ("model", "layer", "message"),
    [
        (Custom(), "relu", "ran 2 times"),
        (Custom(), "spare", "never ran"),
        (Custom(), "haed", "Did you mean 'head'"),
    ],
)
def test_layers_that_cannot_be_read(model, layer, message):
    with pytest.raises(ValueError, match=message):
        activations(model, layer=layer)


@pytest.mark.parametrize(("pooling", "reduce"), [(None, torch.mean), ("max", torch.amax)])
def test_convolutions_pool_over_space(pooling, reduce):
    images = torch.randn(40, 1, 6, 6)
    network = nn.Sequential(nn.Conv2d(1, 3, 3), nn.ReLU(), nn.Flatten(), nn.Linear(48, 2))
    expected = reduce(network[:2](images), (2, 3))
    torch.testing.assert_close(activations(network, images, pooling=pooling), expected)
    torch.testing.assert_close(
        activations(network, images, pooling=pooling, layer="3:input"), expected
    )


def test_sequences_pool_over_time_whatever_their_layout():
    signal = torch.randn(40, 3, 7)
    conv = nn.Sequential(nn.Conv1d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(20, 2))
    torch.testing.assert_close(activations(conv, signal), conv[:2](signal).mean(2))
    network, steps = Recurrent(), torch.randn(40, 40, 3)
    expected = network.lstm(steps.transpose(0, 1))[0].mean(0)
    torch.testing.assert_close(activations(network, steps, layer="lstm", batch_size=40), expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_input_takes_the_models_dtype(dtype):
    network = mlp(4, 6, 2).to(dtype)
    torch.testing.assert_close(activations(network).to(dtype), network[:2](X.to(dtype)))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("activation", ["relu", "logistic"])
def test_mlp_classifier_pipeline(n_classes, activation):
    frame = uniform_table(150).assign(kind=["u", "v", "w"] * 50)
    y = pd.cut(frame["a"], n_classes, labels=list("xyz")[:n_classes]).astype(str)
    encode = make_column_transformer((OneHotEncoder(), ["kind"]), remainder=StandardScaler())
    classifier = MLPClassifier((6, 5), activation=activation, solver="lbfgs", random_state=0)
    model = make_pipeline(encode, classifier).fit(frame, y)
    extractor = PredicateExtractor(model, layer=1)
    assert (
        extractor.fit_transform(frame).provenance.predictions.tolist()
        == model.predict(frame).tolist()
    )
    linear = encode.transform(frame) @ classifier.coefs_[0] + classifier.intercepts_[0]
    expected = linear.clip(min=0) if activation == "relu" else 1 / (1 + np.exp(-linear))
    np.testing.assert_allclose(extractor.activations(frame), expected, atol=1e-9)


def test_mlp_classifier_gets_its_columns_by_name():
    frame = uniform_table(100)
    model = MLPClassifier((4,), solver="lbfgs", random_state=0).fit(frame, frame["a"] > 0)
    table = PredicateExtractor(model).fit_transform(frame[list("edcba")])
    assert table.provenance.predictions.tolist() == model.predict(frame).tolist()


def test_skorch():
    net = NeuralNetClassifier(
        mlp(4, 6, 2), criterion=nn.CrossEntropyLoss, lr=0.5, train_split=None, verbose=0
    )
    net.fit(X, (X[:, 0] > 0).long())
    table = PredicateExtractor(net).fit_transform(X)
    assert table.provenance.predictions.tolist() == net.predict(X).tolist()


class ByColumn(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.body = nn.Embedding(3, 2), mlp(3, 6, 2)

    def forward(self, size, kind):
        return self.body(torch.cat([size, self.table(kind[:, 0])], 1))


class Lenient(Custom):
    def forward(self, x=None, **_):
        return super().forward(x)


def test_skorch_on_a_data_frame():
    frame = pd.DataFrame({"kind": np.arange(40) % 3, "size": X[:, 0].numpy()})
    options = {"criterion": nn.CrossEntropyLoss, "lr": 0.5, "train_split": None, "verbose": 0}
    options["max_epochs"] = 100
    torch.manual_seed(0)
    y = (X[:, 0] > 0).long()
    net = NeuralNetClassifier(ByColumn, **options).fit(frame, y)
    table = PredicateExtractor(net).fit_transform(frame)
    assert table.provenance.predictions.tolist() == net.predict(frame).tolist()
    net = NeuralNetClassifier(Lenient, **options).fit(X, y)  # names only for the rules
    table = PredicateExtractor(net).fit_transform(pd.DataFrame(X.numpy(), columns=list("abcd")))
    assert table.provenance.predictions.tolist() == net.predict(X).tolist()


def test_frozen_estimators():
    rows, y = X.numpy(), X[:, 0].numpy() > 0
    inner = MLPClassifier((4,), solver="lbfgs", random_state=0)
    model = make_pipeline(StandardScaler(), inner).fit(rows, y)
    for frozen in (FrozenEstimator(model), make_pipeline(*map(FrozenEstimator, model))):
        table = PredicateExtractor(frozen).fit_transform(rows)
        assert table.provenance.predictions.tolist() == model.predict(rows).tolist()


def test_models_that_cannot_be_explained():
    for unfitted in (MLPClassifier(), NeuralNetClassifier(mlp(4, 2))):
        with pytest.raises(NotFittedError, match="Train it before"):
            PredicateExtractor(unfitted).fit(X)
    with pytest.raises(TypeError, match="Cannot read the layers of a LogisticRegression"):
        PredicateExtractor(LogisticRegression().fit(X, Y)).fit(X)


def test_a_fit_on_any_device_pickles_for_the_cpu(device):
    extractor = PredicateExtractor(mlp(4, 6, 2).to(device)).fit(X, Y)
    loaded = pickle.loads(pickle.dumps(extractor))
    assert devices.device_of(loaded.model).type == "cpu"
    assert loaded.model is loaded._predicate_set.predictor.network.module
    assert loaded.transform(X).equals(extractor.transform(X))


def test_a_pickle_whose_gpu_is_gone_runs_on_the_cpu():
    rows = [[-1.0], [1.0]]
    extractor = PredicateExtractor(identity_network(), top_k=1).fit(rows)
    extractor._predicate_set.predictor.network.devices = [torch.device("cuda:99")]
    with pytest.warns(UserWarning, match="ran on cuda:99"):
        loaded = pickle.loads(pickle.dumps(extractor))
    assert loaded.transform(rows).to_numpy().tolist() == [[True, False], [False, True]]


def test_running_elsewhere_moves_a_copy():
    network = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    moved = devices.on_device(network, torch.device("meta"))
    assert {tensor.device.type for tensor in moved.state_dict().values()} == {"meta"}
    assert {tensor.device.type for tensor in network.state_dict().values()} == {"cpu"}
