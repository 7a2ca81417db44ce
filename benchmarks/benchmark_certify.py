"""Certify rules at several precisions, and measure them on further rows.

python benchmarks/benchmark_certify.py [--model NAME_OR_FOLDER]

Without a model it runs on the Adult census table. With an emotion classifier it runs on TweetEval.
"""

import argparse

import pandas as pd
from loaders import load_table, load_tweets
from sklearn.pipeline import Pipeline, make_pipeline
from table_networks import income_network

import neurologic as nl


def measure(pipe: Pipeline, tested: object, fresh: object) -> None:
    print(f"{type(pipe[-1]).__name__}: fidelity {nl.fidelity(pipe, fresh):.1%}")
    for precision in (0.95, 0.97, 0.99):
        try:
            rules = nl.certify(pipe, tested, precision=precision)
        except ValueError as refusal:
            print(refusal)
            continue
        scores = nl.evaluate(pipe, fresh, rules=rules).loc["given rules"]
        answered, by_class = scores.get("answered", 1), pd.Series(dict(rules.certificate.by_class))
        print(f"  {precision:.0%}: answers {answered:.1%} at {scores['fidelity']:.1%}", end="; ")
        print("by class", by_class.round(2).to_dict())


def adult() -> None:
    X, y = load_table("adult")
    model = income_network(X[:16_000], y[:16_000])
    for grounder in (nl.ScorecardGrounder(), nl.DecisionTreeGrounder(max_clauses=8)):
        steps = nl.PredicateExtractor(model), nl.DNFRuleLearner(random_state=0)
        pipe = make_pipeline(*steps, grounder.set_params(random_state=0)).fit(X[:16_000])
        measure(pipe, X[24_000:28_000], X[28_000:])


def emotion(model: str) -> None:
    train, tested, fresh = (load_tweets(split)[0] for split in ("train", "test", "val"))
    extractor = nl.PredicateExtractor(model, layer=4, concepts=64, top_k=8, random_state=0)
    learner = nl.DNFRuleLearner(method="points", random_state=0)
    measure(make_pipeline(extractor, learner).fit(train), tested, fresh)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    model = parser.parse_args().model
    if model is None:
        adult()
    else:
        emotion(model)
