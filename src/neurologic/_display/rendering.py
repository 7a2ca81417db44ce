"""The Jinja environment. It escapes every value that is not already ``Markup``."""

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

import pandas as pd
from markupsafe import Markup

from neurologic._display.formats import data_url, number, percent

if TYPE_CHECKING:
    from jinja2 import Environment


def render(macro: str, *args: object) -> Markup:
    """Call one of the macros in ``templates/macros.html``."""
    return getattr(environment().get_template("macros.html").module, macro)(*args)


def marked_text(text: str, shades: Mapping[tuple[int, int], object]) -> Markup:
    """Highlight spans of a text. Where two overlap, the earlier one gets the common part."""
    pieces = []
    done = 0
    for start, end in sorted(shades):
        if end > done:
            pieces.append((text[done:start], text[max(start, done) : end], shades[start, end]))
            done = end
    return render("marked_text", pieces, text[done:])


@cache
def environment() -> "Environment":
    import jinja2  # on first use, so that loading a rule file does not pay for it

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("neurologic._display"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"percent": percent, "number": number, "data_url": data_url}
    templates.tests["known"] = pd.notna
    return templates
