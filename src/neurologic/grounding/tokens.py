"""CausalTokenGrounder: which words, in which places, make the hidden rules fire."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from neurologic._checks import check_count, check_number, check_option
from neurologic.grounding.base import Grounder
from neurologic.grounding.words.evidence import (
    COUNT_COLUMNS,
    causal_conditions,
    count_flips,
    rank_words,
    word_clauses,
)
from neurologic.grounding.words.highlights import TextExplanation
from neurologic.grounding.words.occurrences import (
    FLIPS,
    Experiment,
    Flips,
    find_occurrences,
    match_templates,
    texts_per_word,
    within_budget,
)
from neurologic.grounding.words.templates import choose_templates
from neurologic.logic import RuleSet
from neurologic.logic.display import table_html
from neurologic.logic.rows import Rows, Scalar, as_texts, is_text, scalar
from neurologic.logic.simplify import RowSets, shrink, simplify
from neurologic.logic.templates import TEMPLATES, Template
from neurologic.logic.words import spellings
from neurologic.predicates.probe import Probe
from neurologic.predicates.table import Source
from neurologic.rules.base import target_of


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

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the causal words for ``y``, or without it for the network's predictions."""
        self._check_parameters()
        source, hidden = self._open(X)
        probe, network = source.probe, source.probe.reader.network
        texts = _texts_of(source)
        assert network is not None
        target = target_of(self, source, y, len(X))
        labels = self._tested_labels(probe)
        templates, nlp = choose_templates(self.templates, self.nlp)

        cache = None if self.cache is None else Path(self.cache).expanduser()
        experiment = Experiment(probe, hidden, X, texts, self.flip, cache)
        everything = find_occurrences(texts, network)
        in_all = texts_per_word(everything)
        groups = {
            label: experiment.in_running_order(self._to_test(everything, in_all, target == label))
            for label in labels
        }
        # Templates come first, so that a faulty one fails before the long work.
        matches = {
            label: self._match(group, texts, templates, nlp) for label, group in groups.items()
        }
        flips = experiment.run(groups)

        self._probe, self.hidden_rules_, self._flip = probe, hidden, self.flip
        self.masking_, self.n_maskings_ = network.masking, sum(map(len, groups.values()))
        idf = np.log((len(texts) + 1) / (in_all + 1))
        self._tabulate(groups, matches, flips, idf, hidden.decide(X), probe)

        sets = RowSets(Rows(texts, nlp=nlp))
        own_templates = {name: one for name, one in templates.items() if name not in TEMPLATES}
        self._rankings, candidates = {}, {}
        for label, group in groups.items():
            tally = flips[label].applies, flips[label].flipped, idf
            anywhere = pd.DataFrame({"exists": np.ones(len(group), dtype=bool)})
            overall = count_flips(group["word"], anywhere, *tally)
            self._rankings[label] = rank_words(overall, sets, target == label)
            counts = count_flips(group["word"], matches[label], *tally)
            if self.match == "first" and "exists" in templates:  # in a rule, it means anywhere
                counts = pd.concat(
                    [counts[counts["template"] != "exists"], overall], ignore_index=True
                )
            candidates[label] = causal_conditions(counts, overall, own_templates)
        clauses = simplify(word_clauses(candidates, sets, target), sets)
        clauses = simplify(shrink(clauses, sets, target, self.max_clauses, None), sets)
        self._publish(clauses, sets.rows, target)
        return self

    def top_words(self, cls: Any, k: int = 10) -> list[str]:
        """Return up to ``k`` causal words that together best pick out the texts of a class."""
        check_is_fitted(self)
        check_count("k", k)
        return self._rankings[self._label(cls)][:k]

    def _label(self, cls: Any) -> Scalar:
        assert self._probe is not None
        label = scalar(self._probe.reader.classes.translate([cls])[0])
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
        texts = as_texts(self._rule_input(table))
        assert self._probe is not None
        assert self._probe.reader.network is not None
        experiment = Experiment(self._probe, self.hidden_rules_, table, texts, self._flip)
        found = experiment.in_running_order(find_occurrences(texts, self._probe.reader.network))
        predicted = self.hidden_rules_.predict(table)
        groups = {
            label: found[predicted[found["row"]] == label]
            for label in np.unique(predicted).tolist()
        }
        words: list[list[str]] = [[] for _ in texts]
        spans: list[list[tuple[int, int]]] = [[] for _ in texts]
        for label, flips in experiment.run(groups).items():
            for hit in groups[label][flips.flipped].itertuples():
                words[hit.row].append(hit.word)
                spans[hit.row].append((hit.start, hit.end))
        frame = self.rules_.explain(texts).drop(columns="values").set_index(table.index)
        extra = {
            "text": texts,
            "hidden_prediction": predicted,
            "causal_words": words,
            "spans": spans,
        }
        return TextExplanation(frame.assign(**extra))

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
            if value is not None and (
                isinstance(value, str) or not isinstance(value, Collection) or not len(value)
            ):
                raise ValueError(f"{name} must be a list with at least one item, got {value!r}.")

    def _tested_labels(self, probe: Probe) -> list[Scalar]:
        known = list(probe.names_by_class())
        if self.classes is None:
            return known
        labels = list(dict.fromkeys(probe.reader.classes.translate(list(self.classes)).tolist()))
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

    def _tabulate(
        self,
        groups: dict[Scalar, pd.DataFrame],
        matches: dict[Scalar, pd.DataFrame],
        flips: dict[Scalar, Flips],
        idf: pd.Series,
        deciding: np.ndarray,
        probe: Probe,
    ) -> None:
        by_class, by_predicate, by_tenth = [], [], []
        by_clause: list[pd.DataFrame] = []

        def report(
            label: Scalar, applies: np.ndarray, flipped: np.ndarray, **keys: Any
        ) -> pd.DataFrame:
            counts = count_flips(groups[label]["word"], matches[label], applies, flipped, idf)
            counts = counts[
                (counts["total"] >= self.min_count) & (counts["score"] >= self.min_score)
            ]
            return counts.assign(**keys, **{"class": label})[[*keys, "class", *COUNT_COLUMNS]]

        for label, found in flips.items():
            by_class.append(report(label, found.applies, found.flipped))
            for j, name in enumerate(probe.names_by_class()[label]):
                by_predicate.append(
                    report(label, found.held[:, j], found.lost[:, j], predicate=name)
                )
            clause_of = deciding[groups[label]["row"]]
            for index, clause in enumerate(self.hidden_rules_.clauses):
                applies = found.applies & (clause_of == index) & (clause.label == label)
                if applies.any() or not by_clause:
                    by_clause.append(report(label, applies, found.flipped, clause=index))
            tested = groups[label].assign(**{"class": label, "flipped": found.flipped})[
                found.applies
            ]
            cells = tested.groupby(["class", "word", "tenth"], observed=True)["flipped"]
            by_tenth.append(cells.agg(flips="sum", total="size", rate="mean").reset_index())
        self.token_rules_ = pd.concat(by_class, ignore_index=True)
        self.groundings_ = pd.concat(by_predicate, ignore_index=True)
        self.clause_groundings_ = pd.concat(by_clause, ignore_index=True)
        self.positions_ = pd.concat(by_tenth, ignore_index=True).astype({"word": str})

    def _grounded_rules(self) -> dict[str, RuleSet]:
        return {"word rules": self.rules_}

    def _fitted_html(self) -> str:
        if not hasattr(self, "rules_"):
            return ""
        rows = ([label, ", ".join(words[:10])] for label, words in self._rankings.items())
        return table_html(["class", "top words"], rows) + super()._fitted_html()


def _texts_of(source: Source) -> list[str]:
    if source.probe.reader.network is None or not is_text(source.rows):
        raise ValueError(
            "CausalTokenGrounder masks words, so the PredicateExtractor needs a model, and X must "
            "be a list or Series of texts. For a table, use DecisionTreeGrounder."
        )
    return as_texts(source.rows)
