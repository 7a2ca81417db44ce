"""Are the predicates' neurons what the network decides by, or only where its decision shows?"""

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from tqdm import tqdm

from neurologic._utils.call_cache import one_call
from neurologic._utils.checks import Seed, check_count, make_rng
from neurologic._utils.intervals import wilson_high, wilson_low
from neurologic._utils.progress import progress_bar
from neurologic.audit.context import TABLE, AuditContext
from neurologic.audit.groups import partners_in_other_groups
from neurologic.logic.bands import shown_labels
from neurologic.predicates.decoders import Predictions
from neurologic.predicates.purity.search import purity_search

_PRECISION = 0.1  # of the number of neurons that change half the predictions
_FIXED_PASSES = 5


@one_call()
def neuron_effects(
    pipeline: BaseEstimator, X: object, *, max_rows: int | None = None, random_state: Seed = None
) -> pd.DataFrame:
    """Patch the activations of each class's predicates, and count the predictions that change.

    Each row is paired with one of another class, by the network's predictions. A neuron that is
    pooled over tokens or pixels is moved by one amount at all the positions that were pooled. It
    takes about a dozen passes over the sample, and leaves the model as it was.

    With concepts, read "concept" for "neuron". One that is pooled by its maximum is set where it
    peaks, and only capped elsewhere. ``lost_all`` patches all concepts, and so keeps the part of
    the layer that they miss. ``predicate_effects`` tests them one by one.

    Parameters
    ----------
    pipeline : Pipeline or PredicateExtractor
        Fitted, on any kind of input. Its ``layer`` is the one that is edited.
    X : rows
    max_rows : int, optional
        The size of the sample: by default 5,000 rows of a table, or 400 texts or images.
    random_state : int or RandomState, optional

    Returns
    -------
    DataFrame
        A row per ``class`` that has predicates and ``rows`` in the sample.

        - ``lost``: the fraction of its rows that leave it when its ``neurons`` get the partner's
          values, with the 95% interval ``lost_low`` to ``lost_high``.
        - ``gained``: the fraction of the partners that join it when they get its values.
        - ``lost_random``, ``gained_random``: the same for as many neurons at random.
        - ``lost_all``: the same for the whole layer. It is below 1 where other paths, such as
          other tokens, carry the prediction too.
        - ``neurons_for_half``: how many of the purest neurons it takes to lose half the rows, to
          within a tenth. NaN if the whole layer does not.
    """
    check_count("max_rows", max_rows, 2, optional=True)
    context = AuditContext.of(pipeline, X, "neuron_effects")
    rng = make_rng(random_state)
    context.require_network()
    default_rows = 5000 if context.kind == TABLE else 400
    patching = _Patching(context.sample(max_rows or default_rows, rng), rng)
    sizes = patching.n_predicates

    n_passes = _FIXED_PASSES + int(np.log2(patching.ranks.shape[1]))
    with progress_bar("Patching neurons", n_passes, "pass") as bar:
        lost_all = patching.lost_to_the_whole_layer()
        purest = patching.purest(sizes)
        columns = {}
        for suffix, mask in (("", purest), ("_random", rng.permuted(purest, axis=1))):
            columns[f"lost{suffix}"] = patching.lost(mask)
            columns[f"gained{suffix}"] = patching.gained(mask)
            bar.update(2)
        columns["lost_all"] = lost_all
        columns["neurons_for_half"] = patching.neurons_for_half(columns["lost"], lost_all, bar)

    counts = np.bincount(patching.codes)
    hits = np.rint(columns["lost"] * counts)
    columns |= {"neurons": sizes, "rows": counts}
    columns |= {"lost_low": wilson_low(hits, counts), "lost_high": wilson_high(hits, counts)}
    classes = shown_labels(patching.labels, context.predicate_set.classes.printed)
    return pd.DataFrame(columns, pd.Index(classes, name="class"))[sizes > 0]


class _Patching:
    """Rows, each with a partner of another class. Arrays over classes follow ``labels``."""

    def __init__(self, context: AuditContext, rng: np.random.Generator) -> None:
        self.predicate_set = context.predicate_set
        self.rows = context.prepared
        self.activations, before = self.predicate_set.read(self.rows)
        assert before is not None
        self.before = before
        self.labels, self.codes = np.unique(before.predictions, return_inverse=True)
        if len(self.labels) < 2:
            raise ValueError(
                f"neuron_effects swaps values between classes, but the network gives all "
                f"{len(self.rows)} rows one class. Pass rows of at least two, or raise max_rows."
            )
        self.partners = partners_in_other_groups(self.codes, rng)

        # The predicates come first. The fit kept no other purities, so these rows rank the rest.
        neurons = self.predicate_set.predicates.groupby("class")["neuron"].unique().to_dict()
        fitted = [neurons.get(label, []) for label in self.labels.tolist()]
        by_purity = purity_search(self.activations, self.codes, device="cpu").neuron.numpy()
        orders = [pd.unique(np.hstack(pair)) for pair in zip(fitted, by_purity, strict=True)]
        self.ranks = np.argsort(orders)  # (classes, neurons): 0 for the purest
        self.n_predicates = np.array([len(neurons) for neurons in fitted])

    def purest(self, counts: np.ndarray) -> np.ndarray:
        """Mark, for each row, so many of its class's purest neurons."""
        return (self.ranks < counts[:, None])[self.codes]

    def lost(self, mask: np.ndarray) -> np.ndarray:
        """Return the fraction of each class that leaves it. Rows with no mask are not run."""
        indices = np.flatnonzero(mask.any(1))
        after = self._patched(indices, self.partners[indices], mask[indices]).predictions
        return self._fractions(indices, after != self.before.predictions[indices])

    def gained(self, mask: np.ndarray) -> np.ndarray:
        indices = self.partners.argsort(kind="stable")  # some containers can only be read in order
        after = self._patched(self.partners[indices], indices, mask[indices]).predictions
        return self._fractions(indices, after == self.before.predictions[indices])

    def lost_to_the_whole_layer(self) -> np.ndarray:
        indices = np.arange(len(self.codes))
        after = self._patched(indices, self.partners, np.ones(self.activations.shape, dtype=bool))
        if np.array_equal(after.values, self.before.values):
            raise ValueError(
                "Editing the whole layer changed no output, so the effect of its neurons cannot be "
                "measured. The rest of the network does not read this tensor, as with an LSTM's "
                "outputs where the head takes its final state. Fit with a layer that it does read, "
                "as in PredicateExtractor(model, layer='head:input') for a last layer named head."
            )
        return self._fractions(indices, after.predictions != self.before.predictions)

    def neurons_for_half(self, lost: np.ndarray, lost_all: np.ndarray, bar: tqdm) -> np.ndarray:
        """Bisect for all classes at once, assuming that more neurons never change fewer rows."""
        is_enough = lost >= 0.5
        too_few = np.where(is_enough, 0, self.n_predicates)
        enough = np.where(is_enough, self.n_predicates, self.ranks.shape[1])
        is_reached = is_enough | (lost_all >= 0.5)
        while (is_open := is_reached & (enough - too_few > (_PRECISION * enough).clip(1))).any():
            middle = (too_few + enough) // 2
            suffices = self.lost(self.purest(np.where(is_open, middle, 0))) >= 0.5
            enough = np.where(is_open & suffices, middle, enough)
            too_few = np.where(is_open & ~suffices, middle, too_few)
            bar.update()
        return np.where(is_reached, enough, np.nan)

    def _patched(self, rows: np.ndarray, donors: np.ndarray, mask: np.ndarray) -> Predictions:
        new = np.where(mask, self.activations[donors], np.nan)
        return self.predicate_set.query_patched(self.rows.take(rows), new)

    def _fractions(self, rows: np.ndarray, happened: np.ndarray) -> np.ndarray:
        return np.bincount(self.codes[rows], happened, len(self.labels)) / np.bincount(self.codes)
