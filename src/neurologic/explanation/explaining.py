"""``explain`` itself: split the rows, fit the steps, and audit them."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.pipeline import make_pipeline

from neurologic._utils.call_cache import one_call
from neurologic._utils.checks import Seed, make_rng
from neurologic._utils.progress import stages
from neurologic.audit.context import AuditContext
from neurologic.explanation import checks
from neurologic.explanation.choosing import better_grounder
from neurologic.explanation.code import code_for
from neurologic.explanation.recipes import Recipe, recipe_for
from neurologic.explanation.result import Explanation
from neurologic.models.adapters.opening import open_network
from neurologic.predicates.extractor import PredicateExtractor
from neurologic.predicates.truth_table import TruthTable
from neurologic.report.page import Origin
from neurologic.report.results import AuditResults
from neurologic.rules.base import RuleClassifier, target_of

_HELD_OUT = 0.25


@one_call()
def explain(
    model: Any,
    X: object,
    y: ArrayLike | None = None,
    *,
    random_state: Seed = None,
    **extractor_options: Any,
) -> Explanation:
    """Find rules that say what a network has learned, and audit them on held-out rows.

    A table gets a decision list or a scorecard, whichever is more faithful for its size. Texts get
    concepts, and points for words. Images and other input get rules over concepts.

    Parameters
    ----------
    model : object
        A trained model of any kind that ``PredicateExtractor`` takes.
    X : rows
        At least 40 rows, as the model takes them. Large input is sampled. A quarter of the rows is
        held out.
    y : array, optional
        True labels, or under ``Bands`` true values, to report where the network is wrong. The rules
        always explain the network's own predictions. Accuracy is too high on rows that the network
        was trained on.
    random_state : int or RandomState, optional
        By default a seed is drawn. The result's ``code`` shows it.
    **extractor_options
        For ``PredicateExtractor``, such as ``class_names``, ``target``, ``layer`` or ``tokenizer``.

    Returns
    -------
    Explanation

    Examples
    --------
    >>> import pandas as pd
    >>> from torch import nn, tensor
    >>> import neurologic as nl
    >>> network = nn.Sequential(nn.Linear(1, 1), nn.ReLU(), nn.Linear(1, 1))
    >>> weights = {"0.weight": [[1.0]], "0.bias": [-60.0], "2.weight": [[1.0]], "2.bias": [-4.5]}
    >>> _ = network.load_state_dict({name: tensor(value) for name, value in weights.items()})
    >>> X = pd.DataFrame({"age": [*range(20, 80)] * 5})
    >>> nl.explain(network, X, class_names=["working", "retired"], random_state=0).rules
    if age > 64 then retired  [covers ..., precision 100.0%]
    otherwise working  [covers ..., precision 100.0%]
    """
    checks.check_options(model, extractor_options)
    rows = checks.enough_rows(X)
    seed = _as_number(random_state)
    extractor = PredicateExtractor(model, **extractor_options)
    network = open_network(
        model,
        rows,
        tokenizer=extractor.tokenizer,
        preprocessor=extractor.preprocessor,
        needs_head=extractor.target is not None,
    )
    if extractor.target is None:
        checks.check_is_classifier(network, rows, y)
    if y is not None:
        y = checks.true_labels(y, rows, extractor.target)
        if names := checks.class_names_from(y, extractor, rows):
            extractor.class_names = names
    recipe = recipe_for(network, rows, seed)
    for name in recipe.extractor_options.keys() - extractor_options:
        setattr(extractor, name, recipe.extractor_options[name])
    if extractor.concepts is not None:
        extractor.random_state = seed

    rng = make_rng(seed)
    sample = rng.permutation(len(rows))[: recipe.max_rows]
    test, train = map(np.sort, np.split(sample, [round(_HELD_OUT * len(sample))]))
    sampling = ""
    if len(sample) < len(rows):
        sampling = f"Only a random sample of X was used: {len(sample):,} of {len(rows):,} rows."

    with stages(3) as start:
        start("Reading the network")
        table = extractor.fit_transform(rows.take(train))
        checks.check_rows_per_class(target_of(extractor, table.provenance))
        start("Finding rules")
        steps, choice = _fit_rules(recipe, table, rng)
        pipeline = make_pipeline(extractor, *steps)
        start("Auditing")
        context = AuditContext.of(pipeline, rows.take(test), "explain")
        results = AuditResults(context, None if y is None else y[test], None, seed)
        results.positions = test[results.positions]  # the report cites rows of the user's X
        results.measure_effects(None)
        origin = Origin(sampling, choice, code_for(pipeline))
        return Explanation(pipeline, results, origin, train, test)


def _fit_rules(
    recipe: Recipe, table: TruthTable, rng: np.random.Generator
) -> tuple[list[RuleClassifier], str]:
    """Fit the steps after the extractor. Also say how any choice between grounders came out."""
    if not recipe.grounders:
        return [recipe.learner.fit(table)], ""
    with warnings.catch_warnings(action="ignore"):  # about hidden rules, which are not the result
        learner = recipe.learner.fit(table)
    grounder, choice = recipe.grounders[0], ""
    if len(recipe.grounders) > 1:
        grounder, choice = better_grounder(recipe.grounders, learner, table, rng)
    return [learner, grounder.fit(learner.transform(table))], choice


def _as_number(random_state: Seed) -> int:
    """Return a seed that the printed code can show."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(make_rng(random_state).integers(10_000))
