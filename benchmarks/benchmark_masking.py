"""Time word masking beside Captum's FeatureAblation, and under a budget.

    python benchmarks/benchmark_masking.py [--model NAME_OR_FOLDER]

Both mask every word of the same tweets with the mask token, and read the same neurons. Our time is
the grounder's whole fit, with spaCy's parse and the word rules. Captum's is the ablation alone.
"""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from captum.attr import FeatureAblation
from harness import markdown, saved, timed
from loaders import load_tweets
from sklearn.pipeline import make_pipeline
from transformers import AutoModelForSequenceClassification, AutoTokenizer
from tweeteval_study import EMOTIONS, PAPERS_MODEL

from neurologic import CausalTokenGrounder, DNFRuleLearner, PredicateExtractor
from neurologic.text.words import find_words

N_TWEETS = 200
BUDGET = 0.15


def truth_table(model: str, layer: int, texts: list[str]) -> tuple[pd.DataFrame, list[int]]:
    extractor = PredicateExtractor(model, layer=layer, class_names=EMOTIONS)
    table = make_pipeline(extractor, DNFRuleLearner(random_state=0)).fit_transform(texts)
    return table, extractor.predicates_["neuron"].tolist()


@torch.no_grad()
def ablate(network: Any, tokenizer: Any, layer: int, neurons: list[int], texts: list[str]) -> int:
    """Mask each word as a Captum user would, one batch to a text. Return the number of maskings."""

    def read(ids: torch.Tensor) -> torch.Tensor:
        return network(ids, output_hidden_states=True).hidden_states[layer][:, 0, neurons]

    count = 0
    for text in texts:
        encoded = tokenizer(text, return_offsets_mapping=True, return_tensors="pt")
        ids, (starts, ends) = encoded["input_ids"], encoded["offset_mapping"][0].T
        words = [(starts < word.end) & (ends > word.start) for word in find_words(text)]
        pieces = torch.stack([word for word in words if word.any()])
        # Tokens outside every word join the first, and stay as they are, so they cost no pass.
        baselines = ids.masked_fill(pieces.any(0), tokenizer.mask_token_id)
        groups = pieces.int().argmax(0)[None]
        FeatureAblation(read).attribute(
            ids, baselines, feature_mask=groups, perturbations_per_eval=len(pieces)
        )
        count += len(pieces)
    return count


def beside_captum(model: str, layer: int) -> dict[str, float]:
    texts = load_tweets("train")[0][:N_TWEETS]
    table, neurons = truth_table(model, layer, texts)
    # Like Captum here, stop at the layer, and mask every word, even one that only one text holds.
    words = [word.text for text in texts for word in find_words(text)]
    grounder, ours = timed(CausalTokenGrounder(flip="class", lexicon=words, min_count=1).fit, table)
    network = AutoModelForSequenceClassification.from_pretrained(model)
    tokenizer = AutoTokenizer.from_pretrained(model)
    count, theirs = timed(ablate, network, tokenizer, layer, neurons, texts)
    if count != grounder.n_maskings_:
        raise RuntimeError(f"Captum masked {count} words, and we masked {grounder.n_maskings_}.")
    times = {"Captum (s)": theirs, "neurologic (s)": ours, "ratio": theirs / ours}
    return {"layer": layer, "maskings": count} | times


def under_budget(model: str) -> pd.DataFrame:
    table, _ = truth_table(model, -1, load_tweets("train")[0])
    rows = []
    for budget in (None, BUDGET):
        grounder, seconds = timed(
            CausalTokenGrounder(classes=["sadness"], flip="class", budget=budget).fit, table
        )
        words = ", ".join(grounder.top_words("sadness"))
        rows.append((str(budget), grounder.n_maskings_, seconds, words))
    return pd.DataFrame(rows, columns=["budget", "maskings", "seconds", "top ten words"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=PAPERS_MODEL)
    parser.add_argument("--results", type=Path, default=Path("results/masking"))
    options = parser.parse_args()
    model, folder = options.model, options.results / Path(options.model).name
    rows = [saved(folder / f"layer-{n}.pickle", beside_captum, model, n) for n in (3, 6)]
    print(markdown(pd.DataFrame(rows), digits=2), flush=True)
    print(markdown(saved(folder / "budget.pickle", under_budget, model)))


if __name__ == "__main__":
    main()
