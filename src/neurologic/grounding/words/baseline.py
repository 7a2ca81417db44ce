"""The baseline for word rules: a bag-of-words logistic regression, which queries no network."""

import warnings

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import chi2
from sklearn.linear_model import LogisticRegression

from neurologic.logic import Points, RuleSet
from neurologic.predicates.classes import Classes
from neurologic.predicates.training_words import TrainingWords
from neurologic.rules.measures import majority
from neurologic.rules.points import clauses_for
from neurologic.text.entries import LexicalIndex, split_entry

_POINTS_PER_LOGIT = 1000


def bag_of_words(
    index: LexicalIndex,
    training_words: TrainingWords,
    target: np.ndarray,
    weights: np.ndarray,
    classes: Classes,
    max_words: int | None = None,
) -> RuleSet:
    """Fit on every word that is not private, or on the ``max_words`` best by chi-squared."""
    known, rows, codes = index.mentions(1)
    keys = [key for key in known if not split_entry(key)[1] and training_words.is_public(key)]
    words = list(map(training_words.spelled, keys))
    bags = sparse.csr_array((np.ones(len(rows)), (rows, codes)), shape=(len(target), len(known)))
    bags = bags[:, [known[key] for key in keys]]
    if not words or max_words == 0 or len(np.unique(target)) < 2:
        return majority(target)
    if max_words is not None:
        kept = np.argsort(-np.nan_to_num(chi2(bags, target)[0]), kind="stable")[:max_words]
        bags, words = bags[:, kept], [words[i] for i in kept]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = LogisticRegression(max_iter=200).fit(bags, target, weights)
    points = np.rint(_POINTS_PER_LOGIT * np.c_[model.coef_, model.intercept_]).astype(int)
    labels = model.classes_.tolist()
    names = [str(classes.name_of(label)) for label in labels]
    if len(names) == 2:  # a single row of weights, for the second class
        points = np.vstack([np.zeros_like(points), points])
    awards, start = {}, {}
    for name, row in zip(names, points.tolist(), strict=True):
        awards[name], start[name] = dict(zip(words, row[:-1], strict=True)), row[-1]
    return RuleSet(tuple(clauses_for(Points(awards, start), labels)))
