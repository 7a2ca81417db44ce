"""The MLPs that the benchmarks explain. The table benchmark has one for each table and fold.

Each is a file ``TABLE-FOLD.safetensors`` that holds the ``mean`` and ``scale`` of the columns, the
positions of its ``test_rows``, and the weights ``0.weight``, ``0.bias``, ``2.weight``... of
alternating linear layers and activations. Its metadata names the ``activation`` in ``torch.nn``.
"""

from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from loaders import load_table
from safetensors import safe_open
from safetensors.torch import save_file
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn

N_FOLDS = 5
# Hidden sizes and activation, after Espinosa Zarlenga et al. 2021; then epochs and batch size.
RECIPES = {
    "xor": ((64, 32, 16), "Tanh", 150, 32),
    "magic": ((64, 32, 16), "ReLU", 30, 128),
    "metabric-er": ((128, 16), "Tanh", 20, 64),
    "metabric-hist": ((128, 16), "Tanh", 20, 64),
    "letter": ((128, 64), "ELU", 40, 128),
    "adult": ((32, 16), "ReLU", 10, 128),  # this recipe and those below are our own
    "credit": ((32, 16), "ReLU", 20, 128),
    "ames": ((64, 32), "ReLU", 10, 64),
}
REGRESSORS = ("ames",)  # their labels are standardised


class Fold(NamedTuple):
    """A network that takes ``as_numbers`` of its data. Labels are numbered in sorted order."""

    network: nn.Module
    X_train: pd.DataFrame
    X_test: pd.DataFrame
    y_test: np.ndarray


class Scaled(nn.Module):
    def __init__(self, mean: torch.Tensor, scale: torch.Tensor, layers: nn.Module) -> None:
        super().__init__()
        self.mean, self.scale, self.layers = nn.Buffer(mean), nn.Buffer(scale), layers

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return self.layers((rows - self.mean) / self.scale)


def as_numbers(X: pd.DataFrame) -> pd.DataFrame:
    """Give each category a column of its own."""
    return pd.get_dummies(X, dtype="float32") if (X.dtypes == "category").any() else X


def load_fold(table: str, fold: int, folder: Path, path: Path | None = None) -> Fold:
    """Load a network from the folder, training it first if it is not there."""
    X, names = load_table(table, path)
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    y = pd.factorize(names, sort=True)[0]
    if table in REGRESSORS:
        y = ((names - names.mean()) / names.std()).to_numpy("float32")[:, None]
    file = folder / f"{table}-{fold}.safetensors"
    if not file.exists():
        _train(table, fold, as_numbers(X), y, file)
    with safe_open(file, "pt") as saved:
        state = {key: saved.get_tensor(key) for key in saved.keys()}  # noqa: SIM118
        activation = saved.metadata()["activation"]
    mean, scale, test_rows = (state.pop(key) for key in ("mean", "scale", "test_rows"))
    widths = [len(state[f"{index}.bias"]) for index in range(0, len(state), 2)]
    layers = _layers([len(mean), *widths], activation)
    layers.load_state_dict(state)
    tested = X.index.isin(test_rows.tolist())
    return Fold(Scaled(mean, scale, layers).eval(), X[~tested], X[tested], y[tested])


def _layers(widths: list[int], activation: str) -> nn.Sequential:
    layers = nn.Sequential()
    for fan_in, fan_out in pairwise(widths):
        layers.extend([nn.Linear(fan_in, fan_out), getattr(nn, activation)()])
    return layers[:-1]


def _train(table: str, fold: int, X: pd.DataFrame, y: np.ndarray, file: Path) -> None:
    hidden, activation, epochs, batch_size = RECIPES[table]
    splitter, loss, n_outputs = StratifiedKFold, nn.functional.cross_entropy, y.max() + 1
    if table in REGRESSORS:
        splitter, loss, n_outputs = KFold, nn.functional.mse_loss, 1
    train, test = list(splitter(N_FOLDS, shuffle=True, random_state=2025).split(X, y))[fold]
    rows, labels = torch.tensor(X.to_numpy("float32")[train]), torch.tensor(y[train])
    torch.manual_seed(fold)
    layers = _layers([X.shape[1], *hidden, n_outputs], activation)
    scale = rows.std(0).clamp(min=1e-6)
    if table in REGRESSORS:  # a rare category, once standardised, would throw the output far out
        scale[((rows == 0) | (rows == 1)).all(0)] = 1
    network = Scaled(rows.mean(0), scale, layers)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    for _ in range(epochs):
        for batch in torch.randperm(len(rows)).split(batch_size):
            optimizer.zero_grad()
            loss(network(rows[batch]), labels[batch]).backward()
            optimizer.step()
    extras = {"mean": network.mean, "scale": network.scale, "test_rows": torch.tensor(test)}
    file.parent.mkdir(parents=True, exist_ok=True)
    save_file(layers.state_dict() | extras, file.with_suffix(".part"), {"activation": activation})
    file.with_suffix(".part").replace(file)


def income_network(X: pd.DataFrame, y: pd.Series) -> Pipeline:
    """Train a scikit-learn MLP on Adult's raw columns."""
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    categories = make_column_selector(dtype_exclude="number")
    encoder = make_column_transformer((one_hot, categories), remainder=StandardScaler())
    return make_pipeline(encoder, MLPClassifier((32, 16), max_iter=15, random_state=0)).fit(X, y)
