"""Measure the table grounders over five folds, beside peers of the same size.

    python benchmarks/benchmark_tables.py xor magic adult letter
    python benchmarks/benchmark_tables.py metabric-er=my/er.csv --networks my/networks
    python benchmarks/benchmark_tables.py --scorecards adult credit=my/credit.csv ames=my/ames.csv

Every method learns the network's predictions on its training rows. Each fit is saved as it ends,
so a stopped benchmark carries on where it was.
"""

import argparse
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from harness import markdown, saved, timed
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import accuracy_score, r2_score, recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from table_networks import N_FOLDS, Fold, as_numbers, load_fold

from neurologic import (
    DecisionTreeGrounder,
    DNFRuleLearner,
    PredicateExtractor,
    ScorecardGrounder,
    SynthesisGrounder,
)
from neurologic.logic import Clause, RuleSet
from neurologic.targets import Bands

CLAUSES = {"xor": 4, "magic": 6, "adult": 8, "metabric-er": 5, "metabric-hist": 3, "letter": 100}
SYNTHESIS_CLAUSES = CLAUSES | {"xor": 3, "metabric-er": 3}
LENGTH = 4
CONTREE_SECONDS = 20
SCORECARD_LINES = 30

Verdicts = Callable[[pd.DataFrame], np.ndarray]


class Fitted(NamedTuple):
    """What a method made: its class for each row, the clause that decides, and its size."""

    predict: Verdicts
    decide: Verdicts | None
    clauses: int
    conditions: int
    columns_per_condition: float = 1.0


class WithoutNeurons(DecisionTreeGrounder):
    """The same search, with no substituted rules to start from."""

    def ground(self, X: pd.DataFrame, holds: np.ndarray, rng: np.random.Generator) -> RuleSet:
        return RuleSet((Clause((), False),))


@torch.no_grad()
def query(fold: Fold, X: pd.DataFrame) -> np.ndarray:
    """Return the network's class for each row, or a regressor's output."""
    outputs = fold.network(torch.tensor(as_numbers(X).to_numpy("float32")))
    return (outputs[:, 0] if is_regressor(fold) else outputs.argmax(1)).numpy()


def is_regressor(fold: Fold) -> bool:
    return fold.y_test.dtype.kind == "f"


def fit(grounder: Any, fold: Fold) -> Any:
    has_categories = as_numbers(fold.X_train) is not fold.X_train
    extractor = PredicateExtractor(
        fold.network,
        preprocessor=as_numbers if has_categories else None,
        target=Bands([-0.5, 0, 0.5]) if is_regressor(fold) else None,
    )
    return make_pipeline(extractor, DNFRuleLearner(random_state=0), grounder).fit(fold.X_train)[-1]


def grounded(grounder: Any, fold: Fold) -> Fitted:
    rules = fit(grounder, fold).rules_
    columns = [len(one.columns) for clause in rules.clauses for one in clause.conditions]
    size = rules.n_clauses, rules.n_conditions, np.mean(columns or np.nan)
    return Fitted(rules.predict, rules.decide, *size)


def screened(fold: Fold, count: int | None = None) -> Callable[[pd.DataFrame], np.ndarray]:
    """Return the way from raw rows to a peer's input: all columns, or the best by F-score."""
    X, kept = as_numbers(fold.X_train), slice(None)
    if count is not None and X.shape[1] > count:
        kept = SelectKBest(k=count).fit(X, query(fold, fold.X_train)).get_support()
    return lambda rows: as_numbers(rows).to_numpy("float64")[:, kept]


def of_tree(predict: Verdicts, decide: Verdicts | None, depths: Sequence[int]) -> Fitted:
    # The deepest leaf can serve as the default.
    return Fitted(predict, decide, len(depths), sum(depths) - max(depths))


def cart(n_leaves: int, fold: Fold) -> Fitted:
    read, tree = screened(fold), DecisionTreeClassifier(max_leaf_nodes=n_leaves, random_state=0)
    tree.fit(read(fold.X_train), query(fold, fold.X_train))
    depths = tree.tree_.compute_node_depths()[tree.tree_.children_left < 0] - 1
    return of_tree(lambda X: tree.predict(read(X)), lambda X: tree.apply(read(X)), depths)


def contree(n_leaves: int, fold: Fold) -> Fitted:
    """The optimal tree with room for that many leaves, or the best found in the time."""
    from pycontree import ConTree

    def depths(node: Any) -> list[int]:
        if node.is_leaf_node():
            return [0]
        return [1 + depth for depth in depths(node.get_left()) + depths(node.get_right())]

    read = screened(fold, 48)
    tree = ConTree(max_depth=math.ceil(math.log2(n_leaves)), time_limit=CONTREE_SECONDS)
    tree.fit(read(fold.X_train), query(fold, fold.X_train))
    return of_tree(lambda X: tree.predict(read(X)), None, depths(tree.tree_))


def figs(n_splits: int, fold: Fold) -> Fitted:
    """A sum of trees. Its splits count as conditions, and its leaves as clauses."""
    from imodels import FIGSClassifier

    read, trees = screened(fold, 48), FIGSClassifier(max_rules=n_splits, random_state=0)
    trees.fit(read(fold.X_train), query(fold, fold.X_train))
    n_leaves = trees.complexity_ + len(trees.trees_)
    return Fitted(lambda X: trees.predict(read(X)), None, n_leaves, trees.complexity_)


def ripper(fold: Fold) -> Fitted:
    """RIPPER is slow on many rules or columns, so it gets 16 clauses and the best 20 columns."""
    from wittgenstein import RIPPER

    read, target = screened(fold, 20), query(fold, fold.X_train)
    rare, learner = int(np.bincount(target).argmin()), RIPPER(max_rules=15, random_state=0)
    learner.fit(read(fold.X_train), target == rare, pos_class=True)
    size = learner.ruleset_.count_rules() + 1, learner.ruleset_.count_conds()
    known: dict[bytes, np.ndarray] = {}

    def predict(X: pd.DataFrame) -> np.ndarray:
        # It predicts slowly, and most swaps in a wide table leave its columns as they were.
        if (key := read(X).tobytes()) not in known:
            known[key] = np.where(learner.predict(read(X)), rare, 1 - rare)
        return known[key]

    return Fitted(predict, None, *size)


def majority(fold: Fold) -> Fitted:
    constant = np.bincount(query(fold, fold.X_train)).argmax()
    return Fitted(lambda X: np.full(len(X), constant), None, 1, 0, np.nan)


def methods(table: str) -> dict[str, Callable[[Fold], Fitted]]:
    size, many = CLAUSES[table], table == "letter"
    caps = {"max_length": None if many else LENGTH, "random_state": 0}
    grounders = {
        "tree": DecisionTreeGrounder(max_clauses=size, **caps),
        "tree, real rows only": DecisionTreeGrounder(max_clauses=size, synthetic_rows=0, **caps),
        "tree, no neurons": WithoutNeurons(max_clauses=size, **caps),
        "tree, refine=False": DecisionTreeGrounder(refine=False, random_state=0),
    }
    peers = {"CART": partial(cart, size)}
    if not many:
        grounders |= {
            "tree, defaults": DecisionTreeGrounder(random_state=0),
            "tree, defaults, no neurons": WithoutNeurons(random_state=0),
            "synthesis": SynthesisGrounder(
                max_clauses=SYNTHESIS_CLAUSES[table], max_columns=6, **caps
            ),
            "synthesis, defaults": SynthesisGrounder(random_state=0),
        }
        peers["FIGS"] = partial(figs, (size - 1) * LENGTH)
        peers |= {"ConTree": partial(contree, size), "RIPPER": ripper}
    if table.startswith("metabric"):
        grounders["long sum"] = SynthesisGrounder(
            max_columns=32, max_clauses=2, max_length=1, balance=0, random_state=0
        )
    found = {name: partial(grounded, grounder) for name, grounder in grounders.items()}
    return found | peers | {"majority": majority}


def scorecard(max_length: int, fold: Fold) -> tuple[Verdicts, int]:
    """Like the other additive models, return a way to predict and the number of terms."""
    card = fit(ScorecardGrounder(max_length=max_length, random_state=0), fold)
    predict = card.decision_function if is_regressor(fold) else card.predict
    return predict, card.scorecard_["line"].nunique()


def decision_list(fold: Fold) -> tuple[Verdicts, int]:
    fitted = grounded(DecisionTreeGrounder(random_state=0), fold)
    return fitted.predict, fitted.clauses


def linear(fold: Fold) -> tuple[Verdicts, int]:
    model = RidgeCV() if is_regressor(fold) else LogisticRegression(C=10, max_iter=1000)
    read, pipe = screened(fold), make_pipeline(StandardScaler(), model)
    pipe.fit(read(fold.X_train), query(fold, fold.X_train))
    return lambda X: pipe.predict(read(X)), model.coef_.shape[-1]


def ebm(fold: Fold) -> tuple[Verdicts, int]:
    """An explainable boosting machine, of one bag for the default 14. Its terms are its bins."""
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

    kind = ExplainableBoostingRegressor if is_regressor(fold) else ExplainableBoostingClassifier
    model = kind(outer_bags=1, n_jobs=1, random_state=0).fit(
        fold.X_train, query(fold, fold.X_train)
    )
    return model.predict, sum(np.count_nonzero(weights) for weights in model.bin_weights_)


def rulefit(fold: Fold) -> tuple[Verdicts, int]:
    from imodels import RuleFitClassifier, RuleFitRegressor

    kind = RuleFitRegressor if is_regressor(fold) else RuleFitClassifier
    read, model = screened(fold), kind(max_rules=SCORECARD_LINES, random_state=0)
    model.fit(read(fold.X_train), query(fold, fold.X_train))
    return lambda X: model.predict(read(X)), np.count_nonzero(model.coef)


def additive_methods(fold: Fold) -> dict[str, Callable[[Fold], tuple[Verdicts, int]]]:
    found = {"scorecard": partial(scorecard, 2), "scorecard, max_length=1": partial(scorecard, 1)}
    found |= {"linear model": linear, "EBM": ebm}
    if is_regressor(fold) or fold.y_test.max() == 1:  # RuleFit takes no more classes
        found["RuleFit"] = rulefit
    return found if is_regressor(fold) else found | {"tree, defaults": decision_list}


def measure_additive(method: Callable, fold: Fold, theirs: np.ndarray) -> dict[str, float]:
    start = time.process_time()
    predict, n_terms = method(fold)
    cost = {"terms": n_terms, "CPU_seconds": time.process_time() - start}
    expected, predicted = query(fold, fold.X_test), predict(fold.X_test)
    if is_regressor(fold):
        return {"R_squared": 100 * r2_score(expected, predicted)} | cost
    ours = changes(predict, fold.X_test)
    alike = {"confirmed": share(theirs & ours, ours), "caught": share(theirs & ours, theirs)}
    return {"fidelity": 100 * np.mean(predicted == expected)} | alike | cost


def changes(predict: Verdicts, X: pd.DataFrame) -> np.ndarray:
    """Say, for each column and row, whether the answer changes on another row's value there."""
    rng, before, changed = np.random.default_rng(0), predict(X), []
    X = X.copy()
    for name, column in X.copy().items():
        X[name] = column.array[rng.permutation(len(X))]
        changed.append(predict(X) != before)
        X[name] = column
    return np.array(changed)


def share(part: np.ndarray, whole: np.ndarray) -> float:
    return 100 * part.sum() / whole.sum() if whole.any() else np.nan


def measure(method: Callable[[Fold], Fitted], fold: Fold, theirs: np.ndarray) -> dict[str, float]:
    """Measure one method on one fold, given the network's own ``changes``."""
    fitted, seconds = timed(method, fold)
    expected, predicted = query(fold, fold.X_test), fitted.predict(fold.X_test)
    classes, top_rule = np.unique(expected), np.nan
    if fitted.decide is not None:
        deciding = fitted.decide(fold.X_test)
        by_clause = pd.crosstab(expected, deciding, predicted == expected, aggfunc="sum")
        top_rule = np.mean(by_clause.max(axis=1) / np.bincount(expected)[classes])
    ours = changes(fitted.predict, fold.X_test)
    return {
        "fidelity": 100 * np.mean(predicted == expected),
        "balanced": 100 * recall_score(expected, predicted, labels=classes, average="macro"),
        "accuracy": 100 * np.mean(predicted == fold.y_test),
        "confirmed": share(theirs & ours, ours),
        "caught": share(theirs & ours, theirs),
        "top_rule": 100 * top_rule,
        "clauses": fitted.clauses,
        "conditions": fitted.conditions,
        "columns": fitted.columns_per_condition,
        "seconds": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(CLAUSES), metavar="TABLE[=FILE]")
    parser.add_argument("--networks", type=Path, help="a folder in table_networks.py's format")
    parser.add_argument("--results", type=Path, default=Path("results/tables"))
    parser.add_argument("--scorecards", action="store_true", help="compare additive models")
    parser.add_argument("--folds", type=int, default=N_FOLDS)
    options = parser.parse_args()
    networks = options.networks or options.results / "networks"
    for table, _, file in (argument.partition("=") for argument in options.tables):
        folds = [load_fold(table, index, networks, file or None) for index in range(options.folds)]
        folder, rows = options.results / "fits" / networks.resolve().name, []
        theirs = [changes(partial(query, fold), fold.X_test) for fold in folds]
        # So that no fit is timed while the search is compiled or loaded.
        grounded(DecisionTreeGrounder(max_clauses=2, synthetic_rows=0, effort=0), folds[0])
        chosen, measured = (
            (additive_methods(folds[0]), measure_additive)
            if options.scorecards
            else (methods(table), measure)
        )
        folder /= "scorecards" if options.scorecards else ""
        for name, method in chosen.items():
            scores = [
                saved(
                    folder / f"{table} {name} {index}.pickle", measured, method, fold, theirs[index]
                )
                for index, fold in enumerate(folds)
            ]
            rows.append({"method": name, **pd.DataFrame(scores).mean()})
        name, metric = (
            ("R squared", r2_score) if is_regressor(folds[0]) else ("accuracy", accuracy_score)
        )
        quality = np.mean([metric(fold.y_test, query(fold, fold.X_test)) for fold in folds])
        print(f"{table}: the networks' {name} is {100 * quality:.1f}\n")
        print(markdown(pd.DataFrame(rows)), flush=True)


if __name__ == "__main__":
    main()
