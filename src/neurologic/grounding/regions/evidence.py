"""Summarising the occlusion tests in one row for each predicate, with its best examples."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from neurologic.grounding.regions.experiment import CONTROLS
from neurologic.predicates.predicate_set import PredicateSet

_EXAMPLES = 6
_RATES = ["switched_off", *CONTROLS, "network_flips"]


class Example(NamedTuple):
    """A crop around one region. ``row`` is its image's position among the training rows."""

    row: int
    switched_off: bool
    area: float
    picture: Image.Image


def summarised(
    shards: Iterable[pd.DataFrame], predicate_set: PredicateSet, names: list[str]
) -> pd.DataFrame:
    """Keep the metrics of every test, but the thumbnails of only the best so far."""
    metrics = []
    best = pd.DataFrame(columns=["predicate"])
    for tests in shards:
        tests = tests.assign(network_flips=_flips(tests, predicate_set))
        metrics.append(tests[["predicate", "area", *_RATES]])
        # Prefer a large drop for a small area. Area alone favours predicates that barely held.
        tests["priority"] = (tests["before"] - tests["after"]) / np.sqrt(tests["area"])
        rows = tests[["predicate", "row", "switched_off", "area", "priority", "thumbnail"]]
        # Copies, since a view would keep the whole shard's thumbnails alive.
        rows = rows.assign(thumbnail=list(map(np.array, rows["thumbnail"])))
        best = pd.concat([best, rows]) if len(best) else rows
        best = best.sort_values(["switched_off", "priority"], ascending=False, kind="stable")
        best = best.groupby("predicate").head(_EXAMPLES)

    known = predicate_set.predicates.reset_index().set_index("name")
    tested = pd.concat(metrics)
    tests_of, best_of = (dict(list(item.groupby("predicate"))) for item in (tested, best))
    records = []
    for name in names:
        position = known["index"][name]
        rows = tests_of.get(position, tested[:0])
        shown = best_of.get(position, best[:0]).itertuples()
        examples = [
            Example(x.row, x.switched_off, x.area, Image.fromarray(x.thumbnail)) for x in shown
        ]
        record = {"predicate": name, "class": known["class"][name], "pictures": len(rows)}
        rates = rows[_RATES].astype(float).mean().to_dict()
        records.append(record | rates | {"area": rows["area"].median(), "examples": examples})
    columns = ["predicate", "class", "pictures", "switched_off", "area", *_RATES[1:], "examples"]
    return pd.DataFrame(records, columns=columns)


def _flips(tests: pd.DataFrame, predicate_set: PredicateSet) -> np.ndarray:
    if "outputs" not in tests or tests.empty:
        return np.full(len(tests), np.nan)
    before, after = (np.array(tests[name].tolist()) for name in ("outputs", "occluded_outputs"))
    return predicate_set.decode(before).predictions != predicate_set.decode(after).predictions
