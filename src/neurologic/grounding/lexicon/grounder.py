"""LexiconGrounder: short word rules, from querying the network on every word in its vocabulary."""

import os
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import pandas as pd
from markupsafe import Markup
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from neurologic._display.rendering import render
from neurologic._utils.call_cache import one_call
from neurologic._utils.checks import Seed, check_count, check_option, make_rng
from neurologic._utils.estimator import all_or_nothing
from neurologic.grounding.base import Meaning, Section
from neurologic.grounding.lexicon.deciding_words import deciding_words
from neurologic.grounding.lexicon.findings import predicate_words
from neurologic.grounding.lexicon.forms import Form
from neurologic.grounding.lexicon.grouping import Grouping
from neurologic.grounding.lexicon.listing import Listing
from neurologic.grounding.lexicon.model_queries import ModelQueries
from neurologic.grounding.lexicon.teacher import teach, useful_kinds
from neurologic.grounding.words.base import TextGrounder
from neurologic.grounding.words.baseline import bag_of_words
from neurologic.grounding.words.highlights import TextExplanation, text_column
from neurologic.grounding.words.vocabulary import Vocabulary, check_vocabulary
from neurologic.logic import RuleSet
from neurologic.logic.rows import Scalar
from neurologic.logic.window import WindowedRows
from neurologic.rules.measures import FEWEST_TO_HOLD_OUT

# The prior standard deviation of the teacher's per-entry corrections. It is less for sets, since
# their search reads the real texts a second time.
_CORRECTION = {"points": 0.35, "sets": 0.12}
_WORDS_SHOWN = 8


@dataclass(kw_only=True, eq=False, repr=False)
class LexiconGrounder(TextGrounder):
    """Ground a text model in a lexicon, by running it on each word of its vocabulary.

    It follows a ``PredicateExtractor`` that reads texts or pairs, and a ``DNFRuleLearner``. The
    extractor's ``device`` and ``n_jobs`` apply here too. An entry of the lexicon is a word, or,
    if that helps on held-out texts, a phrase, a ``#hashtag`` or a word in a context, as in
    ``good (negated)`` and ``dull (after but)``. Punctuation is never an entry. The rules ignore
    any part of a long text that the model truncates.

    Parameters
    ----------
    form : {"sets", "points"}, default="sets"
        A few clauses over named sets of entries; or integer points that each entry gives to
        classes, where the class with the most points wins.
    max_words : int or None, default=200
        The maximum number of entries. With None, points use all that matter, and sets up to 8,000.
    max_clauses : int, optional
        A cap on ``rules_``, with the default clause. Sets get 15, or two per class if that is
        more. Points need one per class.
    vocabulary : list, callable or "texts", optional
        The words and phrases that rules may use. By default, the words of the model's own
        vocabulary, and any other that two training texts contain. A list allows exactly those.
        A function gets the default list and returns another, as ``lambda words: [*words, "meh"]``
        does. "texts" keeps, of the default, only the training texts' words.
    max_probes : int, default=40000
        The maximum number of single words to query. The most common go first, and a quarter of
        the queries is reserved for words in no training text.
    cache : path, optional
        A folder that keeps the network's outputs, for another fit or one that was interrupted.
    random_state : int, optional

    Attributes
    ----------
    rules_ : RuleSet
        Word rules that classify new text without the network.
    lexicon_ : DataFrame
        The entries that the rules use, by ``class``, the most important first: ``word``,
        ``points``, the number of training ``texts`` that contain it, whether it is ``unseen`` in
        them, and whether it ``favours`` the class once the entries inside it are counted too. Sets
        add the ``set``, and their points only rank a class's sets.
    unseen_words_ : DataFrame
        Each ``class``'s strongest words that no training text contains, whether or not the rules
        have room for them. Each ``word`` was added to ``total`` texts of other classes, and the
        network gave ``flips`` of those this class. Words with no flips are left out.
        Empty if ``y`` differs from the network's predictions.
    groundings_ : DataFrame
        For each ``predicate``, words that fire it alone and raise its rate in the training texts:
        the ``margin`` above its threshold, the ``texts`` that contain it, the fraction of those
        on which it ``fires``, and its ``base_rate`` on all texts.
    size_curve_ : DataFrame or None
        By the number of ``words``: ``fidelity`` on a held-out fifth of the ``texts``, beside the
        majority ``baseline``. None for fewer than 50 texts.
    hidden_rules_ : RuleSet
    n_probes_ : int
        How many inputs the network was run on.
    """

    form: str = "sets"
    max_words: int | None = 200
    max_clauses: int | None = None
    vocabulary: Vocabulary = None
    max_probes: int = 40_000
    cache: str | os.PathLike[str] | None = None
    random_state: Seed = None

    @all_or_nothing
    def fit(
        self, X: pd.DataFrame, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn the lexicon for ``y``, or without it for the network's predictions."""
        self._check_parameters()
        provenance, target, weights = self._start_fit(X, y, sample_weight)
        rng = make_rng(self.random_state)
        texts = self._texts_of(provenance)
        queries = ModelQueries(provenance, target, weights, self._cache_folder, rng)
        self._window = queries.window
        self._check_room_for(len(queries.labels))
        form = Form(self.form, self.max_clauses, rng)

        candidates, alone, words = queries.about_words(self.vocabulary, self.max_probes)
        training_set = queries.about_texts(candidates)
        fit_teacher = partial(teach, alone=alone, correction=_CORRECTION[self.form])
        kinds = list(candidates.of_kind)
        self.size_curve_ = None
        if training_set.is_real.sum() >= FEWEST_TO_HOLD_OUT:
            parts = training_set.split(rng)
            kinds, teacher = useful_kinds(fit_teacher, *parts)
            self.size_curve_ = form.size_curve(teacher, *parts, self.max_words)
        else:
            teacher = fit_teacher(training_set, kinds)
        training_set, self.unseen_words_ = queries.about_unseen_words(teacher, training_set)
        teacher = fit_teacher(training_set, kinds)

        classes = self._predicate_set.classes
        listing = Listing(training_set, queries.labels, classes)
        fitted = form.distil(teacher, training_set, self.max_words)
        if isinstance(fitted, Grouping):
            clauses, self.lexicon_ = listing.of_sets(fitted, teacher)
        else:
            clauses, self.lexicon_ = listing.of_points(fitted)
        self._set_rules(clauses, WindowedRows(texts, self._window), target, weights)
        predicates = self._predicate_set.predicates
        truth = X.to_numpy(dtype=bool)[queries.rows]
        self.groundings_ = predicate_words(predicates, alone.margins, training_set, truth)
        self.n_probes_ = queries.count
        data = queries.index, words, queries.target, queries.weights, classes
        self._baseline = self._windowed(bag_of_words(*data))
        self._surrogate = self._windowed(bag_of_words(*data, max_words=len(self.used_units())))
        return self

    def top_words(self, cls: Scalar, k: int = 10) -> list[str]:
        """Return a class's ``k`` most important entries, judged by strength and frequency."""
        check_is_fitted(self)
        check_count("k", k)
        entries = self.lexicon_[self.lexicon_["class"] == self.label_of(cls)]
        return entries["word"][(entries["points"] > 0) & entries["favours"]].head(k).tolist()

    @one_call()
    def explain(self, X: object) -> pd.DataFrame:
        """Say why each text gets its class. This does not run the network.

        Returns
        -------
        DataFrame
            The columns of ``RuleSet.explain``, with the ``text``, the ``words`` that decided and
            their character ``spans``. A notebook highlights them. Under points, they are those
            that give the winner more than the runner-up.
        """
        check_is_fitted(self)
        rows = WindowedRows(self.rule_input(X), self._window)
        frame = self.rules_.explain(rows).drop(columns="values")
        deciding = deciding_words(self.rules_, rows)
        words = [[word.text for word in mentions] for mentions in deciding]
        spans = [[(word.start, word.end) for word in mentions] for mentions in deciding]
        texts = text_column(rows.inputs.data, frame.index)
        return TextExplanation(frame.assign(text=texts, words=words, spans=spans))

    def _check_parameters(self) -> None:
        check_option("form", self.form, ("sets", "points"))
        check_count("max_words", self.max_words, optional=True)
        check_count("max_clauses", self.max_clauses, 2, optional=True)
        check_count("max_probes", self.max_probes)
        check_vocabulary(self.vocabulary)

    def _check_room_for(self, n_classes: int) -> None:
        if self.form == "points" and (self.max_clauses or n_classes) < n_classes:
            raise ValueError(
                f"form='points' needs a clause for each of {n_classes} classes, but max_clauses is "
                f"{self.max_clauses}. Raise it, or pass form='sets'."
            )

    def stages(self, X: object) -> dict[str, tuple[RuleSet, Any]]:
        baseline = self._baseline, self.rule_input(X)
        return super().stages(X) | {"bag-of-words baseline": baseline}

    def _ranked_words(self) -> dict[Scalar, list[str]]:
        return {label: self.top_words(label, _WORDS_SHOWN) for label in self.classes_.tolist()}

    def meanings(self, table: pd.DataFrame, predicates: list[str]) -> dict[str, Meaning]:
        meanings = {}
        for name, rows in self.groundings_.groupby("predicate"):
            shown = rows[rows["texts"] > 0].head(_WORDS_SHOWN)
            words = ", ".join(f"{row.word} ({row.fires:.0%})" for row in shown.itertuples())
            text = f"Words that alone make it hold (and how often it holds in their texts): {words}"
            if rows["base_rate"].notna().any():
                text += f". It holds on {rows['base_rate'].iloc[0]:.0%} of all texts."
            meanings[name] = Meaning(text)
        return meanings

    def report_section(self, table: pd.DataFrame) -> Section | None:
        if self.unseen_words_.empty:
            return None
        note = "These words are in the model's vocabulary, and were tested by adding them to texts."
        return Section("Words that no training text contains", note, self._unseen_html())

    def _unseen_html(self) -> Markup:
        rows = []
        for label, unseen in self.unseen_words_.groupby("class"):
            words = (f"{row.word} ({row.flips}/{row.total})" for row in unseen.itertuples())
            rows.append([self._predicate_set.classes.name_of(label), ", ".join(words)])
        headings = ["class", "words in no training text (texts flipped by adding it / texts tried)"]
        return render("table", rows, headings) if rows else Markup()

    def _fitted_html(self) -> Markup:
        return Markup(super()._fitted_html()) + self._unseen_html()
