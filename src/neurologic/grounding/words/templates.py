"""From the user's ``templates`` and ``nlp`` to what can run here."""

import warnings
from collections.abc import Mapping
from typing import Any

from neurologic._checks import check_option
from neurologic.logic.storage import by_name
from neurologic.logic.templates import (
    ENGLISH,
    INSTALL_ENGLISH,
    PARSE_TEMPLATES,
    SPELLING_TEMPLATES,
    TEMPLATES,
    Template,
    load_pipeline,
)


def choose_templates(asked: Any, nlp: Any) -> tuple[dict[str, Template], Any]:
    """Return the templates that can run, by name, and the spaCy pipeline to run them on."""
    templates: dict[str, Template] = {}
    items = asked.items() if isinstance(asked, Mapping) else ((None, x) for x in asked or TEMPLATES)
    for key, item in items:
        if isinstance(item, str):
            check_option("A template's name", item, TEMPLATES)
            name, template = item, TEMPLATES[item]
        else:
            ((name, template),) = by_name([item] if key is None else {key: item}).items()
        if name in templates or TEMPLATES.get(name, template) is not template:
            raise ValueError(f"The template name {name!r} is taken. Give each its own name.")
        templates[name] = template

    if templates.keys() <= SPELLING_TEMPLATES.keys():
        return templates, None
    try:
        pipeline = load_pipeline(nlp or ENGLISH) if isinstance(nlp, str | None) else nlp
        nlp, advice = nlp or ENGLISH, "Pass a pipeline with a parser as nlp."
    except OSError:
        if nlp is not None:
            raise
        pipeline = load_pipeline(None)
        advice = f"To get spaCy's English model, run: {INSTALL_ENGLISH}"
    if not pipeline("We test it.").has_annotation("DEP"):
        skipped = [name for name in templates if name in PARSE_TEMPLATES]
        templates = {name: one for name, one in templates.items() if name not in skipped}
        if not templates:
            raise ValueError(f"The templates {skipped} all need a parse. {advice}")
        if skipped:
            message = f"The templates {skipped} need a parse, and are skipped. {advice}"
            warnings.warn(message, stacklevel=4)
    return templates, nlp
