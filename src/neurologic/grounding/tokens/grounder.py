"""CausalTokenGrounder: which words, in which places, make the hidden rules fire."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from markupsafe import Markup
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from neurologic._display.rendering import render
from neurologic._utils.call_cache import one_call
from neurologic._utils.checks import check_count, check_number, check_option
from neurologic._utils.estimator import all_or_nothing
from neurologic._utils.warn import warn
from neurologic.data.inputs import as_passages
from neurologic.grounding.base import Meaning, Section
from neurologic.grounding.tokens import summary
from neurologic.grounding.tokens.evidence import TOO_LITTLE, Evidence, rank_words, word_clauses
from neurologic.grounding.tokens.experiment import FLIPS, Experiment
from neurologic.grounding.tokens.occurrences import (
    find_occurrences,
    match_templates,
    narrowed,
    texts_per_word,
    with_whole_phrases,
    within_budget,
)
from neurologic.grounding.tokens.protection import Protection
from neurologic.grounding.tokens.templates import choose_templates
from neurologic.grounding.words.base import TextGrounder
from neurologic.grounding.words.baseline import bag_of_words
from neurologic.grounding.words.highlights import TextExplanation, text_column
from neurologic.grounding.words.vocabulary import as_listed
from neurologic.logic.bands import shown_labels
from neurologic.logic.rows import Scalar, scalar
from neurologic.logic.simplify import RowSets, shorten, simplify
from neurologic.logic.window import WindowedRows
from neurologic.models.tracing.truncation import find_window
from neurologic.predicates.training_words import TrainingWords
from neurologic.text.templates import Nlp, Template

_WORDS_SHOWN = 15


@dataclass(kw_only=True, eq=False, repr=False)
class CausalTokenGrounder(TextGrounder):
    """Ground the hidden rules in words, by masking each word and running the network again.

    It follows a ``PredicateExtractor`` that reads texts or pairs, and a ``DNFRuleLearner``. The
    extractor's ``device`` and ``n_jobs`` apply here too. Any part of a long text that the model
    truncates is ignored. So is a word that occurs in only one training text, unless the model's
    vocabulary or ``lexicon`` has it.

    Parameters
    ----------
    classes : list, optional
        The classes whose texts are tested. All by default.
    flip : {"network", "class", "clause", "predicate"}, optional
        A masking flips if it changes the network's own prediction; changes the hidden rules'
        class; changes which clause decides; or turns false any of the class's predicates. Only
        the first grades a word as causal, and runs the network to its end. It is the default,
        except that a model that predicts no classes gets "class".
    templates : list or dict, optional
        Names of built-in templates, and your own functions from a spaCy ``Span`` to a bool. By
        default ``is_hashtag``, ``at_start``, ``at_end``, ``before_subject``, ``after_subject``,
        ``before_verb``, ``after_verb`` and ``exists``, and on pairs ``in_first`` and ``in_second``.
    match : {"every", "first"}, default="every"
        Count an occurrence under every template that it matches, or only the first.
    nlp : str or spacy.Language, optional
        ``en_core_web_sm`` by default. Without it, the templates that need no parse run.
    lexicon : collection of str, optional
        Test only these words and phrases. A phrase is masked whole.
    protect : str, compiled pattern, callable or list of them, optional
        Never mask what matches this string or pattern, or lies in the ``(start, end)`` offsets
        that this function of a text returns.
    min_count : int, default=3
        Words that occur less often in a class's texts are not masked, and not reported.
    min_score : float, default=0.03
        The lowest score that the tables report.
    budget : float, optional
        The fraction of the maskings to run, such as 0.15. They go to the words most typical of
        each class, so it can miss a causal word that is equally common in all. All by default.
    max_clauses : int, optional
        A cap on ``rules_``, with the default clause.
    cache : path, optional
        A folder that keeps masking results, so that an interrupted fit resumes.

    Attributes
    ----------
    words_ : DataFrame
        Every ``word`` of each ``class``'s texts, its top words first, with the columns below. One
        that was never tested has the ``reason``.
    token_rules_ : DataFrame
        Per ``class``, ``word`` and ``template``: ``flips`` out of ``total`` maskings, their
        ``rate``, the lower end of its 95% interval ``rate_low``, the paper's ``score``, and the
        ``evidence`` in words. With ``flip="network"``, also the mean ``shift`` in the class's
        probability, and the hidden rules' ``rule_flips``.
    groundings_ : DataFrame
        The same per ``predicate``, over the texts on which it holds.
    clause_groundings_ : DataFrame
        The same per ``clause`` of ``hidden_rules_``, over the texts that it decides.
    positions_ : DataFrame
        ``flips``, ``total`` and ``rate`` per ``class``, ``word`` and ``tenth`` of the text (0-9).
    confirmation_ : DataFrame or None
        Where flips are the rules': in samples of the maskings that flipped and of those that did
        not, the ``share`` that change the network's prediction.
    rules_ : RuleSet
        Word rules that classify new text without the network.
    hidden_rules_ : RuleSet
    masking_ : str
        What happened to a masked word: "replaced by" some token, or "deleted".
    n_maskings_ : int
    """

    classes: Sequence[Scalar] | None = None
    flip: str | None = None
    templates: Sequence[str | Template] | Mapping[str, Template] | None = None
    match: str = "every"
    nlp: Nlp = None
    lexicon: Collection[str] | None = None
    protect: object = None
    min_count: int = 3
    min_score: float = 0.03
    budget: float | None = None
    max_clauses: int | None = None
    cache: str | os.PathLike[str] | None = None

    _phrases: Collection[str] = field(default=(), init=False)
    _protection = Protection(None)
    _deletes = False  # where the mask token would itself decide the class

    @all_or_nothing
    def fit(
        self, X: pd.DataFrame, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Find the causal words for ``y``, or without it for the network's predictions.

        ``sample_weight`` affects ``rules_`` and ``top_words``. The tables' counts are unweighted.
        """
        self._check_parameters()
        provenance, target, weights = self._start_fit(X, y, sample_weight)
        texts = self._texts_of(provenance)
        labels = self.resolve_classes(self.classes)
        templates, nlp = choose_templates(self.templates, self.nlp, provenance.rows.holds_pairs)
        self._flip = self.flip or ("class" if provenance.predictions is None else "network")
        by_network = self._flip == "network"
        if by_network and provenance.predictions is None:
            raise ValueError(
                "flip='network' needs predictions, but this model predicts no classes. "
                "Pass a model with a classification head, or choose another flip."
            )
        listed = None if self.lexicon is None else as_listed(self.lexicon)
        self._phrases = {word for word in listed or () if " " in word}
        self._protection = Protection(self.protect)
        self._protection.check_finds_any(texts)

        masking = self._predicate_set.word_masking(provenance.rows, self._cache_folder, by_network)
        self._window = masking.window = find_window(masking, texts)
        rows = WindowedRows(texts, self._window, nlp)
        words = TrainingWords(texts, masking, listed or ())
        occurrences = find_occurrences(texts, masking, self._phrases, self._protection, words)
        occurrences["class"] = target[occurrences["row"]]
        n_texts = texts_per_word(occurrences)
        class_words = {c: self._to_test(occurrences, listed, n_texts, target == c) for c in labels}

        experiment = Experiment(self._predicate_set, masking, self.hidden_rules_, X, self._flip)
        chosen = pd.concat(map(experiment.in_running_order, class_words.values()))
        # Templates come first, so that a faulty one fails before the long work.
        matches = match_templates(chosen, rows.corpus.texts, templates, nlp)
        if self.match == "first":
            matches &= matches.cumsum(axis=1) == 1
        results = experiment.run_with_control(chosen, occurrences)
        can_confirm = not by_network and provenance.predictions is not None
        self.confirmation_ = experiment.confirm(results) if can_confirm else None
        self.masking_ = masking.description
        self._deletes = masking.deletes
        self.n_maskings_ = len(chosen)

        idf = np.log((len(texts) + 1) / (n_texts + 1))
        evidence = Evidence(results, matches, labels, idf, by_network)
        sets = RowSets(rows, weights)
        self._rankings = {c: rank_words(evidence.anywhere(c), sets, target == c) for c in labels}
        self.words_ = evidence.by_word(class_words, listed or (), self._rankings)
        if reason := summary.why_untested(self.words_):
            warn(f"No word was tested ({reason}).")
        self._tabulate(evidence, X)
        candidates = {c: evidence.causal_conditions(c, templates, self.match) for c in labels}
        clauses = simplify(word_clauses(candidates, sets, target), sets)
        self._set_rules(shorten(clauses, sets, target, self.max_clauses), rows, target, weights)
        classes = self._predicate_set.classes
        n_words = len(self.used_units())
        surrogate = bag_of_words(rows.lexical, words, target, weights, classes, n_words)
        self._surrogate = self._windowed(surrogate)
        return self

    def top_words(self, cls: Scalar, k: int = 10) -> list[str]:
        """Return up to ``k`` words that flip, and together best pick out the texts of a class.

        It warns of any with too little evidence. ``words_`` has the evidence for each.
        """
        top = self.top_word_rows(cls, k)
        if thin := summary.with_evidence(top[top["evidence"] == TOO_LITTLE]):
            message = f"These words have too little evidence (flips/maskings): {', '.join(thin)}."
            warn(f"{message} Fit on more texts, or lower k.")
        if reason := summary.why_untested(self.words_of(self.label_of(cls))):
            warn(f"No word of {scalar(cls)!r} was tested ({reason}).")
        return top["word"].tolist()

    def top_word_rows(self, cls: Scalar, k: int) -> pd.DataFrame:
        """Return the rows of ``words_`` for a class's top words."""
        check_is_fitted(self)
        check_count("k", k)
        if (label := self.label_of(cls)) not in self._rankings:
            raise ValueError(
                f"Only {list(self._rankings)} were tested. Add {label!r} to classes, and fit again."
            )
        return self.words_of(label).set_index("word").loc[self._rankings[label][:k]].reset_index()

    def masks_by_deleting(self) -> bool:
        return self._deletes

    def words_of(self, label: Scalar) -> pd.DataFrame:
        return self.words_[self.words_["class"] == label]

    @one_call()
    def explain(self, X: object) -> pd.DataFrame:
        """Say why each text gets its class, masking each of its words.

        Returns
        -------
        DataFrame
            The columns of ``RuleSet.explain`` for the word rules, with the ``text``, the hidden
            rules' class ``hidden_prediction``, the ``causal_words`` whose masking changes the
            network's prediction (or, if it makes none, passes the flip test), and their
            character ``spans``. If the network predicts, also its ``network_prediction``, and
            ``shifts``: for each word, ``(word, start, end, shift)``, where the shift is that of
            the prediction's probability, or NaN if the word could not be masked. A notebook
            shades the words by it.
        """
        check_is_fitted(self)
        table = self._with_provenance(X)
        self._check_predicates(table)
        rows = self.rule_input(table)
        texts = as_passages(rows)
        predictions = table.provenance.predictions
        masking = self._predicate_set.word_masking(rows, keep_outputs=predictions is not None)
        masking = replace(masking, window=self._window, deletes=self._deletes)
        flip = self._flip if predictions is None else "network"
        experiment = Experiment(self._predicate_set, masking, self.hidden_rules_, table, flip)
        occurrences = find_occurrences(texts, masking, self._phrases, self._protection)
        maskings: list[list] = [[] for _ in texts]
        for masked in experiment.run_on_any_class(with_whole_phrases(occurrences)).itertuples():
            maskings[masked.row].append(masked)
        frame = self.rules_.explain(texts).drop(columns="values").set_index(table.index)
        frame["text"] = text_column(texts, table.index)
        frame["hidden_prediction"] = self.hidden_rules_.predict(table)
        frame["causal_words"] = [[m.word for m in ms if m.flipped] for ms in maskings]
        frame["spans"] = [[(m.start, m.end) for m in ms if m.flipped] for ms in maskings]
        if predictions is not None:
            frame["network_prediction"] = shown_labels(predictions, self.rules_.class_names)
            frame["shifts"] = [[(m.word, m.start, m.end, m.shift) for m in ms] for ms in maskings]
        return TextExplanation(frame)

    def _check_parameters(self) -> None:
        if self.flip is not None:
            check_option("flip", self.flip, FLIPS)
        check_option("match", self.match, ("every", "first"))
        check_count("min_count", self.min_count)
        check_count("max_clauses", self.max_clauses, optional=True)
        check_number("min_score", self.min_score, 0, np.inf)
        if self.budget is not None:
            check_number("budget", self.budget, 0.001, 1)
        for name in ("classes", "lexicon", "templates"):
            value = getattr(self, name)
            is_list = isinstance(value, Collection) and not isinstance(value, str)
            if value is not None and not (is_list and len(value)):
                raise ValueError(f"{name} must be a list with at least one item, got {value!r}.")

    def _to_test(
        self, words: pd.DataFrame, listed: list | None, n_texts: pd.Series, in_class: np.ndarray
    ) -> pd.DataFrame:
        kept = narrowed(words[in_class[words["row"]]], listed, self.min_count)
        if self.budget is None:
            return kept
        return within_budget(kept, n_texts, in_class.mean(), self.budget)

    def _tabulate(self, evidence: Evidence, table: pd.DataFrame) -> None:
        def reported(counts: pd.DataFrame) -> pd.DataFrame:
            is_kept = (counts["total"] >= self.min_count) & (counts["score"] >= self.min_score)
            return counts[is_kept].reset_index(drop=True)

        names = self._predicate_set.names_by_class()
        self.token_rules_ = reported(evidence.by_class())
        self.groundings_ = reported(evidence.by_predicate(names, table))
        self.clause_groundings_ = reported(evidence.by_clause(self.hidden_rules_, table))
        self.positions_ = evidence.by_tenth()

    def _ranked_words(self) -> dict[Scalar, list[str]]:
        return {label: words[:_WORDS_SHOWN] for label, words in self._rankings.items()}

    def meanings(self, table: pd.DataFrame, predicates: list[str]) -> dict[str, Meaning]:
        meanings = {}
        for name, rows in self.groundings_.groupby("predicate"):
            top = rows.sort_values("flips", ascending=False).drop_duplicates("word")
            words = [f"{x.word} ({x.flips}/{x.total})" for x in top.head(_WORDS_SHOWN).itertuples()]
            meanings[name] = Meaning(f"Masking these words switched it off: {', '.join(words)}")
        return meanings

    def report_section(self, table: pd.DataFrame) -> Section:
        note = f"Each class's top words in training. A masked word was {self.masking_}."
        heading = "Causal words" if self._flip == "network" else "Words that flip the hidden rules"
        return Section(heading, note, self._words_html())

    def _fitted_html(self) -> Markup:
        return self._words_html() + Markup(super()._fitted_html())

    def _words_html(self) -> Markup:
        name_of = self._predicate_set.classes.name_of
        rows = [
            summary.class_row(name_of(c), self.words_of(c), self.top_word_rows(c, _WORDS_SHOWN))
            for c in self._rankings
        ]
        caveats = summary.caveats(self.words_, self.rules_, self.confirmation_)
        return render("table", rows, summary.HEADINGS) + render("notes", caveats)
