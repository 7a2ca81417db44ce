"""Regions for display: the evidence for each predicate, and images with their regions."""

from typing import Any

import pandas as pd
from markupsafe import Markup

from neurologic._display.notebook import View
from neurologic._display.rendering import render

HOW_TO_READ = (
    "Occluding the bright, outlined region turns the predicate false, except in faded images."
)
STRETCHED = "The normalisation is unknown, so each channel is stretched over its range of values."
_HEADINGS = {"network_prediction": "network", "prediction": "rules", "rule": "rule"}


def evidence_text(row: Any, is_brief: bool = False) -> str:
    """Put a row of ``groundings_`` into words."""
    if not row.pictures:
        return "It held on no training image of its class."
    if not row.switched_off:
        return f"No region that was tried switched it off, on any of {row.pictures} images."
    text = (
        f"Occluding about {row.area:.0%} of the image switches it off on "
        f"{row.switched_off:.0%} of {row.pictures} images."
    )
    if is_brief:
        return text
    text += (
        f" The same shape elsewhere does so on {row.elsewhere:.0%}, a centred square on "
        f"{row.centred:.0%}, and the region with a second fill on {row.second_fill:.0%}."
    )
    if pd.isna(row.network_flips):
        return text
    return f"{text} The network's prediction changes on {row.network_flips:.0%}."


class ImageExplanation(View):
    _metadata = ["key"]  # noqa: RUF012
    key: str

    def _html(self, shown: pd.DataFrame) -> Markup:
        names = [name for name in _HEADINGS if name in shown]
        images = [render("regions", regions) for regions in shown["regions"]]
        rows = zip(shown.index, *(shown[name] for name in names), images, strict=True)
        table = render("table", rows, ["", *map(_HEADINGS.get, names), "regions"])
        return table + render("notes", [self.key])
