"""Resolving ``templates`` and ``nlp``, and skipping templates that the pipeline cannot support."""

from collections.abc import Mapping
from typing import Any

from neurologic._utils.checks import check_option
from neurologic._utils.warn import warn
from neurologic.logic.io.rule_files import functions_by_name
from neurologic.text.templates import (
    BUILT_IN_TEMPLATES,
    ENGLISH,
    INSTALL_ENGLISH,
    SUBJECT_TEMPLATES,
    UNPARSED_TEMPLATES,
    VERB_TEMPLATES,
    Nlp,
    Template,
    load_pipeline,
    names_a_subject,
    needs_pair,
)


def choose_templates(given: Any, nlp: Nlp, on_pairs: bool) -> tuple[dict[str, Template], Nlp]:
    """Return the templates that can run, by name, and the spaCy pipeline to run them on."""
    templates: dict[str, Template] = {}
    known = {name: t for name, t in BUILT_IN_TEMPLATES.items() if on_pairs or not needs_pair(name)}
    items = given.items() if isinstance(given, Mapping) else ((None, x) for x in given or known)
    for key, item in items:
        if isinstance(item, str):
            check_option("A template's name", item, known)
            name, template = item, known[item]
        else:
            ((name, template),) = functions_by_name([item] if key is None else {key: item}).items()
        if name in templates or known.get(name, template) is not template:
            raise ValueError(f"The template name {name!r} is taken. Give each its own name.")
        templates[name] = template

    if all(test in UNPARSED_TEMPLATES.values() for test in templates.values()):
        return templates, None
    try:
        pipeline = load_pipeline(nlp or ENGLISH) if isinstance(nlp, str | None) else nlp
        nlp = nlp or ENGLISH
        advice = "Pass as nlp a pipeline that tags VERB, and labels subjects nsubj or sb."
    except OSError:
        if nlp is not None:
            raise
        pipeline = load_pipeline(None)
        advice = f"To get spaCy's English model, run: {INSTALL_ENGLISH}"
    unsupported = _unsupported(pipeline)
    skipped = [name for name in templates if name in unsupported]
    if len(skipped) == len(templates):
        raise ValueError(f"The templates {skipped} all need a parse. {advice}")
    if skipped:
        warn(f"The templates {skipped} need a parse, and are skipped. {advice}")
    return {name: test for name, test in templates.items() if name not in skipped}, nlp


def _unsupported(pipeline: Any) -> list[str]:
    """Name the templates that can never hold, because the pipeline tags no subjects or verbs."""
    doc = pipeline("We test it.")
    labels = pipeline.pipe_labels.get("parser")
    has_subjects = doc.has_annotation("DEP") and (not labels or any(map(names_a_subject, labels)))
    unsupported = [] if has_subjects else list(SUBJECT_TEMPLATES)
    return unsupported if doc.has_annotation("POS") else [*unsupported, *VERB_TEMPLATES]
