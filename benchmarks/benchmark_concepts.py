"""Compare neurons, class means, NMF and learned concepts on an emotion classifier, by layer.

    python benchmarks/benchmark_concepts.py [--model NAME_OR_FOLDER] [--train 1200] [--test 300]

Each method gives a class its 8 purest units. It prints the held-out fidelity of points over them,
how many predictions a class loses without them, and the fit's processor time in bare passes.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from harness import markdown, saved
from loaders import load_tweets
from sklearn.decomposition import NMF
from sklearn.pipeline import make_pipeline
from torch import Tensor
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import neurologic as nl

METHODS = ("neurons", "class means", "NMF", "learned")
N_CONCEPTS = 64
SAMPLED_TEXTS = 400  # for class means and NMF


class SignedNMF:
    """NMF of the positive and negative parts side by side, since activations have both signs."""

    def __init__(self, sample: Tensor) -> None:
        nmf = NMF(N_CONCEPTS, init="nndsvda", tol=0.01, random_state=0).fit(self.parts(sample))
        self.basis = torch.nn.functional.normalize(torch.tensor(nmf.components_).float())

    def parts(self, activations: Tensor) -> Tensor:
        return torch.cat([activations, -activations], 1).relu()

    def encode(self, activations: Tensor) -> Tensor:
        codes = overlaps = self.parts(activations) @ self.basis.T
        gram = self.basis @ self.basis.T
        for _ in range(100):  # multiplicative updates
            codes = codes * overlaps / (codes @ gram + 1e-9)
        return codes

    def decode(self, codes: Tensor) -> Tensor:
        positive, negative = (codes @ self.basis).chunk(2, 1)
        return positive - negative


class Benchmark:
    def __init__(self, name: str, n_train: int, n_test: int) -> None:
        self.model = AutoModelForSequenceClassification.from_pretrained(name).eval()
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.train = load_tweets("train")[0][:n_train]
        self.test = np.array(load_tweets("test")[0][:n_test], dtype=object)
        self.expected = self.predict(self.model, self.test)
        start = time.process_time()
        self.predict(self.model, self.train)
        self.bare_pass = time.process_time() - start

    @torch.no_grad()
    def predict(self, model: torch.nn.Module, texts: list[str]) -> np.ndarray:
        lengths = [len(ids) for ids in self.tokenizer(list(texts))["input_ids"]]
        outputs = np.zeros(len(texts), dtype=int)
        for indices in np.array_split(np.argsort(lengths), -(-len(texts) // 16)):
            batch = self.tokenizer([texts[i] for i in indices], padding=True, return_tensors="pt")
            logits = model(batch["input_ids"], attention_mask=batch["attention_mask"]).logits
            outputs[indices] = logits.argmax(1)
        return np.array([model.config.id2label[output] for output in outputs])

    @torch.no_grad()
    def tokens(self, layer: int) -> tuple[Tensor, Tensor]:
        """Return some texts' token vectors and classes. The last block is read at [CLS] alone."""
        is_last = layer == self.model.config.num_hidden_layers
        texts = sorted(self.train[:SAMPLED_TEXTS], key=len)
        vectors, classes = [], []
        for start in range(0, len(texts), 16):
            batch = self.tokenizer(texts[start : start + 16], padding=True, return_tensors="pt")
            ids = batch["input_ids"]
            output = self.model(ids, batch["attention_mask"], output_hidden_states=True)
            is_word = ~torch.isin(ids, torch.tensor(self.tokenizer.all_special_ids))
            is_read = ids == self.tokenizer.cls_token_id if is_last else is_word
            vectors.append(output.hidden_states[layer][is_read])
            classes.append(output.logits.argmax(1, keepdim=True).expand_as(ids)[is_read])
        return torch.cat(vectors), torch.cat(classes)

    def concepts(self, method: str, layer: int) -> object:
        if method in ("neurons", "learned"):
            return None if method == "neurons" else N_CONCEPTS
        vectors, classes = self.tokens(layer)
        if method == "NMF":
            return SignedNMF(vectors)
        return [vectors[classes == label].mean(0) - vectors.mean(0) for label in classes.unique()]

    def measure(self, method: str, layer: int) -> dict[str, object]:
        start = time.process_time()
        options = {"layer": layer, "concepts": self.concepts(method, layer), "top_k": 8}
        extractor = nl.PredicateExtractor(self.model, random_state=0, **options)
        pipe = make_pipeline(extractor, nl.DNFRuleLearner(method="points")).fit(self.train)
        passes = (time.process_time() - start) / self.bare_pass

        units = extractor.predicates_.groupby("class")[
            "neuron" if method == "neurons" else "concept"
        ]
        units = units.agg(set).to_dict()
        labels = np.unique(self.expected)
        changed = np.zeros((2, len(self.test)))
        for label, other in zip(labels, np.roll(labels, len(labels) // 2), strict=True):
            rows, own = np.flatnonzero(self.expected == label), units.get(label, set())
            for result, removed in zip(changed, (own, units.get(other, set()) - own), strict=True):
                result[rows] = (
                    self.predict(nl.erase(pipe, sorted(removed)), self.test[rows]) != label
                )
        lost, control = 100 * changed.mean(1)
        fidelity = 100 * np.mean(pipe.predict(list(self.test)) == self.expected)
        scores = {"fidelity": fidelity, "lost": lost, "control": control, "passes": passes}
        return {"block": layer, "units": method} | scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="philschmid/DistilBERT-tweet-eval-emotion")
    parser.add_argument("--train", type=int, default=1200)
    parser.add_argument("--test", type=int, default=300)
    parser.add_argument("--layers", type=int, nargs="+", default=[2, 4])
    parser.add_argument("--out", type=Path, default=Path("results/concepts"), help="saved steps")
    arguments = parser.parse_args()
    benchmark = Benchmark(arguments.model, arguments.train, arguments.test)
    records = [
        saved(arguments.out / f"{method}-{layer}.pickle", benchmark.measure, method, layer)
        for layer in arguments.layers
        for method in METHODS
    ]
    print(markdown(pd.DataFrame(records)))


if __name__ == "__main__":
    main()
