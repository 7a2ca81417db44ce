"""What was explained: the lines at the head of a report."""

import os
from importlib.metadata import version
from typing import Any

from sklearn.pipeline import Pipeline

from neurologic.audit.context import TABLE, AuditContext
from neurologic.grounding.regions.grounder import CausalRegionGrounder
from neurologic.report.results import AuditResults

_CLASSES = 8


def facts_of(checks: AuditResults) -> dict[str, str]:
    context = checks.context
    return {
        "Model": _model(context),
        "Layer": _layer(context),
        "Target": _target(checks),
        "Rows": _rows(checks),
        "Seed": _seeds(checks),
        "Version": f"neurologic {version('neurologic')}, {type(context.last).__name__}",
    }


def quotes_of(checks: AuditResults, max_rows: int) -> str:
    """Say what the page shows of the user's data, for whoever is about to hand it over."""
    context = checks.context
    groups = "" if checks.groups is None else " It names the groups that were asked for."
    if not max_rows:
        return (
            f"This page quotes no {checks.unit}. It shows the thresholds, categories or words in "
            f"its rules and findings.{groups}"
        )
    if context.kind == TABLE:
        how = (
            f", in at most {len(checks.quotable_columns):,} of their "
            f"{len(context.columns.columns):,} columns. It leaves out their index, identifiers, "
            "free text and columns that the network does not read"
        )
    elif isinstance(context.last, CausalRegionGrounder):
        how = ", and crops of training images"
    else:
        how = ", with any names in them" if checks.unit == "text" else ""
    return (
        f"This page quotes some of the checked {checks.unit}s{how}.{groups} "
        "With max_rows=0 it quotes none."
    )


def _model(context: AuditContext) -> str:
    predicate_set = context.network_predicates
    if predicate_set is None or predicate_set.predictor.network is None:
        return "none: only its activations or predicates were given"
    module = predicate_set.predictor.network.module
    model = module if context.extractor is None else context.extractor.model
    count = sum(weight.numel() for weight in module.parameters())
    earlier = "".join(f", after {type(step).__name__}" for step in context.earlier)
    return f"{_name_of(model)} with {count:,} parameters{earlier}"


def _name_of(model: Any) -> str:
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    if isinstance(model, Pipeline):
        return _name_of(model[-1])
    return getattr(model, "name_or_path", "") or type(model).__name__


def _layer(context: AuditContext) -> str:
    if (predicate_set := context.network_predicates) is None:
        return "unknown"
    per_class = f"{predicate_set.predicates['class'].value_counts().max()} predicates a class"
    if predicate_set.layer is None:
        return f"ready activations, {per_class}"
    width = predicate_set.layer.layout.width
    size = "" if width is None else f", of {width:,} neurons"
    return f"{predicate_set.layer.name!r}{size}; {per_class}"


def _target(checks: AuditResults) -> str:
    context = checks.context
    names = [str(checks.name_of(label)) for label in context.last.classes_.tolist()]
    more = f" and {len(names) - _CLASSES:,} more" if len(names) > _CLASSES else ""
    target = "the network's answer"
    if context.extractor is not None and (given := context.extractor.target) is not None:
        target += f" by {getattr(given, '__name__', None) or given!s:.120}"
    if (training := context.last._fit_summary) is None and checks.judge != "network":
        target = "the given labels"
    elif training is not None and training.from_labels:
        target = "the labels given to fit"
    return f"{target}: {', '.join(names[:_CLASSES])}{more}"


def _rows(checks: AuditResults) -> str:
    training, seen = checks.context.last._fit_summary, checks.context.seen_in_fit
    fitted = "" if training is None else f"fitted on {training.n_rows:,}; "
    sample = f", a sample of {checks.n_given:,}" if checks.n_given > checks.n_rows else ""
    checked = f"{fitted}checked on {checks.n_rows:,} {checks.rows_are}{sample}"
    if seen is None:
        return f"{checked}. Whether those were used in the fit could not be told"
    return f"{checked}, of which {seen.sum():,} equal a training row" if seen.any() else checked


def _seeds(checks: AuditResults) -> str:
    steps = [step for step in checks.context.later if hasattr(step, "random_state")]
    seeds = {type(step).__name__: _seed(step.random_state) for step in steps}
    if len(set(seeds.values())) == 1:
        seeds = {"the fit": next(iter(seeds.values()))}
    seeds["the checks"] = _seed(checks.random_state)
    return ", ".join(f"{seed} for {name}" for name, seed in seeds.items())


def _seed(random_state: Any) -> str:
    if random_state is None:
        return "none"
    return "a generator" if hasattr(random_state, "randint") else str(random_state)
