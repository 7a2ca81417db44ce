"""Repeat the NeuroLogic paper's study of an emotion classifier on TweetEval.

    python benchmarks/tweeteval_study.py [--model NAME_OR_FOLDER] [--emolex nrc_en.json]

It prints Markdown tables and saves plots. Each step is saved as it ends, and masking as it goes,
so a stopped study carries on where it was.
"""

import argparse
import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from harness import markdown, saved, timed
from loaders import load_tweets
from sklearn.metrics import f1_score
from sklearn.pipeline import Pipeline, make_pipeline

from neurologic import (
    CausalTokenGrounder,
    DNFRuleLearner,
    LexiconGrounder,
    PredicateExtractor,
    neuron_effects,
    report,
    sweep_layers,
)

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
FLIPS = [
    "class",
    "clause",
    "predicate",
]  # only the first is timed, since the others reuse its cache
LEXICONS = {
    "sets, 200 words": {},
    "points, 200 words": {"form": "points"},
    "points, all words": {"form": "points", "max_words": None},
}
SAMPLE = 1000  # tweets, for the words of each layer


@dataclass
class Study:
    model: str
    results: Path

    def extractor(self, layer: int = -1) -> PredicateExtractor:
        return PredicateExtractor(self.model, layer=layer, class_names=EMOTIONS)

    def explainer(self, layer: int = -1, **options: Any) -> Pipeline:
        grounder = CausalTokenGrounder(flip="class", cache=self.results / "maskings", **options)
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

    def neurons_at(self, layer: int) -> pd.DataFrame:
        extractor = self.extractor(layer).fit(load_tweets("train")[0])
        return neuron_effects(extractor, load_tweets("test")[0], random_state=0)

    @cached_property
    def hidden(self) -> tuple[Pipeline, Any, Any, float]:
        """The first two steps, their tables of the training and test tweets, and a pass's time."""
        pipe = self.explainer()[:-1]
        table = pipe.fit_transform(load_tweets("train")[0])
        seconds = timed(pipe.transform, load_tweets("train")[0])[1]
        return pipe, table, pipe.transform(load_tweets("test")[0]), seconds

    def lexicon(self, name: str) -> dict[str, Any]:
        _, table, test_table, one_pass = self.hidden
        grounder, seconds = timed(LexiconGrounder(random_state=0, **LEXICONS[name]).fit, table)
        texts, y = load_tweets("test")
        if name == "points, all words":
            self.draw("words-curve", report.plot_size_curve, grounder)
        return {
            "stages": grounder.evaluate(test_table, y),
            "words": grounder.lexicon_["word"].nunique(),
            "seconds": seconds,
            "passes": seconds / one_pass,
            "tweets a second": len(texts) / timed(grounder.rules_.predict, texts)[1],
            "rules": str(grounder.rules_),
            "unseen": grounder.unseen_words_,
        }

    def masking(self, flip: str) -> dict[str, Any]:
        """Mask every class's words at the last layer."""
        hidden, table, test_table, one_pass = self.hidden
        cache = self.results / "maskings"
        grounder = CausalTokenGrounder(flip=flip, max_clauses=200, cache=cache)
        _, seconds = timed(grounder.fit, table)
        dev = load_tweets("val")[0]
        dev_table = hidden.transform(dev)
        verdicts = dev_table.provenance.predictions
        lists = {name: grounder.top_words(name) for name in EMOTIONS}
        f1 = np.mean([word_f1(lists[name], dev, verdicts == name)[1] for name in EMOTIONS])
        on_dev = {"word rules' fidelity": 100 * grounder.score(dev_table), "ten-word F1": 100 * f1}
        if grounder.confirmation_ is not None:
            shares = 100 * grounder.confirmation_["share"]
            on_dev["flips that are the network's"] = shares["flipped"]
            on_dev["others that are"] = shares["did not flip"]
        if flip == "class":
            self.draw("top-words", report.plot_top_words, grounder, "sadness")
            self.draw("positions", report.plot_positions, grounder, "sadness")
        conditions = (part for clause in grounder.rules_.clauses for part in clause.conditions)
        return {
            "stages": grounder.evaluate(test_table, load_tweets("test")[1]),
            "words": len({part.word for part in conditions}),
            "seconds": seconds,
            "passes": seconds / one_pass,
            "dev": {"flip": flip} | on_dev,
            "lists": lists,
        }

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


def report_neurons(study: Study, layers: list[int]) -> None:
    rows = []
    for layer in layers:
        found = saved(study.results / f"neurons-{layer}.pickle", study.neurons_at, layer)
        shares = found[["lost", "lost_random", "gained", "gained_random", "lost_all"]]
        overall = 100 * shares.mul(found["rows"], axis=0).sum() / found["rows"].sum()
        needed = (
            f"{name} {count:.0f}" for name, count in found["neurons_for_half"].dropna().items()
        )
        rows.append({"layer": layer, **overall, "neurons_for_half": ", ".join(needed)})
    print(markdown(pd.DataFrame(rows)))


def report_words(study: Study, emolex: Path | None) -> None:
    lexicons = {
        name: saved(study.results / f"lexicon-{number}.pickle", study.lexicon, name)
        for number, name in enumerate(LEXICONS)
    }
    maskings = {
        flip: saved(study.results / f"{flip}.pickle", study.masking, flip) for flip in FLIPS
    }
    grounders = lexicons | {"masking": maskings["class"]}
    measures = ["fidelity", "balanced_fidelity", "accuracy", "clauses"]
    table = {}
    for name, found in grounders.items():
        costs = {key: found[key] for key in ("words", "seconds", "passes")}
        table[name] = found["stages"].loc["word rules", measures].to_dict() | costs
    sets = lexicons["sets, 200 words"]
    table |= sets["stages"].drop("word rules")[measures].to_dict("index")
    frame = in_percent(pd.DataFrame.from_dict(table, "index")).round({"seconds": 0})
    frame = frame.astype(dict.fromkeys(["clauses", "words", "seconds"], "Int64"))
    print(markdown(frame.reset_index(names="rules")))
    print({name: round(found["tweets a second"]) for name, found in lexicons.items()}, "a second\n")
    print(sets["rules"], lexicons["points, all words"]["rules"], sep="\n\n", end="\n\n")
    print(markdown(sets["unseen"].groupby("class").head(5)))
    print(markdown(pd.DataFrame(found["dev"] for found in maskings.values())))

    texts, labels = load_tweets("test")
    lists = [(name, name, words) for name, words in maskings["class"]["lists"].items()]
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
    report_neurons(study, layers)
    report_words(study, options.emolex)
    rows = [saved(study.results / f"layer-{n}.pickle", study.sad_words_at, n) for n in layers]
    print(markdown(pd.DataFrame(rows)))


if __name__ == "__main__":
    main()
