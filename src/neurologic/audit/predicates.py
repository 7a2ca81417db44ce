"""Does the network run on each predicate's concept? Remove it, insert it, and mask its input."""

from functools import partial

import numpy as np
import pandas as pd
from markupsafe import Markup
from sklearn.base import BaseEstimator

from neurologic._display.notebook import View
from neurologic._display.rendering import render
from neurologic._utils.call_cache import one_call
from neurologic._utils.checks import Seed, check_count, make_rng
from neurologic._utils.intervals import fraction_of
from neurologic._utils.progress import progress_bar
from neurologic.audit.context import AuditContext, some_of
from neurologic.audit.profiles import (
    CLUSTER_PREFIX,
    Examples,
    by_class,
    cluster_leaders,
    examples_of,
    profiles_of,
    reads_words,
)
from neurologic.data.inputs import Inputs, as_passages
from neurologic.grounding.lexicon.lone_words import run_by_length
from neurologic.logic.bands import shown_labels
from neurologic.logic.rows import Scalar
from neurologic.models.interventions.ablation import control_for, insert, insertions, remove
from neurologic.models.interventions.editing import Edit, run_edited
from neurologic.models.interventions.region_masking import moved, run_occluded
from neurologic.models.network import index_chunks
from neurologic.models.outputs import Reduced
from neurologic.models.positions import word_values
from neurologic.models.runtime.tensors import tensors_in
from neurologic.predicates.concepts.clusters import Cluster, as_matrix
from neurologic.predicates.concepts.showing import firing_pixels, firing_words, read_cluster_codes

# What one pass over all the predicates' rows may read by default. There are six such passes.
_TOKEN_BUDGET = 20_000
_VALUE_BUDGET = 25_000_000
_FEWEST_ROWS, _MOST_ROWS = 15, 2000
_SEARCHED = 30  # rows that are read for each that a predicate needs, since few may be holders
_CLASS_ROWS = 3  # times as many as for one predicate
_HELD_VALUES = 2**26


@one_call()
def predicate_effects(
    pipeline: BaseEstimator, X: object, *, max_rows: int | None = None, random_state: Seed = None
) -> pd.DataFrame:
    """Remove and insert each predicate's concept or neuron, and count the predictions that change.

    A predicate is tested on its holders: rows that the network gives its class, and on which it
    holds. A notebook shows the result as each class's concepts, with examples.

    Parameters
    ----------
    pipeline : Pipeline or PredicateExtractor
        Fitted, on any kind of input.
    X : rows
    max_rows : int, optional
        The most holders to test each predicate on, at up to six forward passes each. They are
        sought among 30 times as many rows. The default is from 15 to 2,000: the larger the rows
        and the more predicates, the fewer.
    random_state : int or RandomState, optional

    Returns
    -------
    DataFrame
        A row per ``predicate``, with its ``class``, ``concept`` (or ``neuron``), its ``name``,
        ``name_precision`` and ``threshold``. It ``holds`` on a fraction of the class, and
        ``holds_elsewhere`` on one of the other rows. ``rows`` counts the holders tested.

        - ``lost``: the fraction of them that leave the class when the concept is removed, as by
          ``erase``.
        - ``gained``: the fraction of other classes' rows that take the class when given a holder's
          codes of the concept, position by position.
        - ``class_lost``: the fraction of the class that leaves it without all its concepts.
        - ``lost_random``, ``gained_random``, ``class_lost_random``: the same for a change of the
          same size in a random direction.

        Texts that go through a tokenizer, and images, have more:

        - ``extent``: the median fraction of a holder's words or pixels at which the concept fires,
          with over half of its peak there.
        - ``masked``: the fraction of holders that leave the class when those are masked or blurred.
          ``masked_random`` is the same for as many random words, or the same shape elsewhere.
        - ``confirmed``: ``masked``, among the holders that are ``lost``.

        Each of these fractions but ``extent`` has a 95% interval, as ``lost_low`` to ``lost_high``.

        A concept's ``cluster`` lists those that fire in the same rows. A cluster of two or more
        is also tested as a whole, on the holders of its purest predicate. That gives
        ``cluster_lost``, ``cluster_gained``, ``cluster_extent`` and so on.
    """
    check_count("max_rows", max_rows, optional=True)
    context = AuditContext.of(pipeline, X, "predicate_effects")
    rng = make_rng(random_state)
    context.require_network()
    size, budget = _row_size(context)
    affordable = budget // (size * len(context.predicate_set.conditions))
    count = max_rows or int(np.clip(affordable, _FEWEST_ROWS, _MOST_ROWS))
    context = context.sample(_SEARCHED * count, rng)

    labels = context.outputs.predictions
    profiles = profiles_of(context, labels)
    profiles = _Experiment(context, max(_HELD_VALUES // size, 1), rng).run(profiles, count)
    names = context.predicate_set.classes.printed
    effects = PredicateEffects(profiles.copy())
    effects["class"] = shown_labels(profiles["class"], names)
    effects.examples = examples_of(context, profiles, labels)
    effects.class_names = names
    effects.unit = context.unit
    return effects


def _row_size(context: AuditContext) -> tuple[int, int]:
    """Return how many tokens or other values the network takes for a row, and their budget."""
    rows = context.sample(16).prepared
    inputs = [tensors_in(batch)[0] for _, batch in context.predicate_set.network().batches(rows)]
    size = max(sum(part.size for part in inputs) // len(rows), 1)
    are_tokens = inputs[0].dtype.kind == "i"
    return size, _TOKEN_BUDGET if are_tokens else _VALUE_BUDGET


class _Experiment:
    """Interventions on a sample. A trial is a row with a concept, or with a cluster of them."""

    def __init__(self, context: AuditContext, chunk_rows: int, rng: np.random.Generator) -> None:
        self.context = context
        self.predicate_set = context.predicate_set
        self.labels = context.outputs.predictions
        self.chunk_rows = chunk_rows
        self.rng = rng
        self.order = rng.permutation(len(self.labels))

    def run(self, profiles: pd.DataFrame, count: int) -> pd.DataFrame:
        """Return each predicate's figures, and those of its cluster, on up to ``count`` holders."""
        table = self.context.response.table
        holders = {
            name: self._first(table[name].to_numpy() & (self.labels == label), count)
            for name, label in profiles["class"].items()
        }
        if not any(map(len, holders.values())):
            raise ValueError("No predicate holds on any row of its class in X. Pass more rows.")
        leaders = cluster_leaders(profiles)
        leaders = leaders[[len(holders[name]) > 0 for name in leaders.index]]
        with progress_bar("Testing predicates", 3, "step") as bar:
            alone = self._test(list(holders.values()), [(i,) for i in self.predicate_set.neurons])
            bar.update()
            class_effects = self._class_effects(_CLASS_ROWS * count)
            effects = profiles.join(alone.set_axis(profiles.index)).join(class_effects, on="class")
            bar.update()
            if not len(leaders):
                return effects
            together = self._test([holders[x] for x in leaders.index], leaders["cluster"].tolist())
        keys = pd.MultiIndex.from_frame(leaders[["class", "cluster"]])
        return effects.join(together.set_axis(keys).add_prefix(CLUSTER_PREFIX), on=keys.names)

    def _test(self, holders: list[np.ndarray], clusters: list[Cluster]) -> pd.DataFrame:
        """Remove, insert and mask each cluster on its holders. Equal trials are run only once."""
        sizes = list(map(len, holders))
        pairs = np.c_[np.concatenate(holders), np.repeat(as_matrix(clusters), sizes, axis=0)]
        trials, places = np.unique(pairs, axis=0, return_inverse=True)
        rows, concepts = trials[:, 0], trials[:, 1:]
        codes = read_cluster_codes(self.predicate_set, self.context.prepared, rows, concepts)
        outcomes = pd.DataFrame(
            self._removed(rows, concepts)
            | self._inserted(rows, insertions(concepts, codes))
            | self._masked(rows, [row_codes.max(1) for row_codes in codes])
        )
        own_trials = np.split(places, np.cumsum(sizes)[:-1])
        return pd.DataFrame([_summary(outcomes.iloc[own]) for own in own_trials])

    def _first(self, is_eligible: np.ndarray, count: int) -> np.ndarray:
        """Draw rows in one fixed order, so that nested sets of rows get overlapping draws."""
        return self.order[is_eligible[self.order]][:count]

    def _class_effects(self, count: int) -> pd.DataFrame:
        concepts = self.predicate_set.predicates.groupby("class")["neuron"].unique().to_dict()
        rows = np.concatenate([self._first(self.labels == label, count) for label in concepts])
        outcomes = self._removed(rows, as_matrix([concepts[label] for label in self.labels[rows]]))
        figures: dict[Scalar, dict[str, float]] = {label: {} for label in concepts}
        for label, own in figures.items():
            for name, changed in outcomes.items():
                own |= fraction_of(f"class_{name}", changed[self.labels[rows] == label])
        return pd.DataFrame.from_dict(figures, "index")

    def _removed(self, rows: np.ndarray, concepts: np.ndarray) -> dict[str, np.ndarray]:
        real, control = self._edited(rows, remove, concepts)
        return {"lost": real != self.labels[rows], "lost_random": control != self.labels[rows]}

    def _inserted(self, donors: np.ndarray, settings: np.ndarray) -> dict[str, np.ndarray]:
        labels = self.labels[donors]
        if (self.labels == labels[0]).all():  # no row of another class could take this one
            return dict.fromkeys(["gained", "gained_random"], np.full(len(donors), np.nan))
        recipients = np.zeros_like(donors)
        for label in np.unique(labels):
            others = self.rng.permutation(np.flatnonzero(self.labels != label))
            recipients[labels == label] = np.resize(others, np.count_nonzero(labels == label))
        real, control = self._edited(recipients, insert, settings)
        return {"gained": real == labels, "gained_random": control == labels}

    def _edited(self, rows: np.ndarray, edit: Edit, settings: np.ndarray) -> list[np.ndarray]:
        """Return the predictions under an edit, and under its control."""
        network, layer = self.predicate_set.network(), self.predicate_set.layer
        assert layer is not None
        predictor = self.predicate_set.predictor
        run = partial(run_edited, reducer=predictor.decoder.reduce, n_jobs=predictor.n_jobs)
        chunks = index_chunks(len(rows), self.chunk_rows)
        return [
            self._decided([run(network, self._take(rows[i]), layer, how, by[i]) for i in chunks])
            for how, by in ((edit, settings), control_for(edit, settings, self.rng))
        ]

    def _masked(self, rows: np.ndarray, codes: list[np.ndarray]) -> dict[str, np.ndarray]:
        """Mask the input where a concept fires, and then as much of it elsewhere.

        The outcomes are NaN where it cannot be told where that is.
        """
        if not (self.context.colours or reads_words(self.context)):
            return {}
        mask = self._occluded if self.context.colours else self._without_words
        after, extents = mask(np.tile(rows, 2), codes)
        real, control = after.reshape(2, -1) != self.labels[rows]
        outcomes = {"extent": extents, "masked": real, "masked_random": control}
        return {name: np.where(extents > 0, x, np.nan) for name, x in outcomes.items()}

    def _occluded(self, rows: np.ndarray, codes: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        network, predictor = self.predicate_set.network(), self.predicate_set.predictor
        regions = [partial(firing_pixels, row_codes) for row_codes in codes]
        regions += [partial(moved, region, self.rng.uniform(0.25, 0.75, 2)) for region in regions]
        run = partial(run_occluded, reducer=predictor.decoder.reduce, n_jobs=predictor.n_jobs)
        chunks = index_chunks(len(rows), self.chunk_rows)
        results = [run(network, self._take(rows[i]), regions[i[0] : i[-1] + 1]) for i in chunks]
        outputs, areas = zip(*results, strict=True)
        return self._decided(list(outputs)), np.concatenate(areas)[: len(codes)]

    def _without_words(
        self, rows: np.ndarray, codes: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        network, texts = self.predicate_set.network(), as_passages(self._take(rows))
        words, controls, extents = [], [], []
        for text, row_codes in zip(texts, codes, strict=False):
            firing = firing_words(network, text, row_codes)
            read = [word for word, _ in word_values(network, text, row_codes[:, None]) or []]
            words.append(firing)
            controls.append([read[i] for i in some_of(len(read), len(firing), self.rng)])
            extents.append(len(firing) / max(len(read), 1))
        after = self.labels[rows]
        if cases := [case for case in zip(texts, words + controls, strict=True) if case[1]]:
            masking = self.predicate_set.word_masking(self.context.prepared, keep_outputs=True)
            is_masked = np.tile(extents, 2) > 0
            after[is_masked] = run_by_length(self.predicate_set, masking, cases).predictions
        return after, np.array(extents)

    def _take(self, rows: np.ndarray) -> Inputs:
        """Take rows with repeats, which an on-disk container may not support."""
        distinct, places = np.unique(rows, return_inverse=True)
        return self.context.prepared.take(distinct).take(places)

    def _decided(self, outputs: list[Reduced | None]) -> np.ndarray:
        values = [part.values for part in outputs if part is not None]
        return self.predicate_set.decode(np.concatenate(values)).predictions


def _summary(trials: pd.DataFrame) -> dict[str, float]:
    figures: dict[str, float] = {"rows": len(trials)}
    for name, outcomes in trials.items():
        known = outcomes.dropna()
        figures |= {name: known.median()} if name == "extent" else fraction_of(name, known)
    if "masked" in trials:
        figures |= fraction_of("confirmed", trials["masked"][trials["lost"]].dropna())
    return figures


class PredicateEffects(View):
    _metadata = ["examples", "class_names", "unit"]  # noqa: RUF012
    examples: Examples
    class_names: dict[Scalar, str]
    unit: str

    def _html(self, shown: pd.DataFrame) -> Markup:
        classes = by_class(shown, self.examples, self.class_names)
        return render("profiles", classes, shown.dropna(axis=1, how="all").columns, self.unit)

    def _repr_html_(self) -> str:
        """The view folds long lists itself, and a cut by rows could split a class."""
        return str(render("notebook", self._html(self)))
