"""Repeat the NeuroLogic paper's study of an emotion classifier on TweetEval.

    python examples/tweeteval_study.py [--model NAME_OR_FOLDER] [--emolex nrc_en.json]

It prints Markdown tables and saves plots. Each step is saved as it ends, and masking as it goes,
so a stopped study carries on where it was.
"""

import argparse
import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from harness import markdown, saved
from loaders import load_tweets
from sklearn.metrics import f1_score
from sklearn.pipeline import Pipeline, make_pipeline

from neurologic import CausalTokenGrounder, DNFRuleLearner, PredicateExtractor, report, sweep_layers

PAPERS_MODEL = "philschmid/DistilBERT-tweet-eval-emotion"
EMOTIONS = ["anger", "joy", "optimism", "sadness"]
TOP_KS = [1, 5, 10, 15, 25, 40]
LEARNERS = {
    "tree": DNFRuleLearner(max_clauses=12, random_state=0),
    "vote": DNFRuleLearner(method="vote", max_clauses=8, random_state=0),
    "positive": DNFRuleLearner(method="positive"),
}
# Geng et al., for layers 1 to 6 of their model.
PUBLISHED = pd.DataFrame(
    {
        "published accuracy": [38.92, 43.70, 62.84, 66.92, 78.89, 80.58],
        "published clauses": [240, 226, 280, 245, 149, 114],
    },
    index=range(1, 7),
)
SAMPLE = 1000  # tweets, for the words of each layer


@dataclass
class Study:
    model: str
    results: Path

    def extractor(self, layer: int = -1) -> PredicateExtractor:
        return PredicateExtractor(self.model, layer=layer, class_names=EMOTIONS)

    def explainer(self, layer: int = -1, **options: Any) -> Pipeline:
        grounder = CausalTokenGrounder(cache=self.results / "maskings", **options)
        return make_pipeline(self.extractor(layer), DNFRuleLearner(random_state=0), grounder)

    def sweep(self) -> pd.DataFrame:
        (train, _), (test, y) = load_tweets("train"), load_tweets("test")
        options = {"y_test": y, "top_k": TOP_KS, "learner": list(LEARNERS.values())}
        return sweep_layers(self.extractor(), train, test, **options)

    def sad_words_at(self, layer: int) -> dict[str, Any]:
        pipe = self.explainer(layer, classes=["sadness"], budget=0.3)
        grounder = pipe.fit(load_tweets("train")[0][:SAMPLE])[-1]
        flips = grounder.token_rules_.groupby("template")["flips"].sum()
        return {
            "layer": layer,
            "top words": ", ".join(grounder.top_words("sadness", 6)),
            "templates with most flips": ", ".join(flips.drop("exists").nlargest(3).index),
        }

    def words(self) -> dict[str, Any]:
        """Mask every class's words at the last layer, and compare flip tests on the dev split."""
        (train, _), (dev, _), (test, y) = map(load_tweets, ["train", "val", "test"])
        pipe = self.explainer(max_clauses=200)
        hidden, grounder = pipe[:-1], pipe[-1]
        table, dev_table = hidden.fit_transform(train), hidden.transform(dev)
        verdicts, flips = dev_table.source.predictions, []
        for flip in ("predicate", "clause", "class"):
            grounder.set_params(flip=flip).fit(table)
            lists = {name: grounder.top_words(name) for name in EMOTIONS}
            f1 = np.mean([word_f1(lists[name], dev, verdicts == name)[1] for name in EMOTIONS])
            fidelity = 100 * grounder.score(dev_table)
            flips.append({"flip": flip, "word rules' fidelity": fidelity, "ten-word F1": 100 * f1})
        self.draw("top-words", report.plot_top_words, grounder, "sadness")
        self.draw("positions", report.plot_positions, grounder, "sadness")
        grounder.rules_.save(self.results / "word-rules.json")
        stages = grounder.evaluate(hidden.transform(test), y)
        return {"flips": pd.DataFrame(flips), "lists": lists, "stages": stages}

    def draw(self, name: str, plot: Any, *args: Any) -> None:
        plot(*args).figure.savefig(self.results / f"{name}.png", dpi=100)


def word_f1(words: Sequence[str], texts: Sequence[str], truth: np.ndarray) -> tuple[float, float]:
    """Return the F1 of "holds any of these words", matching substrings and then whole words."""
    anywhere = "|".join(map(re.escape, words))
    patterns = anywhere, rf"(?<!\w)(?:{anywhere})(?!\w)"
    hits = ([bool(re.search(pattern, text.lower())) for text in texts] for pattern in patterns)
    substring, whole = (f1_score(truth, hit) for hit in hits)
    return substring, whole


def emolex_words(path: Path) -> list[str]:
    """Return the ten sadness words of EmoLex that most sad training tweets hold."""
    lexicon = json.loads(path.read_text(encoding="utf-8"))
    texts, labels = load_tweets("train")
    sad = np.array(texts)[labels == "sadness"]
    words = (word for text in sad for word in sorted(set(re.findall(r"\w+", text.lower()))))
    counts = Counter(word for word in words if "sadness" in lexicon.get(word, ()))
    return [word for word, _ in counts.most_common(10)]


def in_percent(frame: pd.DataFrame) -> pd.DataFrame:
    shares = frame.filter(regex="fidelity|accuracy|baseline")
    return frame.assign(**(100 * shares))


def report_layers(study: Study) -> list[int]:
    sweep = saved(study.results / "sweep.pickle", study.sweep)
    usual = in_percent(sweep[sweep["top_k"] == 15]).set_index("layer")
    measures = ["fidelity", "accuracy", "clauses", "length", "top_rule_accuracy"]
    by_method = usual.set_index("method", append=True)[measures].reset_index()
    papers = usual[usual["method"] == "positive"]
    print(markdown(papers.filter(like="purity").reset_index(), digits=2))
    print(markdown(by_method[by_method["method"] != "positive"]))
    print(markdown(papers[measures].join(PUBLISHED).reset_index()))
    last = in_percent(sweep[sweep["layer"] == sweep["layer"].max()])
    print(markdown(last.pivot(index="top_k", columns="method", values="accuracy").reset_index()))
    votes = sweep[sweep["method"] == "vote"]
    study.draw("layers", report.plot_layers, votes[votes["top_k"] == 15])
    study.draw("top-k", report.plot_top_k, votes)
    return papers.index.tolist()


def report_words(study: Study, emolex: Path | None) -> None:
    found = saved(study.results / "words.pickle", study.words)
    print(markdown(found["flips"]))
    print(markdown(in_percent(found["stages"]).reset_index()))
    texts, labels = load_tweets("test")
    lists = [(name, name, words) for name, words in found["lists"].items()]
    lists += [("sadness, EmoLex", "sadness", emolex_words(emolex))] if emolex else []
    rows = [(name, ", ".join(w), *word_f1(w, texts, labels == label)) for name, label, w in lists]
    columns = ["class", "words", "F1, substring", "F1, whole word"]
    print(markdown(pd.DataFrame(rows, columns=columns), digits=3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=PAPERS_MODEL)
    parser.add_argument("--emolex", type=Path, help="data/nrc_en.json from the nrclex package")
    parser.add_argument("--results", type=Path, default=Path("results/tweeteval"))
    options = parser.parse_args()
    study = Study(options.model, options.results / Path(options.model).name)
    layers = report_layers(study)
    report_words(study, options.emolex)
    rows = [saved(study.results / f"layer-{n}.pickle", study.sad_words_at, n) for n in layers]
    print(markdown(pd.DataFrame(rows)))


if __name__ == "__main__":
    main()
