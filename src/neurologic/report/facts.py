"""The head of a report: what was explained, and on which rows."""

import os
from importlib.metadata import version

from sklearn.pipeline import Pipeline

from neurologic._display.formats import listed
from neurologic._utils.checks import Seed
from neurologic.audit.context import AuditContext
from neurologic.report.results import AuditResults
from neurologic.targets import Threshold


def facts_of(results: AuditResults, is_held_out: bool) -> dict[str, str]:
    context = results.context
    return {
        "Model": _model(context),
        "Layer": _layer(context),
        "Target": _target(results),
        "Rows": _rows(results, is_held_out),
        **_answers(results),
        "Seed": _seeds(results),
        "Version": f"neurologic {version('neurologic')}, {type(context.last).__name__}",
    }


def _model(context: AuditContext) -> str:
    predicate_set = context.network_predicates
    if predicate_set is None or predicate_set.predictor.network is None:
        return "none: only its activations or predicates were given"
    module = predicate_set.predictor.network.module
    model = module if context.extractor is None else context.extractor.model
    count = sum(weight.numel() for weight in module.parameters())
    earlier = "".join(f", after {type(step).__name__}" for step in context.earlier)
    return f"{_name_of(model)} with {count:,} parameters{earlier}"


def _name_of(model: object) -> str:
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    if isinstance(model, Pipeline):
        return _name_of(model[-1])
    return getattr(model, "name_or_path", "") or type(model).__name__


def _layer(context: AuditContext) -> str:
    if (predicate_set := context.network_predicates) is None:
        return "unknown"
    per_class = f"{predicate_set.predicates['class'].value_counts().max()} predicates per class"
    if predicate_set.layer is None:
        return f"precomputed activations, {per_class}"
    width = predicate_set.layer.layout.width
    size = "" if width is None else f", of {width:,} neurons"
    if predicate_set.concepts is not None:
        size = f", read as {len(predicate_set.concepts):,} concepts"
        per_class = f"up to {per_class}"
    return f"{predicate_set.layer.name!r}{size}; {per_class}"


def _target(results: AuditResults) -> str:
    context = results.context
    names = [str(results.name_of(label)) for label in context.last.classes_.tolist()]
    target = "the network's prediction"
    given = None if context.extractor is None else context.extractor.target
    if threshold := _threshold(context, given):
        target += f" ({threshold})"
    elif given is not None:
        target += f" by {getattr(given, '__name__', None) or given!s:.120}"
    if (summary := context.last.fit_summary()) is None and results.reference != "network":
        target = "the given labels"
    elif summary is not None and summary.from_labels:
        target = "the labels given to fit"
    return f"{target}: {listed(names)}"


def _threshold(context: AuditContext, target: object) -> str:
    """Say which class a decision threshold applies to, if the target or the model has one."""
    if context.network_predicates is None:
        return ""
    predictor = context.predicate_set.predictor
    probability, whose = None, "its probability"
    if isinstance(target, Threshold):
        probability = target.probability
        whose = whose if target.output is None else f"the probability of output {target.output!r}"
    elif target is None and predictor.network is not None:
        probability = predictor.network.output_spec.threshold
    if probability is None or len(names := context.predicate_set.classes.names) != 2:
        return ""
    return f"\u201c{names[1]}\u201d if {whose} is above {probability:.4g}"


def _rows(results: AuditResults, is_held_out: bool) -> str:
    summary = results.context.last.fit_summary()
    fitted = "" if summary is None else f"fitted on {summary.n_rows:,}; "
    sample = f", a sample of {results.n_given:,}" if results.n_given > results.n_sampled else ""
    checked = f"{fitted}checked on {results.rows_checked}{sample}"
    if (seen := results.context.seen_in_fit) is None:
        doubt = ". It is not known whether those were used in the fit"
        return checked if is_held_out else checked + doubt
    return f"{checked}, of which {seen.sum():,} equal a training row" if seen.any() else checked


def _answers(results: AuditResults) -> dict[str, str]:
    rules, facts = results.context.rules, {}
    if results.abstains:
        facts["Answered"] = (
            f"{results.n_rows / results.n_sampled:.1%} of {results.n_sampled:,} {results.unit}s. "
            "The rules abstain on the others, which this page leaves out"
        )
    if rules.certificate is not None:
        facts["Guarantee"] = rules.certificate.describe(rules.class_names)[0].removesuffix(".")
    return facts


def _seeds(results: AuditResults) -> str:
    steps = [step for step in results.context.steps if hasattr(step, "random_state")]
    if results.feature == "neuron":  # the extractor draws only to learn concepts
        steps = [step for step in steps if step is not results.context.extractor]
    seeds = {type(step).__name__: _seed(step.random_state) for step in steps}
    if len(set(seeds.values())) == 1:
        seeds = {"the fit": next(iter(seeds.values()))}
    seeds["the checks"] = _seed(results.random_state)
    return ", ".join(f"{seed} for {name}" for name, seed in seeds.items())


def _seed(random_state: Seed) -> str:
    return "a generator" if hasattr(random_state, "randint") else str(random_state)
