"""Time ``explain``, and compare the fidelity that it states with that on further rows.

python benchmarks/benchmark_explain.py [--model NAME_OR_FOLDER] [--report FILE]

Without a model it runs on the Adult census table. With an emotion classifier it runs on TweetEval.
"""

import argparse
import time

from loaders import load_table, load_tweets
from table_networks import income_network

import neurologic as nl


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    parser.add_argument("--report")
    options = parser.parse_args()
    if options.model is None:
        table, labels = load_table("adult")
        model = income_network(table[:16_000], labels[:16_000])
        X, y, further = table[:24_000], labels[:24_000], table[24_000:]
    else:
        model = options.model
        X, y, further = load_tweets("train")[0][:3000], None, load_tweets("test")[0]

    start = time.perf_counter()
    result = nl.explain(model, X, y, random_state=0)
    seconds = time.perf_counter() - start
    print(result)
    print(f"\n{len(X):,} rows took {seconds:.0f} s.")
    print(f"Fidelity on {len(further):,} further rows: {result.pipeline.score(further):.1%}")
    if options.report:
        result.save(options.report)


if __name__ == "__main__":
    main()
