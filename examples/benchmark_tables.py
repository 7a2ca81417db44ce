"""Measure the table grounders over five folds, beside peers of the same size.

    python examples/benchmark_tables.py xor magic letter
    python examples/benchmark_tables.py metabric-er=my/er.csv --networks my/networks

Every method learns the network's predictions on its training rows. Each fit is saved as it ends,
so a stopped benchmark carries on where it was.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from harness import markdown, saved, timed
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import recall_score
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
from table_networks import N_FOLDS, Fold, load_fold

from neurologic import DecisionTreeGrounder, DNFRuleLearner, PredicateExtractor, SynthesisGrounder

CLAUSES = {"xor": 4, "magic": 6, "metabric-er": 5, "metabric-hist": 3, "letter": 100}
SYNTHESIS_CLAUSES = CLAUSES | {"xor": 3, "metabric-er": 3}


class Outcome(NamedTuple):
    """A method's verdicts on the test rows, and its size."""

    predicted: np.ndarray
    deciding: np.ndarray
    clauses: int
    conditions: int
    columns_per_condition: float = 1.0


@torch.no_grad()
def ask(fold: Fold, X: pd.DataFrame) -> np.ndarray:
    return fold.network(torch.tensor(X.to_numpy("float32"))).argmax(1).numpy()


def grounded(grounder: Any, fold: Fold) -> Outcome:
    steps = PredicateExtractor(fold.network), DNFRuleLearner(random_state=0), grounder
    rules = make_pipeline(*steps).fit(fold.X_train)[-1].rules_
    columns = [len(one.columns) for clause in rules.clauses for one in clause.conditions]
    verdicts = rules.predict(fold.X_test), rules.decide(fold.X_test)
    return Outcome(*verdicts, rules.n_clauses, rules.n_conditions, np.mean(columns or np.nan))


def cart(n_leaves: int, fold: Fold) -> Outcome:
    tree = DecisionTreeClassifier(max_leaf_nodes=n_leaves, random_state=0)
    tree.fit(fold.X_train, ask(fold, fold.X_train))
    depths = tree.tree_.compute_node_depths()[tree.tree_.children_left < 0] - 1
    conditions = depths.sum() - depths.max()  # the deepest leaf can serve as the default
    return Outcome(tree.predict(fold.X_test), tree.apply(fold.X_test), len(depths), conditions)


def ripper(fold: Fold) -> Outcome:
    """RIPPER is slow on many rules or columns, so it gets 16 clauses and the best 20 columns."""
    from wittgenstein import RIPPER

    target = ask(fold, fold.X_train)
    rare = int(np.bincount(target).argmin())
    screen = SelectKBest(k=min(fold.X_train.shape[1], 20)).fit(fold.X_train, target)
    columns, learner = screen.get_feature_names_out(), RIPPER(max_rules=15, random_state=0)
    learner.fit(fold.X_train[columns], target == rare, pos_class=True)
    covered, reasons = learner.predict(fold.X_test[columns], give_reasons=True)
    deciding = np.array([str(rules[:1]) for rules in reasons])
    size = learner.ruleset_.count_rules() + 1, learner.ruleset_.count_conds()
    return Outcome(np.where(covered, rare, 1 - rare), deciding, *size)


def majority(fold: Fold) -> Outcome:
    predicted = np.full(len(fold.X_test), np.bincount(ask(fold, fold.X_train)).argmax())
    return Outcome(predicted, predicted, 1, 0, np.nan)


def methods(table: str) -> dict[str, Callable[[Fold], Outcome]]:
    size, many = CLAUSES[table], table == "letter"
    caps = {"max_length": None if many else 4, "random_state": 0}
    grounders = {
        "tree": DecisionTreeGrounder(max_clauses=size, **caps),
        "synthesis": SynthesisGrounder(max_clauses=SYNTHESIS_CLAUSES[table], max_columns=6, **caps),
        "tree, defaults": DecisionTreeGrounder(random_state=0),
        "synthesis, defaults": SynthesisGrounder(random_state=0),
        "tree, refine=False": DecisionTreeGrounder(refine=False, random_state=0),
    }
    if many:
        grounders = {name: grounders[name] for name in ("tree", "tree, refine=False")}
    found = {name: partial(grounded, grounder) for name, grounder in grounders.items()}
    binary_only = {} if many else {"RIPPER": ripper}
    return found | {"CART": partial(cart, size)} | binary_only | {"majority": majority}


def measure(method: Callable[[Fold], Outcome], fold: Fold) -> dict[str, float]:
    outcome, seconds = timed(method, fold)
    expected = ask(fold, fold.X_test)
    right, classes = outcome.predicted == expected, np.unique(expected)
    by_clause = pd.crosstab(expected, outcome.deciding, right, aggfunc="sum")
    return {
        "fidelity": 100 * right.mean(),
        "balanced": 100
        * recall_score(expected, outcome.predicted, labels=classes, average="macro"),
        "accuracy": 100 * np.mean(outcome.predicted == fold.y_test),
        "top_rule": 100 * np.mean(by_clause.max(axis=1) / np.bincount(expected)[classes]),
        "clauses": outcome.clauses,
        "length": outcome.conditions / max(outcome.clauses - 1, 1),
        "conditions": outcome.conditions,
        "columns": outcome.columns_per_condition,
        "seconds": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(CLAUSES), metavar="TABLE[=FILE]")
    parser.add_argument("--networks", type=Path, help="a folder in table_networks.py's format")
    parser.add_argument("--results", type=Path, default=Path("results/tables"))
    options = parser.parse_args()
    networks = options.networks or options.results / "networks"
    for table, _, file in (argument.partition("=") for argument in options.tables):
        folds = [load_fold(table, index, networks, file or None) for index in range(N_FOLDS)]
        folder, rows = options.results / "fits" / networks.resolve().name, []
        for name, method in methods(table).items():
            scores = [
                saved(folder / f"{table} {name} {index}.pickle", measure, method, fold)
                for index, fold in enumerate(folds)
            ]
            rows.append({"method": name, **pd.DataFrame(scores).mean()})
        accuracy = np.mean([np.mean(ask(fold, fold.X_test) == fold.y_test) for fold in folds])
        print(f"{table}: the networks' accuracy is {100 * accuracy:.1f}\n")
        print(markdown(pd.DataFrame(rows)), flush=True)


if __name__ == "__main__":
    main()
