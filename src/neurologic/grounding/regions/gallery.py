"""Regions as HTML: a row of crops for each predicate, and images with their regions."""

from collections.abc import Callable
from html import escape
from typing import Any

import pandas as pd

from neurologic.grounding.regions.thumbnails import image_html
from neurologic.logic.display import Html, View, table_html

HOW_TO_READ = "Covering the bright, outlined region turns the predicate false. Faded ones did not."
STRETCHED = (
    "The normalisation is unknown, so each colour is stretched over the range of its values."
)


def crops_html(found: Any) -> Html:
    """Show one line of ``groundings_``. A region that did not do is faded, and says so."""
    crops = []
    for one in found.examples:
        outcome = "switches it off" if one.switched_off else "is the best try, and does not do"
        caption = f"Row {one.row}: {one.area:.0%} of the image {outcome}"
        crops.append(_crop_html(one.picture, caption, one.switched_off))
    return Html(f'<span class="crops">{"".join(crops)}</span>')


def _crop_html(image: Any, caption: str, switched_off: bool) -> str:
    crop = image_html(image, caption)
    return crop if switched_off else f'<span class="failed">{crop}</span>'


def evidence_text(found: Any, is_brief: bool = False) -> str:
    if not found.pictures:
        return "It held on no training image of its class."
    if not found.switched_off:
        return f"No region that was tried switched it off, on any of {found.pictures} images."
    text = (
        f"Covering about {found.area:.0%} of the image switches it off on "
        f"{found.switched_off:.0%} of {found.pictures} images."
    )
    if is_brief:
        return text
    text += (
        f" The same shape elsewhere does so on {found.elsewhere:.0%}, a centred square on "
        f"{found.centred:.0%}, and the region with a second fill on {found.second_fill:.0%}."
    )
    if pd.isna(found.network_flips):
        return text
    return f"{text} The network's own answer changes on {found.network_flips:.0%}."


def rows_html(found: pd.DataFrame, title_of: Callable[[str], str], is_brief: bool) -> Html:
    rows = (
        f"<p><b>{escape(title_of(one.predicate))}</b> "
        f'<span class="quiet">{escape(evidence_text(one, is_brief))}</span></p>{crops_html(one)}'
        for one in found.itertuples()
    )
    return Html("".join(rows))


class ImageExplanation(View):
    _metadata = ["key"]  # noqa: RUF012
    key: str

    def _html(self, shown: pd.DataFrame) -> Html:
        names = [name for name in ("network_prediction", "prediction", "rule") if name in shown]
        images = map(_regions_html, shown["regions"])
        rows = zip(shown.index, *(shown[name] for name in names), images, strict=True)
        headers = {"network_prediction": "network", "prediction": "rules", "rule": "rule"}
        table = table_html(["", *map(headers.get, names), "regions"], rows)
        return Html(f'{table}<p class="quiet">{self.key}</p>')


def _regions_html(regions: list[dict[str, Any]]) -> Html:
    figures = []
    for one in regions:
        caption = one["name"] + ("" if one["switched_off"] else ": best try, still holds")
        image = _crop_html(one["picture"], caption, one["switched_off"])
        figures.append(f"<figure>{image}<figcaption>{escape(caption)}</figcaption></figure>")
    return Html(
        f'<span class="crops">{"".join(figures)}</span>' if figures else "no predicate holds"
    )
