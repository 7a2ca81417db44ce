"""Where are the rules shown to agree with the network? Learn then Test (arXiv:2110.01052).

The candidates are fixed before any test row is seen. Each gets an exact binomial bound, with
Bonferroni's correction, so all the bounds hold at once, and so does that of whichever is chosen.
"""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.stats import beta, binom
from sklearn.base import BaseEstimator

from neurologic._utils.call_cache import one_call
from neurologic._utils.checks import check_number
from neurologic._utils.intervals import wilson_high
from neurologic.audit.context import AuditContext
from neurologic.grounding.tabular.grounder import TableGrounder
from neurologic.logic import Certificate, Clause, Familiar, RuleSet
from neurologic.logic.abstention import agreement
from neurologic.rules.cutoffs import cautious_versions

_CHANCE = 1e-4  # of refusing new rows because some happen to equal training rows


@one_call()
def certify(
    pipeline: BaseEstimator, X: object, *, precision: float = 0.99, confidence: float = 0.95
) -> RuleSet:
    """Return rules that answer only where they are shown to agree with the network.

    Elsewhere they abstain: ``predict`` gives None, and SQL gives ``NULL``. Rules over points
    abstain on close calls, and a decision list in its least precise clauses. Table rules also
    abstain on an unseen category, a number far outside the training range, or a missing value
    where there was none.

    Parameters
    ----------
    pipeline : Pipeline
        Fitted, and ending in a rule learner or a grounder. It is not changed.
    X : rows
        Raw rows, drawn independently from the population that the rules will meet. They must have
        played no part in fitting or choosing the rules. No labels are needed.
    precision : float, default=0.99
        The least fraction of the answers that must agree with the network.
    confidence : float, default=0.95
        The guarantee fails for at most ``1 - confidence`` of all samples ``X``, of any size.

    Returns
    -------
    RuleSet
        It reads the same input as the last step's ``rules_``, and has a ``certificate``.

    Raises
    ------
    ValueError
        If ``X`` has training rows or too few rows, or if no rules reach ``precision``. The message
        then says what would pass.
    """
    _check_probability("precision", precision)
    context = AuditContext.of(pipeline, X, "certify")
    candidates = candidates_for(context, confidence)
    n_rows = len(context.rows)
    needed = math.ceil(math.log((1 - confidence) / len(candidates), precision))
    if n_rows < needed:
        raise ValueError(
            f"precision={precision} needs at least {needed:,} rows, even if the rules answer them "
            f"all without an error, and X has {n_rows:,}. Pass several times as many. They need "
            "no labels."
        )
    curve = coverage_curve(context, candidates, confidence)
    if (passed := curve[curve["bound"] >= precision]).empty:
        best = curve.loc[curve["bound"].idxmax()]
        raise ValueError(
            f"No rules reach precision={precision} on these {n_rows:,} rows. The most that can be "
            f"certified is precision={math.floor(best['bound'] * 1e4) / 1e4}, answering "
            f"{best['answered']:.1%} of them. Ask for that, pass more rows, or fit larger rules."
        )
    rules = candidates[passed["answered"].idxmax()]
    rows = rules.prepare(context.rule_rows)
    expected = context.outputs.predictions
    answered = pd.Series(agreement(expected, rules.predict(rows))).notna()
    by_class = tuple(answered.groupby(expected).mean().to_dict().items())
    certificate = Certificate(
        float(precision), float(confidence), n_rows, float(answered.mean()), by_class
    )
    return rules.measured(rows, expected)._with_certificate(certificate)


def candidates_for(context: AuditContext, confidence: float) -> list[RuleSet]:
    """Check the arguments, and return the rules to test."""
    _check_probability("confidence", confidence)
    last = context.last
    context.require_network()
    _refuse_training_rows(context)
    familiar = last.familiar_conditions() if isinstance(last, TableGrounder) else ()
    guard = [Clause((~Familiar(familiar),), None)] if familiar else []
    summary = last.fit_summary()
    versions = cautious_versions(last.rules_, 1000 if summary is None else summary.n_rows)
    return [replace(last.rules_, clauses=(*guard, *clauses)) for clauses in versions]


def coverage_curve(
    context: AuditContext, candidates: list[RuleSet], confidence: float
) -> pd.DataFrame:
    """Give each candidate's fraction ``answered``, its ``precision``, and a lower ``bound``."""
    records = []
    for rules in candidates:
        agrees = agreement(context.outputs.predictions, rules.predict(context.rule_rows))
        records.append((np.sum(agrees == 1), np.sum(agrees == 0)))
    hits, errors = np.array(records).T
    bounds = beta.ppf((1 - confidence) / len(candidates), hits, errors + 1)  # Clopper and Pearson's
    answers = pd.Series(hits + errors)
    columns = {"answered": answers / len(context.rows), "precision": hits / answers}
    return pd.DataFrame(columns).assign(bound=np.where(hits > 0, bounds, 0))


def _check_probability(name: str, value: float) -> None:
    check_number(name, value, 0, 1)
    if value in (0, 1):
        raise ValueError(f"{name} must be above 0 and below 1, such as 0.99. Got {value}.")


def _refuse_training_rows(context: AuditContext) -> None:
    """A new row may equal a training row by chance, about as often as those equal each other."""
    given = context.prepared.digests
    for summary in context.fit_summaries:
        fitted = None if summary is None else summary.digests
        if fitted is None or given is None or fitted.kind != given.kind:
            raise ValueError(
                "X cannot be checked for training rows, which would void the guarantee. Fit again, "
                "and give both fit and certify up to a million rows of one kind, in memory: a "
                "table, an array or a list, not a Dataset or DataLoader."
            )
        seen = np.isin(given.values, fitted.values)
        is_repeated = pd.Series(fitted.values).duplicated(keep=False)
        rate = min(wilson_high(is_repeated.sum(), len(is_repeated)), 1)
        is_slice = given.values.tobytes() in fitted.values.tobytes()
        if is_slice or binom.sf(seen.sum() - 1, len(seen), rate) < _CHANCE:
            raise ValueError(
                f"{seen.sum():,} of the {len(seen):,} rows of X equal training rows, on which "
                "rules look better than they are. Pass rows that no fit has seen."
            )
