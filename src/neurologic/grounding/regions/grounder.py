"""CausalRegionGrounder: which part of an image each predicate responds to."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from markupsafe import Markup
from PIL import Image
from sklearn.utils.validation import check_is_fitted

from neurologic._display.rendering import render
from neurologic._utils.call_cache import one_call
from neurologic._utils.checks import check_count, check_number, check_option, make_rng
from neurologic._utils.estimator import all_or_nothing
from neurologic._utils.weights import check_weights
from neurologic.grounding.base import Grounder, Meaning
from neurologic.grounding.regions import gallery
from neurologic.grounding.regions.colours import Colours
from neurologic.grounding.regions.evidence import summarised
from neurologic.grounding.regions.experiment import RegionMasking, why_no_image
from neurologic.grounding.regions.fills import FILLS
from neurologic.grounding.regions.saliency import SaliencyMethod
from neurologic.logic import Clause, RuleSet
from neurologic.logic.bands import shown_labels
from neurologic.logic.rows import Rows
from neurologic.predicates.truth_table import Provenance, source_of
from neurologic.rules.base import target_of

_MANY_TESTS = 10_000
_EXPLAINED = 4  # predicates an image
_SHOWN_PREDICATES = 3  # per clause
_SHOWN_CLAUSES = 30


class CausalRegionGrounder(Grounder):
    """Show what each predicate sees, by finding a small region whose covering turns it false.

    It follows a ``PredicateExtractor`` that reads images, and a ``DNFRuleLearner``. Its rules are
    the learner's, so they still need the network. The extractor's ``device`` and ``n_jobs`` apply
    here too.

    Parameters
    ----------
    fill : {"blur", "mean", "dark"} or callable, default="blur"
        What covers a region: a heavy blur, the image's mean colour, or its darkest. Or a function
        from a batch of images, as the network takes them, to what covers them.
    max_area : float, default=0.5
        The largest share of an image to cover. If that does not do, the best try is kept.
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
        share that a region ``switched_off``, and the median ``area``. Then the share switched off
        by the same shape ``elsewhere``, by a ``centred`` square of that area, and by the region
        with a ``second_fill``; the share on which the network's answer changed too,
        ``network_flips``; and up to six ``examples``, each with its ``row`` and a PIL ``picture``.
    other_groundings_ : DataFrame
        The same for the purest predicate of each class that has none in the rules. The default
        class is often one, and a shortcut may hide there.
    rules_, hidden_rules_ : RuleSet
        Over the predicates, with and without the names from ``name_predicates``.
    """

    def __init__(
        self,
        *,
        fill: str | Callable[[Any], Any] = "blur",
        max_area: float = 0.5,
        classes: Sequence[Any] | None = None,
        max_pictures: int = 12,
        cache: str | os.PathLike[str] | None = None,
        random_state: Any = None,
    ) -> None:
        self.fill = fill
        self.max_area = max_area
        self.classes = classes
        self.max_pictures = max_pictures
        self.cache = cache
        self.random_state = random_state

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Test the predicates on images of their class: by ``y``, or else by the network.

        Images are drawn in proportion to ``sample_weight``.
        """
        self._check_parameters()
        source, rng = self._open(X, y, sample_weight), make_rng(self.random_state)
        target, weights = target_of(self, source, y, len(X)), check_weights(sample_weight, len(X))
        self._colours, self._labels = self._colours_of(source), self._tested_labels(self.classes)
        used, others = self._to_ground()
        at, predicates = self._drawn(X, target, weights, used + others, rng)

        self._guide = self._masking().choose_guide(source.rows, at, predicates)
        cache = None if self.cache is None else Path(self.cache).expanduser()
        masking = self._masking(cache, source.predictions is not None)
        masking.colours, masking.crops, masking.with_controls = self._colours, True, True
        shards = masking.results(source.rows, at, predicates, rng)
        found = summarised(shards, self._predicate_set, used + others)
        self.groundings_ = found[: len(used)]
        self.other_groundings_ = found[len(used) :].reset_index(drop=True)
        self._names: dict[str, str] = {}
        self._publish(self.hidden_rules_.clauses, Rows(X), target, weights)
        return self

    @one_call()
    def regions(self, X: Any) -> pd.DataFrame:
        """Find a region for each image, and each predicate of its class that holds on it.

        Returns
        -------
        DataFrame
            The image's position ``row``, its ``class`` by the network, the ``predicate``, whether
            covering the region ``switched_off`` the predicate, its ``area`` as a share, and its
            ``mask``: a boolean array as high and wide as the network's input.
        """
        check_is_fitted(self)
        found = self._regions(self._table_of(X), list(self._predicate_set.conditions))
        return found[["row", "class", "predicate", "switched_off", "area", "mask"]]

    @one_call()
    def explain(self, X: Any) -> pd.DataFrame:
        """Say why each image gets its class, and outline what its predicates see.

        Returns
        -------
        DataFrame
            The columns of ``RuleSet.explain``, with the ``network_prediction``, and ``regions``:
            for up to four of the class's predicates that hold, a dict with the columns of
            ``regions`` and a PIL ``picture``. A notebook shows those.
        """
        check_is_fitted(self)
        table, listed = self._table_of(X), self._found["predicate"].tolist()
        likeliest = list(dict.fromkeys([*listed, *self._predicate_set.conditions]))
        regions: list[list[dict[str, Any]]] = [[] for _ in range(len(table))]
        for one in self._regions(table, likeliest, _EXPLAINED, self._colours).to_dict("records"):
            kept = {name: one[name] for name in ("predicate", "switched_off", "area", "mask")}
            shown = {
                "picture": Image.fromarray(one["thumbnail"]),
                "name": self._title(one["predicate"]),
            }
            regions[one["row"]].append(kept | shown)
        frame = self.rules_.explain(table)
        if table.source.predictions is not None:
            frame["network_prediction"] = shown_labels(
                table.source.predictions, self.rules_.class_names
            )
        explanation = gallery.ImageExplanation(frame.assign(regions=regions))
        explanation.key = self._illustration_note()
        return explanation

    def name_predicates(self, names: Mapping[str, str]) -> Self:
        """Give predicates the names that their images suggest. ``rules_`` prints and saves them.

        ``names`` is a dict such as ``{"n12_horse": "pink mark"}``. It adds to any earlier names. A
        new fit forgets them all, since its predicates may differ.
        """
        check_is_fitted(self)
        for predicate in names:
            check_option("predicate", predicate, list(self._predicate_set.conditions))
        used = set(self.rules_.used_columns)
        self.rules_ = self.rules_.named({key: name for key, name in names.items() if key in used})
        self._names = self._names | dict(names)
        return self

    # -- Choosing and running the tests

    def _check_parameters(self) -> None:
        if not callable(self.fill):
            check_option("fill", self.fill, list(FILLS))
        check_number("max_area", self.max_area, 0.001, 1)
        check_count("max_pictures", self.max_pictures)

    def _colours_of(self, source: Provenance) -> Colours:
        if not self._predicate_set.has_network:
            raise ValueError("To cover regions, the PredicateExtractor needs a model.")
        network = self._predicate_set.network()
        if (colours := Colours.find(network, source.rows)) is None:
            batch = next(network.batches(source.rows.take(np.arange(1))))[1]
            raise ValueError(why_no_image(network, batch, "Row 0"))
        return colours

    def _to_ground(self) -> tuple[list[str], list[str]]:
        by_class, used = self._predicate_set.names_by_class(), self.hidden_rules_.used_columns
        tested, in_rules = [by_class[label] for label in self._labels], set(used)
        wanted, lacking = (
            set().union(*tested),
            [own[0] for own in tested if in_rules.isdisjoint(own)],
        )
        return [name for name in used if name in wanted], lacking

    def _drawn(
        self, table: Any, target: np.ndarray, weights: np.ndarray, names: list[str], rng: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the row and the predicate's position for each test, in the order of the rows."""
        tests, labels = [], self._predicate_set.predicates["class"].to_numpy()
        for name, position in zip(names, table.columns.get_indexer(names), strict=True):
            at = np.flatnonzero(
                table[name].to_numpy() & (target == labels[position]) & (weights > 0)
            )
            first = np.argsort(rng.exponential(size=len(at)) / weights[at])[: self.max_pictures]
            tests += [(row, position) for row in at[first]]
        if not tests:
            raise ValueError("No predicate holds on any image of its class. Pass more images.")
        if len(tests) > _MANY_TESTS:
            warnings.warn(
                f"This fit makes {len(tests):,} tests, of about 15 passes each. To look at a few "
                "classes, pass classes=, or lower max_pictures or the extractor's top_k.",
                stacklevel=4,
            )
        rows, positions = np.array(sorted(tests)).T
        return rows, positions

    def _masking(self, cache: Path | None = None, to_the_end: bool = False) -> RegionMasking:
        options = {"fill": self.fill, "max_area": self.max_area}
        guide = getattr(self, "_guide", SaliencyMethod())
        return self._predicate_set.masking(RegionMasking, cache, to_the_end, guide=guide, **options)

    def _regions(
        self, table: Any, names: list[str], most: int | None = None, colours: Colours | None = None
    ) -> pd.DataFrame:
        source, known = table.source, self._predicate_set.predicates
        classes = self.rules_.predict(table) if source.predictions is None else source.predictions
        positions = table.columns.get_indexer(names)
        positions = positions[known["class"].isin(self._labels).to_numpy()[positions]]
        at, columns = table.to_numpy()[:, positions].nonzero()
        is_own = classes[at] == known["class"].to_numpy()[positions[columns]]
        tests = pd.DataFrame({"row": at, "predicate": positions[columns]})[is_own]
        tests = tests.groupby("row").head(most or len(names))

        masking = self._masking()
        masking.colours = colours
        at, predicates = tests.to_numpy().T
        shards = list(masking.results(source.rows, at, predicates, np.random.default_rng(0)))
        empty = tests.assign(switched_off=False, area=0.0, mask=None)
        found = pd.concat(shards or [empty], ignore_index=True)
        described = known.iloc[found["predicate"]].reset_index(drop=True)
        return found.assign(**{"class": described["class"], "predicate": described["name"]})

    def _table_of(self, X: Any) -> Any:
        table = self._rule_input(X)
        if source_of(table) is None:
            raise ValueError("This truth table no longer carries its images. Pass those instead.")
        return table

    # -- As rules

    def _rule_input(self, X: Any) -> Any:
        table = self._with_source(X)
        self._check_predicates(table)
        return table

    def _stages(self, X: Any) -> dict[str, tuple[RuleSet, Any]]:
        return {"hidden rules": (self.rules_, self._rule_input(X))}

    # -- Showing it

    @property
    def _found(self) -> pd.DataFrame:
        parts = [one for one in (self.groundings_, self.other_groundings_) if len(one)]
        return pd.concat(parts, ignore_index=True)

    def _title(self, predicate: str) -> str:
        name = self._names.get(predicate)
        return predicate if name is None else f"{name} ({predicate})"

    def _illustrations(self, clauses: Sequence[Clause]) -> list[Markup]:
        return [self._gallery(groundings, is_brief=True) for groundings in self._under(clauses, 1)]

    def _gallery(self, groundings: pd.DataFrame, is_brief: bool = False) -> Markup:
        predicates = [
            (self._title(row.predicate), gallery.evidence_text(row, is_brief), row.examples)
            for row in groundings.itertuples()
        ]
        return render("gallery", predicates)

    def _under(self, clauses: Sequence[Clause], count: int) -> Iterator[pd.DataFrame]:
        """Pick for each clause some predicates of its class that no earlier clause has shown."""
        left, seen = self._found.sort_values("switched_off", ascending=False, kind="stable"), set()
        for clause in clauses:
            own = left[left["class"] == clause.label]
            named = own[own["predicate"].isin(clause.columns)]
            shown = (named if len(named) or clause.label in seen else own)[:count]
            left = left.drop(shown.index)
            seen.add(clause.label)
            yield shown

    def _illustration_note(self) -> str:
        return gallery.HOW_TO_READ + ("" if self._colours.is_known else f" {gallery.STRETCHED}")

    def _meanings(self, table: Any, predicates: list[str]) -> dict[str, Meaning]:
        return {
            row.predicate: Meaning(gallery.evidence_text(row), crops=render("crops", row.examples))
            for row in self._found.itertuples()
            if row.predicate in predicates
        }

    def _fitted_html(self) -> Markup:
        clauses = self.rules_.clauses
        shown = [*clauses[:-1][: _SHOWN_CLAUSES - 1], clauses[-1]]
        labels = [self._predicate_set.classes.name_of(clause.label) for clause in shown]
        galleries = map(self._gallery, self._under(shown, _SHOWN_PREDICATES))
        note = self._illustration_note()
        if left_out := len(clauses) - len(shown):
            note += f" {left_out:,} clauses are left out."
        return render("illustrated_rules", zip(shown, labels, galleries, strict=True), note)
