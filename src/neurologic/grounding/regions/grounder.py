"""CausalRegionGrounder: which part of an image each predicate responds to."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from markupsafe import Markup
from numpy.typing import ArrayLike
from PIL import Image
from sklearn.utils.validation import check_is_fitted

from neurologic._display.rendering import render
from neurologic._utils.call_cache import one_call
from neurologic._utils.checks import Seed, check_count, check_number, check_option, make_rng
from neurologic._utils.estimator import all_or_nothing
from neurologic._utils.warn import warn
from neurologic.grounding.base import Grounder, Meaning
from neurologic.grounding.regions import gallery
from neurologic.grounding.regions.evidence import summarised
from neurologic.grounding.regions.experiment import RegionMasking, why_no_image
from neurologic.logic import Clause, RuleSet
from neurologic.logic.bands import shown_labels
from neurologic.logic.display import printed_clause
from neurologic.logic.rows import Rows, Scalar
from neurologic.models.colours import Colours
from neurologic.models.interventions.fills import FILLS
from neurologic.predicates.predicate_set import PredicateSet
from neurologic.predicates.truth_table import Provenance, provenance_of
from neurologic.rules.base import named_where_used, names_of

_MANY_TESTS = 10_000
_EXPLAINED_PREDICATES = 4  # per image
_SHOWN_PREDICATES = 3  # per clause
_SHOWN_CLAUSES = 30


@dataclass(kw_only=True, eq=False, repr=False)
class CausalRegionGrounder(Grounder):
    """Show what each predicate responds to, by occluding small regions until it turns false.

    It follows a ``PredicateExtractor`` that reads images, and a ``DNFRuleLearner``. Its rules are
    the learner's, so they still need the network. The extractor's ``device`` and ``n_jobs`` apply
    here too.

    Parameters
    ----------
    fill : {"blur", "mean", "dark"} or callable, default="blur"
        What occludes a region: a heavy blur, or the image's mean or darkest colour. A function
        gets a batch of images, as the network takes them, and returns the pixels to fill with.
    max_area : float, default=0.5
        The largest fraction of an image to occlude. If that is not enough, the best try is kept.
    classes : list, optional
        The classes whose predicates are tested. All by default.
    max_pictures : int, default=12
        How many images of its class ``fit`` tests each predicate on, at about 15 passes each.
    cache : path, optional
        A folder that keeps the results, so that an interrupted fit with the same seed resumes.
    random_state : int or RandomState, optional

    Attributes
    ----------
    groundings_ : DataFrame
        Per ``predicate`` that the rules use: its ``class``, the number of ``pictures`` tested, the
        fraction that a region ``switched_off``, and the median ``area``. Then the fraction switched
        off by the same shape ``elsewhere``, by a ``centred`` square of that area, and by the region
        with a ``second_fill``; the fraction on which the network's prediction changed too,
        ``network_flips``; and up to six ``examples``, each with its ``row`` and a PIL ``picture``.
    other_groundings_ : DataFrame
        The same for the purest predicate of each class that has none in the rules. That is
        often the default class, and a shortcut may hide there.
    rules_, hidden_rules_ : RuleSet
        Over the predicates, with and without the names from ``name_predicates``.
    """

    fill: str | Callable[[Any], Any] = "blur"
    max_area: float = 0.5
    classes: Sequence[Scalar] | None = None
    max_pictures: int = 12
    cache: str | os.PathLike[str] | None = None
    random_state: Seed = None

    @all_or_nothing
    def fit(
        self, X: pd.DataFrame, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Test the predicates on images of their class: by ``y``, or else by the network.

        Images are drawn in proportion to ``sample_weight``.
        """
        self._check_parameters()
        provenance, target, weights = self._start_fit(X, y, sample_weight)
        rng = make_rng(self.random_state)
        self._colours = self._colours_of(provenance)
        self._labels = self.resolve_classes(self.classes)
        used, others = self._to_ground()
        positions = X.columns.get_indexer(used + others)
        tests = self._draw_tests(X, target, weights, positions, rng)

        cache = None if self.cache is None else Path(self.cache).expanduser()
        keep_outputs = provenance.predictions is not None
        masking = self._masking(cache, keep_outputs, colours=self._colours, for_fit=True)
        self._guide = masking.guide = masking.choose_guide(provenance.rows, *tests)
        shards = masking.results(provenance.rows, *tests, rng)
        groundings = summarised(shards, self._predicate_set, positions)
        self.groundings_ = groundings[: len(used)]
        self.other_groundings_ = groundings[len(used) :].reset_index(drop=True)
        self._names: dict[str, str] = {}
        self._set_rules(self.hidden_rules_.clauses, Rows(X), target, weights)
        return self

    @one_call()
    def regions(self, X: object) -> pd.DataFrame:
        """Find a region for each image, and each predicate of its class that holds on it.

        Returns
        -------
        DataFrame
            The image's position ``row``, its ``class`` by the network, the ``predicate``, whether
            occluding the region ``switched_off`` the predicate, its ``area`` as a fraction, and
            its ``mask``: a boolean array as high and wide as the network's input.
        """
        check_is_fitted(self)
        regions = self._regions(self._table_of(X), list(self._predicate_set.conditions))
        return regions[["row", "class", "predicate", "switched_off", "area", "mask"]]

    @one_call()
    def explain(self, X: object) -> pd.DataFrame:
        """Say why each image gets its class, and outline what its predicates see.

        Returns
        -------
        DataFrame
            The columns of ``RuleSet.explain``, with the ``network_prediction``, and ``regions``:
            for up to four of the class's predicates that hold, a dict with the columns of
            ``regions`` and a PIL ``picture``. A notebook shows those.
        """
        check_is_fitted(self)
        table = self._table_of(X)
        names = list(dict.fromkeys([*self._found["predicate"], *self._predicate_set.conditions]))
        tests = self._regions(table, names, _EXPLAINED_PREDICATES, self._colours)
        regions: list[list[dict[str, object]]] = [[] for _ in range(len(table))]
        for test in tests.to_dict("records"):
            region = {key: test[key] for key in ("predicate", "switched_off", "area", "mask")}
            region["picture"] = Image.fromarray(test["thumbnail"])
            region["name"] = self.title_of(test["predicate"])
            regions[test["row"]].append(region)
        frame = self.rules_.explain(table)
        if (predictions := table.provenance.predictions) is not None:
            frame["network_prediction"] = shown_labels(predictions, self.rules_.class_names)
        explanation = gallery.ImageExplanation(frame.assign(regions=regions))
        explanation.key = self.illustration_note()
        return explanation

    def name_predicates(self, names: Mapping[str, str]) -> Self:
        """Give predicates the names that their images suggest. ``rules_`` prints and saves them.

        ``names`` is a dict such as ``{"n12_horse": "pink mark"}``. It adds to any earlier names. A
        new fit forgets them all, since its predicates may differ.
        """
        check_is_fitted(self)
        for predicate in names:
            check_option("predicate", predicate, list(self._predicate_set.conditions))
        self.rules_ = named_where_used(self.rules_, names)
        self._names = self._names | dict(names)
        return self

    def set_predicates(self, predicate_set: PredicateSet) -> None:
        """A concept's new name replaces any that ``name_predicates`` gave its predicates."""
        old, new = self._predicate_set.conditions, predicate_set.conditions
        self._names = {key: name for key, name in self._names.items() if old[key] == new[key]}
        super().set_predicates(predicate_set)
        self.name_predicates(self._names)

    def _check_parameters(self) -> None:
        if not callable(self.fill):
            check_option("fill", self.fill, list(FILLS))
        check_number("max_area", self.max_area, 0.001, 1)
        check_count("max_pictures", self.max_pictures)

    def _colours_of(self, provenance: Provenance) -> Colours:
        if not self._predicate_set.has_network:
            raise ValueError("To occlude regions, the PredicateExtractor needs a model.")
        network = self._predicate_set.network()
        if (colours := Colours.find(network, provenance.rows)) is None:
            batch = next(network.batches(provenance.rows.take(np.arange(1))))[1]
            raise ValueError(why_no_image(network, batch, "Row 0"))
        return colours

    def _to_ground(self) -> tuple[list[str], list[str]]:
        """Return the predicates in the rules, and the purest of each class that has none there."""
        by_class = self._predicate_set.names_by_class()
        if not (tested := [by_class[label] for label in self._labels if label in by_class]):
            raise ValueError(f"No class of {self._labels} has a predicate. Add others to classes.")
        wanted = set().union(*tested)
        used = [name for name in self.hidden_rules_.used_columns if name in wanted]
        return used, [names[0] for names in tested if set(names).isdisjoint(used)]

    def _draw_tests(
        self,
        table: pd.DataFrame,
        target: np.ndarray,
        weights: np.ndarray,
        positions: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the row and the predicate's position for each test, in the order of the rows."""
        labels = self._predicate_set.predicates["class"].to_numpy()
        tests = []
        for position in positions:
            holds = table.iloc[:, position].to_numpy()
            indices = np.flatnonzero(holds & (target == labels[position]) & (weights > 0))
            order = np.argsort(rng.exponential(size=len(indices)) / weights[indices])
            tests += [(row, position) for row in indices[order[: self.max_pictures]]]
        if not tests:
            raise ValueError("No predicate holds on any image of its class. Pass more images.")
        if len(tests) > _MANY_TESTS:
            warn(
                f"This fit makes {len(tests):,} tests, of about 15 forward passes each. For fewer, "
                "pass classes=, or lower max_pictures or the extractor's top_k."
            )
        rows, predicates = np.array(sorted(tests)).T
        return rows, predicates

    def _masking(self, cache: Path | None, keep_outputs: bool, **options: object) -> RegionMasking:
        options |= {"fill": self.fill, "max_area": self.max_area}
        return self._predicate_set.masking(RegionMasking, cache, keep_outputs, **options)

    def _regions(
        self, table: Any, names: list[str], limit: int | None = None, colours: Colours | None = None
    ) -> pd.DataFrame:
        """Test each image on up to ``limit`` of these predicates: those of its class that hold."""
        predicates = self._predicate_set.predicates
        if (classes := table.provenance.predictions) is None:
            classes = self.rules_.predict(table)
        positions = table.columns.get_indexer(names)
        positions = positions[predicates["class"].isin(self._labels).to_numpy()[positions]]
        rows, columns = table.to_numpy()[:, positions].nonzero()
        is_of_class = classes[rows] == predicates["class"].to_numpy()[positions[columns]]
        tests = pd.DataFrame({"row": rows, "predicate": positions[columns]})[is_of_class]
        tests = tests.groupby("row").head(limit or len(names))

        rows, positions = tests.to_numpy().T
        masking = self._masking(None, keep_outputs=False, guide=self._guide, colours=colours)
        shards = list(masking.results(table.provenance.rows, rows, positions, make_rng(0)))
        empty = tests.assign(switched_off=False, area=0.0, mask=None)
        regions = pd.concat(shards or [empty], ignore_index=True)
        described = predicates.iloc[regions["predicate"]].reset_index(drop=True)
        return regions.assign(**{"class": described["class"], "predicate": described["name"]})

    def _table_of(self, X: object) -> Any:
        table = self.rule_input(X)
        if provenance_of(table) is None:
            raise ValueError("This truth table no longer carries its images. Pass the images.")
        return table

    def rule_input(self, X: object) -> Any:
        table = self._with_provenance(X)
        self._check_predicates(table)
        return table

    def stages(self, X: object) -> dict[str, tuple[RuleSet, Any]]:
        return {"hidden rules": (self.rules_, self.rule_input(X))}

    @property
    def _found(self) -> pd.DataFrame:
        parts = [part for part in (self.groundings_, self.other_groundings_) if len(part)]
        return pd.concat(parts, ignore_index=True)

    def colours(self) -> Colours:
        return self._colours

    def title_of(self, predicate: str) -> str:
        name = (names_of(self._predicate_set) | self._names).get(predicate)
        return predicate if name is None else f"{name} ({predicate})"

    def illustrations(self, clauses: Sequence[Clause]) -> list[Markup]:
        return [self._gallery(shown, is_brief=True) for shown in self.groundings_under(clauses, 1)]

    def _gallery(self, groundings: pd.DataFrame, is_brief: bool = False) -> Markup:
        predicates = [
            (self.title_of(row.predicate), gallery.evidence_text(row, is_brief), row.examples)
            for row in groundings.itertuples()
        ]
        return render("gallery", predicates)

    def groundings_under(self, clauses: Sequence[Clause], count: int) -> Iterator[pd.DataFrame]:
        """Pick for each clause some predicates of its class that no earlier clause has shown."""
        remaining = self._found.sort_values("switched_off", ascending=False, kind="stable")
        seen = set()
        for clause in clauses:
            of_class = remaining[remaining["class"] == clause.label]
            in_clause = of_class[of_class["predicate"].isin(clause.columns)]
            shown = (in_clause if len(in_clause) or clause.label in seen else of_class)[:count]
            remaining = remaining.drop(shown.index)
            seen.add(clause.label)
            yield shown

    def illustration_note(self) -> str:
        return gallery.HOW_TO_READ + ("" if self._colours.is_known else f" {gallery.STRETCHED}")

    def meanings(self, table: pd.DataFrame, predicates: list[str]) -> dict[str, Meaning]:
        return {
            row.predicate: Meaning(gallery.evidence_text(row), crops=render("crops", row.examples))
            for row in self._found.itertuples()
            if row.predicate in predicates
        }

    def _fitted_html(self) -> Markup:
        clauses = self.rules_.clauses
        shown = [*clauses[:-1][: _SHOWN_CLAUSES - 1], clauses[-1]]
        labels = [printed_clause(0, clause, self.rules_.class_names).label for clause in shown]
        galleries = map(self._gallery, self.groundings_under(shown, _SHOWN_PREDICATES))
        note = self.illustration_note()
        if left_out := len(clauses) - len(shown):
            note += f" {left_out:,} clauses are left out."
        return render("illustrated_rules", zip(shown, labels, galleries, strict=True), note)
