"""Running the network on synthetic texts: each word alone, and edited training texts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.utils.extmath import randomized_svd

from neurologic.data.inputs import Pair
from neurologic.models.interventions.masking import Case, Outcome
from neurologic.models.interventions.word_masking import TextMasking, TextQueries
from neurologic.models.network import index_chunks
from neurologic.predicates.decoders import Predictions
from neurologic.predicates.predicate_set import PredicateSet

_SHARD_TEXTS = 1024
_KEPT_NEURONS = 1024  # of a wider layer, evenly spaced, so that memory stays bounded
_COMPONENTS = 256
_COMPONENT_SAMPLE = 5000
_HINGE_QUANTILES = (0.5, 0.9, 0.97, 0.99, 0.997)
_LEAST_PROBABILITY = 1e-6
_NO_TEXT = "."  # the other side of a pair, since many models fail on an empty one


@dataclass
class LoneWords:
    """The network's response to each word alone. On pairs, a word is run on each side in turn."""

    logit_features: np.ndarray  # hinges of its centred log-probabilities
    embeddings: np.ndarray  # principal components of its activations
    margins: np.ndarray  # its activations minus each predicate's threshold


def concepts_to_read(predicate_set: PredicateSet) -> np.ndarray | None:
    """Of a wide autoencoder, choose the predicates' features and the most active. None is all."""
    if (concepts := predicate_set.concepts) is None:
        return None
    used = np.unique(predicate_set.neurons)
    most_active = concepts["mean"].drop(used).nlargest(max(_KEPT_NEURONS - len(used), 0)).index
    return np.union1d(used, most_active)


def query_lone_words(
    predicate_set: PredicateSet,
    queries: TextQueries,
    words: Sequence[str],
    rng: np.random.Generator,
) -> LoneWords:
    texts = list(words)
    if queries.like.holds_pairs:
        texts = [Pair.of(word, _NO_TEXT) for word in words]
        texts += [Pair.of(_NO_TEXT, word) for word in words]
    columns = predicate_set.neurons
    if queries.neurons is not None:
        columns = queries.neurons.searchsorted(columns)
    positions, kept, margins, outputs = [], [], [], []
    for indices, outcome in _run(queries, [(text, None) for text in texts]):
        positions.append(indices)
        step = -(-outcome.values.shape[1] // _KEPT_NEURONS)
        kept.append(outcome.values[:, ::step].astype(np.float32))
        margin = outcome.values[:, columns] - predicate_set.thresholds
        margins.append(margin.astype(np.float32))
        outputs.append(outcome.outputs)
    order = np.concatenate(positions).argsort()

    def by_side(values: np.ndarray) -> list[np.ndarray]:
        return np.split(values[order], len(texts) // len(words))

    embeddings = components(np.hstack(by_side(np.concatenate(kept))), rng)
    logit_features = np.ones((len(words), 1), dtype=np.float32)
    if queries.decoder is not None:
        probabilities = predicate_set.decode(np.concatenate(outputs)).probabilities
        logit_features = np.hstack([logit_features, *map(hinges, by_side(probabilities))])
    return LoneWords(logit_features, embeddings, np.max(by_side(np.concatenate(margins)), axis=0))


def run_by_length(
    predicate_set: PredicateSet, masking: TextMasking, cases: Sequence[Case]
) -> Predictions:
    """Return the network's prediction for each case, batching texts of similar length."""
    shards = ((indices, outcome.outputs) for indices, outcome in _run(masking, cases))
    positions, outputs = zip(*shards, strict=True)
    return predicate_set.decode(np.concatenate(outputs)[np.concatenate(positions).argsort()])


def _run(masking: TextMasking, cases: Sequence[Case]) -> Iterator[tuple[np.ndarray, Outcome]]:
    by_length = masking.lengths([text for text, _ in cases]).argsort(kind="stable")
    size = max(_SHARD_TEXTS, masking.network.sizes.shard_cases)
    shards = [by_length[indices] for indices in index_chunks(len(cases), size)]
    outcomes = masking.run(([cases[row] for row in shard] for shard in shards), len(shards))
    return zip(shards, outcomes, strict=True)


def hinges(probabilities: np.ndarray) -> np.ndarray:
    """Build hinge features with knots in the upper tail, since only strong words sway a text."""
    logs = np.log(probabilities.clip(_LEAST_PROBABILITY)).astype(np.float32)
    logs -= logs.mean(1, keepdims=True)
    knots = np.quantile(logs, _HINGE_QUANTILES, axis=0).astype(np.float32)
    return np.hstack([logs, *(np.maximum(logs - knot, 0) for knot in knots)])


def components(activations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    activations = activations - activations.mean(0)
    sample = activations[rng.permutation(len(activations))[:_COMPONENT_SAMPLE]]
    count = min(_COMPONENTS, *sample.shape)
    return activations @ randomized_svd(sample, count, random_state=0)[2].T
