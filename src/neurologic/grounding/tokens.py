"""CausalTokenGrounder: which words, in which places, make the hidden rules fire."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from neurologic._checks import check_count, check_number, check_option
from neurologic._estimator import all_or_nothing
from neurologic._weights import check_weights
from neurologic.grounding.base import Grounder
from neurologic.grounding.words.evidence import (
    Evidence,
    causal_conditions,
    rank_words,
    word_clauses,
)
from neurologic.grounding.words.highlights import TextExplanation
from neurologic.grounding.words.occurrences import (
    FLIPS,
    Experiment,
    find_occurrences,
    match_templates,
    texts_per_word,
    within_budget,
)
from neurologic.grounding.words.templates import choose_templates
from neurologic.logic import RuleSet
from neurologic.logic.display import Html, frame_html, table_html
from neurologic.logic.inputs import Texts, as_texts
from neurologic.logic.rows import Rows, Scalar, scalar
from neurologic.logic.simplify import RowSets, shorten, simplify
from neurologic.logic.templates import TEMPLATES, Template
from neurologic.logic.words import spellings
from neurologic.rules.base import target_of

_WORDS_SHOWN = 15


class CausalTokenGrounder(Grounder):
    """Ground the hidden rules in words, by masking each word and running the network again.

    It follows a ``PredicateExtractor`` that reads text and a
    ``DNFRuleLearner``. The extractor's ``device`` and ``n_jobs`` apply here too.

    Parameters
    ----------
    classes : list, optional
        The classes whose texts are tested. All by default.
    flip : {"class", "clause", "predicate"}, default="class"
        A word is causal in a text if masking it changes the hidden rules' class; changes which
        clause decides; or turns false any of the class's predicates.
    templates : list or dict, optional
        Names of built-in templates, and your own functions from a spaCy ``Span`` to a bool. By
        default ``is_hashtag``, ``at_start``, ``at_end``, ``before_subject``, ``after_subject``,
        ``before_verb``, ``after_verb`` and ``exists``.
    match : {"every", "first"}, default="every"
        Count an occurrence under every template that it matches, or only the first.
    nlp : str or spacy.Language, optional
        ``en_core_web_sm`` by default. Without it, the templates that need no parse run.
    lexicon : collection of str, optional
        Test only these words.
    min_count : int, default=3
        Words that occur less often in a class's texts are not masked, and not reported.
    min_score : float, default=0.03
        The lowest score that the tables report.
    budget : float, optional
        The share of the maskings to run, such as 0.15. It goes to the words most typical of each
        class, so it can miss a causal word that is equally common in all. All by default.
    max_clauses : int, optional
        A cap on ``rules_``, with the default clause.
    cache : path, optional
        A folder that keeps masking results, so that an interrupted fit resumes.

    Attributes
    ----------
    token_rules_ : DataFrame
        Per ``class``, ``word`` and ``template``: ``flips`` out of ``total`` maskings, their
        ``rate``, the lower end of its 95% interval ``rate_low``, and the paper's ``score``.
    groundings_ : DataFrame
        The same per ``predicate``, over the texts on which it holds.
    clause_groundings_ : DataFrame
        The same per ``clause`` of ``hidden_rules_``, over the texts that it decides.
    positions_ : DataFrame
        ``flips``, ``total`` and ``rate`` per ``class``, ``word`` and ``tenth`` of the text (0-9).
    rules_ : RuleSet
        Word rules that classify new text without the network.
    hidden_rules_ : RuleSet
    masking_ : str
        What happened to a masked word: "replaced by" some token, or "deleted".
    n_maskings_ : int
    """

    def __init__(
        self,
        *,
        classes: Sequence[Any] | None = None,
        flip: str = "class",
        templates: Sequence[str | Template] | Mapping[str, Template] | None = None,
        match: str = "every",
        nlp: Any = None,
        lexicon: Collection[str] | None = None,
        min_count: int = 3,
        min_score: float = 0.03,
        budget: float | None = None,
        max_clauses: int | None = None,
        cache: str | os.PathLike[str] | None = None,
    ) -> None:
        self.classes = classes
        self.flip = flip
        self.templates = templates
        self.match = match
        self.nlp = nlp
        self.lexicon = lexicon
        self.min_count = min_count
        self.min_score = min_score
        self.budget = budget
        self.max_clauses = max_clauses
        self.cache = cache

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the causal words for ``y``, or without it for the network's predictions.

        ``sample_weight`` bears on ``rules_`` and ``top_words``. The tables count maskings.
        """
        self._check_parameters()
        source = self._open(X)
        if not isinstance(source.rows, Texts):
            raise ValueError(
                "CausalTokenGrounder masks words, so the PredicateExtractor needs a model, and X "
                "must be a list or Series of single texts, not pairs. For a table, use "
                "DecisionTreeGrounder."
            )
        texts, target = source.rows.data, target_of(self, source, y, len(X))
        weights, labels = check_weights(sample_weight, len(texts)), self._tested_labels()
        templates, nlp = choose_templates(self.templates, self.nlp)

        cache = None if self.cache is None else Path(self.cache).expanduser()
        masking, self._flip = self._probe.word_masking(source.rows, cache), self.flip
        experiment = Experiment(self._probe, masking, self.hidden_rules_, X, texts, self.flip)
        everything = find_occurrences(texts, masking)
        in_all = texts_per_word(everything)
        groups, matches = {}, {}
        for label in labels:
            chosen = self._to_test(everything, in_all, target == label)
            groups[label] = experiment.in_running_order(chosen)
            # Templates come first, so that a faulty one fails before the long work.
            matches[label] = self._match(groups[label], texts, templates, nlp)
        flips = experiment.run(groups)

        self.masking_, self.n_maskings_ = masking.description, sum(map(len, groups.values()))
        idf = np.log((len(texts) + 1) / (in_all + 1))
        evidence = {c: Evidence(groups[c], matches[c], flips[c], idf) for c in labels}
        self._tabulate(evidence, self.hidden_rules_.decide(X))
        self._learn_rules(evidence, templates, RowSets(Rows(texts, nlp=nlp), weights), target)
        return self

    def top_words(self, cls: Any, k: int = 10) -> list[str]:
        """Return up to ``k`` causal words that together best pick out the texts of a class."""
        check_is_fitted(self)
        check_count("k", k)
        return self._rankings[self._label(cls)][:k]

    def _label(self, cls: Any) -> Scalar:
        label = scalar(self._probe.classes.translate([cls])[0])
        if label not in self._rankings:
            raise ValueError(
                f"Only {list(self._rankings)} were tested. Add {cls!r} to classes, and fit again."
            )
        return label

    def explain(self, X: Any) -> pd.DataFrame:
        """Say why each text gets its class, masking each of its words.

        Returns
        -------
        DataFrame
            The columns of ``RuleSet.explain`` for the word rules, with the ``text``, the
            hidden rules' class ``hidden_prediction``, the ``causal_words`` for that class, and
            their character ``spans``. A notebook highlights them.
        """
        check_is_fitted(self)
        table = self._with_source(X)
        self._check_predicates(table)
        texts = as_texts(self._rule_input(table))
        masking = self._probe.word_masking(Texts(texts))
        experiment = Experiment(self._probe, masking, self.hidden_rules_, table, texts, self._flip)
        found = experiment.in_running_order(find_occurrences(texts, masking))
        predicted = self.hidden_rules_.predict(table)
        owners = predicted[found["row"]]
        groups = {label: found[owners == label] for label in np.unique(predicted).tolist()}
        words: list[list[str]] = [[] for _ in texts]
        spans: list[list[tuple[int, int]]] = [[] for _ in texts]
        for label, flips in experiment.run(groups).items():
            for hit in groups[label][flips.flipped].itertuples():
                words[hit.row].append(hit.word)
                spans[hit.row].append((hit.start, hit.end))
        frame = self.rules_.explain(texts).drop(columns="values").set_index(table.index)
        frame = frame.assign(text=texts, hidden_prediction=predicted)
        return TextExplanation(frame.assign(causal_words=words, spans=spans))

    def _check_parameters(self) -> None:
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

    def _tested_labels(self) -> list[Scalar]:
        known = list(self._probe.names_by_class())
        if self.classes is None:
            return known
        labels = list(dict.fromkeys(self._probe.classes.translate(list(self.classes)).tolist()))
        if absent := [label for label in labels if label not in known]:
            raise ValueError(f"No text here has the classes {absent}. Choose from {known}.")
        return labels

    def _to_test(
        self, everything: pd.DataFrame, in_all: pd.Series, in_class: np.ndarray
    ) -> pd.DataFrame:
        own = everything[in_class[everything["row"]]]
        counts = own["word"].value_counts()
        words = list(counts.index[counts >= self.min_count])
        if self.lexicon is not None:
            listed = {word.lower() for word in self.lexicon}
            words = [word for word in words if spellings(word) & listed]
        own = own[own["word"].isin(words)]
        return own if self.budget is None else within_budget(own, in_all, in_class, self.budget)

    def _match(
        self, group: pd.DataFrame, texts: list[str], templates: dict[str, Template], nlp: Any
    ) -> pd.DataFrame:
        held = match_templates(group, texts, list(templates.values()), nlp)
        if self.match == "first":
            held &= held.cumsum(1) == 1
        return pd.DataFrame(held, columns=list(templates))

    def _tabulate(self, evidence: dict[Scalar, Evidence], deciding: np.ndarray) -> None:
        def reported(counts: pd.DataFrame, label: Scalar, **keys: Any) -> pd.DataFrame:
            kept = (counts["total"] >= self.min_count) & (counts["score"] >= self.min_score)
            keys["class"] = label
            return counts[kept].assign(**keys)[[*keys, *counts.columns]]

        by_class, by_predicate, by_tenth = [], [], []
        by_clause: list[pd.DataFrame] = []
        for label, found in evidence.items():
            by_class.append(reported(found.by_template(), label))
            for j, name in enumerate(self._probe.names_by_class()[label]):
                by_predicate.append(reported(found.for_predicate(j), label, predicate=name))
            clause_of = deciding[found.occurrences["row"]]
            for index, clause in enumerate(self.hidden_rules_.clauses):
                within = found.flips.applies & (clause_of == index) & (clause.label == label)
                if within.any() or not by_clause:  # one table at least, to give the columns
                    by_clause.append(reported(found.by_template(within), label, clause=index))
            by_tenth.append(found.by_tenth(label))
        self.token_rules_ = pd.concat(by_class, ignore_index=True)
        self.groundings_ = pd.concat(by_predicate, ignore_index=True)
        self.clause_groundings_ = pd.concat(by_clause, ignore_index=True)
        self.positions_ = pd.concat(by_tenth, ignore_index=True).astype({"word": str})

    def _learn_rules(
        self, evidence: dict[Scalar, Evidence], templates: dict, sets: RowSets, target: np.ndarray
    ) -> None:
        own_templates = {name: one for name, one in templates.items() if name not in TEMPLATES}
        self._rankings, candidates = {}, {}
        for label, found in evidence.items():
            overall, counts = found.anywhere(), found.by_template()
            self._rankings[label] = rank_words(overall, sets, target == label)
            if self.match == "first" and "exists" in templates:  # in a rule, it means anywhere
                placed = counts[counts["template"] != "exists"]
                counts = pd.concat([placed, overall], ignore_index=True)
            candidates[label] = causal_conditions(counts, overall, own_templates)
        clauses = simplify(word_clauses(candidates, sets, target), sets)
        clauses = shorten(clauses, sets, target, self.max_clauses, None)
        self._publish(clauses, sets.rows, target, sets.weights)

    def _report_section(self, table: Any) -> tuple[str, Html]:
        cells = self.positions_.groupby(["class", "word"])[["flips", "total"]].sum()
        labels = cells.index.unique("class")
        top = [(label, word) for label in labels for word in self._rankings[label][:_WORDS_SHOWN]]
        words = cells.loc[top].reset_index()
        words["rate"] = words["flips"] / words["total"]
        words["class"] = words["class"].map(self._probe.classes.name_of)
        note = f"Each class's top words in training. A masked word was {self.masking_}."
        return note, frame_html(words, percent=["rate"])

    def _grounded_rules(self) -> dict[str, RuleSet]:
        return {"word rules": self.rules_}

    def _fitted_html(self) -> str:
        rows = ([label, ", ".join(words[:10])] for label, words in self._rankings.items())
        return table_html(["class", "top words"], rows) + super()._fitted_html()
