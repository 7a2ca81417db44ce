"""Audit a network with category embeddings on the Adult census table, from start to finish.

python benchmarks/audit_adult.py [--report adult-report.html]
"""

import argparse
import time
from pathlib import Path

import pandas as pd
import torch
from loaders import load_table
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline, make_pipeline
from torch import Tensor, nn

import neurologic as nl

CLASSES = ["<=50K", ">50K"]
# What an applicant cannot be asked to change.
FIXED = ["age", "race", "sex", "native-country", "fnlwgt", "marital-status", "relationship"]


class Encoder:
    """From raw rows to the two arguments of the network: category codes, and scaled numbers."""

    def __init__(self, X: pd.DataFrame) -> None:
        numbers = X.select_dtypes("number")
        self.mean, self.spread = numbers.mean(), numbers.std()
        self.levels = {
            name: pd.Index(X[name].dropna().unique()) for name in X if name not in numbers
        }

    def __call__(self, X: pd.DataFrame) -> tuple[Tensor, Tensor]:
        codes = {name: known.get_indexer(X[name]) + 1 for name, known in self.levels.items()}
        numbers = (X[self.mean.index] - self.mean) / self.spread
        return torch.tensor(pd.DataFrame(codes).to_numpy()), torch.tensor(numbers.to_numpy("f4"))


class IncomeNet(nn.Module):
    def __init__(self, encoder: Encoder, width: int = 8) -> None:
        super().__init__()
        sizes = [len(known) + 1 for known in encoder.levels.values()]  # 0 is for a missing value
        self.embeddings = nn.ModuleList(nn.Embedding(size, width) for size in sizes)
        inputs = width * len(sizes) + len(encoder.mean)
        self.body = nn.Sequential(nn.Linear(inputs, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU())
        self.head = nn.Linear(64, len(CLASSES))

    def forward(self, codes: Tensor, numbers: Tensor) -> Tensor:
        embedded = [embed(own) for embed, own in zip(self.embeddings, codes.T, strict=True)]
        return self.head(self.body(torch.cat([*embedded, numbers], dim=1)))


def train(encoder: Encoder, X: pd.DataFrame, y: pd.Series, epochs: int = 6) -> nn.Module:
    torch.manual_seed(0)
    network, (codes, numbers) = IncomeNet(encoder), encoder(X)
    labels = torch.tensor(pd.Index(CLASSES).get_indexer(y))
    optimizer = torch.optim.AdamW(network.parameters(), lr=2e-3)
    for _ in range(epochs):
        for batch in torch.randperm(len(X)).split(256):
            optimizer.zero_grad()
            logits = network(codes[batch], numbers[batch])
            nn.functional.cross_entropy(logits, labels[batch]).backward()
            optimizer.step()
    return network


def explainer(network: nn.Module, encoder: Encoder) -> Pipeline:
    return make_pipeline(
        nl.PredicateExtractor(network, preprocessor=encoder, class_names=CLASSES),
        nl.DNFRuleLearner(random_state=0),
        nl.DecisionTreeGrounder(max_clauses=5, max_length=4, random_state=0),
    )


def audit(
    pipe: Pipeline,
    X_train: pd.DataFrame,
    X: pd.DataFrame,
    y_train: pd.Series,
    y: pd.Series,
    path: Path,
) -> None:
    show("The rules", pipe.fit(X_train)[-1].rules_)
    measures = ["rows", "fidelity", "fidelity_low", "fidelity_high", "accuracy"]
    show("How faithful are they?", nl.evaluate(pipe, X, y)[measures])
    by_group = nl.evaluate(pipe, X, y, by=["sex", "race"])
    show("For whom?", by_group.xs("refined rules", level="stage")[measures])

    slices = nl.error_slices(pipe, X, y, random_state=0).set_index("where")
    show("Where is the network wrong?", slices[["rows", "rate", "elsewhere"]])
    challenger = HistGradientBoostingClassifier(random_state=0).fit(categories(X_train), y_train)
    slices = nl.error_slices(pipe, X, challenger.predict(categories(X)), random_state=0)
    show("Where do boosted trees differ?", slices.set_index("where")[["rows", "rate", "elsewhere"]])
    outcomes = nl.group_outcomes(pipe, X, y, by="sex", random_state=0)
    show("What does each group get?", outcomes[["rows", "share", "base_rate", "recall", "flipped"]])

    columns = nl.column_effects(pipe, X, random_state=0)[["network", "rules"]]
    show("Which columns change answers?", columns.sort_values("network", ascending=False))
    show("Do the predicates' neurons decide?", nl.neuron_effects(pipe, X, random_state=0).T)

    denied = X[pipe[0].network_predictions(X) == CLASSES[0]].head(200)
    found = nl.counterfactuals(pipe, denied, fixed=FIXED)
    show("What would change a denial?", found["changes"].head())
    print(f"The network confirms a change for {found['changes'].notna().mean():.0%} of 200.")
    print(f"The change that the rules imply works for {found['rules_suffice'].mean():.0%}.")

    show("Which columns recur in other fits?", nl.stability(pipe, X_train, random_state=0))
    title = "What an income network has learned"
    print("\nThe report is in", nl.write_report(pipe, X, path, y=y, by="sex", title=title))


def categories(X: pd.DataFrame) -> pd.DataFrame:
    return X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))


def show(question: str, answer: object) -> None:
    if isinstance(answer, pd.DataFrame | pd.Series):
        answer = answer.to_string(float_format="{:.3f}".format)
    print(f"\n{question}\n{answer}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("adult-report.html"))
    path = parser.parse_args().report
    X, y = load_table("adult")
    X = X.drop(columns="education")  # education-num says the same
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    encoder = Encoder(X_train)
    network = train(encoder, X_train, y_train)
    start = time.perf_counter()
    audit(explainer(network, encoder), X_train, X_test, y_train, y_test, path)
    print(f"The audit took {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    main()
