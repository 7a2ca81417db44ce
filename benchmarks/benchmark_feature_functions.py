"""Compare CNN, CNN-rule and CNN-F on SST-2, MR and CR, beside the published figures.

    python benchmarks/benchmark_feature_functions.py --vectors en_core_web_lg

Each run's test predictions are saved as it ends, so a stopped benchmark carries on where it was.
"""

import argparse
import re
import time
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from harness import markdown
from joblib import Parallel, delayed, parallel_config
from loaders import load_sentiment
from scipy import stats
from sklearn.metrics import accuracy_score, precision_recall_fscore_support
from sklearn.model_selection import StratifiedKFold

from neurologic import SentenceCNN, a_but_b

DATA_SETS = ["sst2", "mr", "cr"]
METHODS: dict[str, dict[str, Any]] = {
    "CNN": {},
    "CNN-rule": {"distill": [a_but_b]},
    "CNN-F": {"functions": [a_but_b]},
}
MEASURES = ["precision", "recall", "F1", "accuracy"]
N_FOLDS = 10

# Gupta, Robles-Kelly and Bouadjenek, tables 1 and 2, in the order of MEASURES.
PUBLISHED = {
    ("all", "sst2", "CNN"): (85.3, 91.2, 88.1, 87.7),
    ("all", "sst2", "CNN-rule"): (87.8, 89.1, 88.4, 88.4),
    ("all", "sst2", "CNN-F"): (88.1, 89.5, 88.8, 88.7),
    ("all", "mr", "CNN"): (82.6, 80.5, 81.5, 81.7),
    ("all", "mr", "CNN-rule"): (82.6, 81.0, 81.8, 82.0),
    ("all", "mr", "CNN-F"): (83.0, 81.0, 81.8, 82.0),
    ("all", "cr", "CNN"): (88.1, 88.1, 88.0, 84.7),
    ("all", "cr", "CNN-rule"): (88.4, 86.9, 87.6, 84.4),
    ("all", "cr", "CNN-F"): (87.9, 86.3, 87.0, 83.6),
    ("A-but-B", "sst2", "CNN"): (79.1, 80.5, 79.8, 79.0),
    ("A-but-B", "sst2", "CNN-rule"): (86.7, 78.7, 82.5, 82.9),
    ("A-but-B", "sst2", "CNN-F"): (89.5, 87.0, 88.3, 88.7),
    ("A-but-B", "mr", "CNN"): (74.4, 70.2, 72.0, 74.0),
    ("A-but-B", "mr", "CNN-rule"): (75.0, 71.1, 73.0, 75.1),
    ("A-but-B", "mr", "CNN-F"): (77.3, 72.5, 74.7, 76.7),
    ("A-but-B", "cr", "CNN"): (72.0, 77.5, 73.7, 73.1),
    ("A-but-B", "cr", "CNN-rule"): (72.9, 73.3, 72.1, 72.4),
    ("A-but-B", "cr", "CNN-F"): (70.8, 67.9, 67.9, 69.2),
}

Labelled = tuple[Any, np.ndarray]


def split(data: str, run: int) -> tuple[Labelled, dict[str, Any], Labelled]:
    """Return the training rows, the validation arguments of ``fit``, and the test rows."""
    if data == "sst2":
        texts, labels = load_sentiment("sst2-dev")
        validation = {"X_val": texts, "y_val": labels}
        return load_sentiment("sst2-phrases"), validation, load_sentiment("sst2-test")
    texts, labels = load_sentiment(data)
    rows = np.array(texts, dtype=object)
    folds = StratifiedKFold(N_FOLDS, shuffle=True, random_state=0).split(rows, labels)
    train, test = list(folds)[run]
    return (rows[train], labels[train]), {}, (rows[test], labels[test])


def train_and_save(data: str, method: str, run: int, vectors: str, path: Path) -> None:
    """Train one model and save what it predicts for each test row."""
    train, validation, (texts, labels) = split(data, run)
    source = None if vectors == "random" else vectors
    cnn = SentenceCNN(**METHODS[method], vectors=source, random_state=run, verbose=False)
    start = time.perf_counter()
    cnn.fit(*train, **validation)
    seconds = time.perf_counter() - start
    table = pd.DataFrame({"label": labels, "has_but": [a_but_b(text) != text for text in texts]})
    table[method] = cnn.predict(texts)
    if cnn.distill:
        table[f"{method} teacher"] = cnn.teacher_predict(texts)
    table = table.melt(["label", "has_but"], var_name="method", value_name="prediction")
    unfinished = path.with_suffix(".part")
    table.assign(data=data, run=run).to_csv(unfinished, index=False)
    unfinished.replace(path)
    print(f"{path.stem}: {seconds:.0f} s, {len(cnn.validation_scores_)} epochs", flush=True)


def score_runs(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return each run's measures in percent. Precision, recall and F1 are the positive class's."""

    def measure(rows: pd.DataFrame) -> pd.Series:
        *scores, _ = precision_recall_fscore_support(
            rows.label, rows.prediction, average="binary", pos_label="positive"
        )
        return 100 * pd.Series([*scores, accuracy_score(rows.label, rows.prediction)], MEASURES)

    subsets = {"all": predictions, "A-but-B": predictions[predictions.has_but]}
    scores = {
        subset: rows.groupby(["data", "method", "run"], sort=False).apply(measure)
        for subset, rows in subsets.items()
    }
    return pd.concat(scores, names=["sentences"])


def mean_and_interval(values: pd.Series, sign: str = "") -> str:
    """Return the mean and the half-width of its 95% t interval."""
    return f"{values.mean():{sign}.1f} ± {stats.t.ppf(0.975, len(values) - 1) * values.sem():.1f}"


def report(scores: pd.DataFrame) -> str:
    """Return a Markdown table for each subset of sentences, with published figures in brackets."""
    lines = []
    for subset, part in scores.groupby("sentences", sort=False):
        headings = ["data", "method", *MEASURES, "gain over CNN"]
        rows = []
        for (data, method), runs in part.groupby(["data", "method"], sort=False):
            cells = [mean_and_interval(runs[measure]) for measure in MEASURES]
            if published := PUBLISHED.get((subset, data, method)):
                cells = [f"{a} ({b})" for a, b in zip(cells, published, strict=True)]
            plain = part.accuracy.xs((data, "CNN"), level=["data", "method"])
            gains = runs.accuracy.droplevel(["data", "method"]) - plain
            gain = "" if method == "CNN" else mean_and_interval(gains, sign="+")
            rows.append([data, method, *cells, gain])
        lines += [f"{subset} sentences\n", markdown(pd.DataFrame(rows, columns=headings))]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", nargs="+", choices=DATA_SETS, default=DATA_SETS)
    parser.add_argument(
        "--vectors", default="en_core_web_lg", help="word2vec or GloVe file, spaCy model, or random"
    )
    parser.add_argument("--seeds", type=int, default=3, help="runs of each method on SST-2")
    parser.add_argument("--jobs", type=int, default=-1, help="processes; one per core by default")
    parser.add_argument("--results", type=Path, default=Path("results/feature-functions"))
    options = parser.parse_args()
    if options.seeds < 2:
        parser.error("--seeds must be 2 or more, to give an interval")

    # A folder per source of vectors, so that runs with different ones never mix.
    folder = options.results / re.sub(r"\W+", "-", Path(options.vectors).name)
    folder.mkdir(parents=True, exist_ok=True)
    paths = {
        (data, method, run): folder / f"{data}-{method}-{run}.csv"
        for data in options.data
        for run, method in product(range(options.seeds if data == "sst2" else N_FOLDS), METHODS)
    }
    # A step is too small to share between threads, so each core trains a model of its own.
    with parallel_config("loky", inner_max_num_threads=1):
        Parallel(options.jobs, batch_size=1)(
            delayed(train_and_save)(*key, options.vectors, path)
            for key, path in paths.items()
            if not path.exists()
        )
    print(report(score_runs(pd.concat(map(pd.read_csv, paths.values())))))


if __name__ == "__main__":
    main()
