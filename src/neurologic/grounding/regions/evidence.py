"""Summarising the occlusion tests in one row for each predicate, with its best examples."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from neurologic.grounding.regions.experiment import CONTROLS
from neurologic.predicates.predicate_set import PredicateSet

_EXAMPLES = 6
_SUMMARIES = {"switched_off": "mean", "area": "median"}
_SUMMARIES |= dict.fromkeys([*CONTROLS, "network_flips"], "mean")


class Example(NamedTuple):
    """A crop around one region. ``row`` is its image's position among the training rows."""

    row: int
    switched_off: bool
    area: float
    picture: Image.Image


def summarised(
    shards: Iterable[pd.DataFrame], predicate_set: PredicateSet, positions: np.ndarray
) -> pd.DataFrame:
    """Keep the metrics of every test, but the thumbnails of only the best so far."""
    metrics = []
    best = pd.DataFrame(columns=["predicate"])
    for tests in shards:
        tests = tests.assign(network_flips=_flips(tests, predicate_set))
        metrics.append(tests[list(_SUMMARIES)].astype(float).set_index(tests["predicate"]))
        # Prefer a large drop for a small area. Area alone favours predicates that barely held.
        tests["priority"] = (tests["before"] - tests["after"]) / np.sqrt(tests["area"])
        rows = tests[["predicate", "row", "switched_off", "area", "priority", "thumbnail"]]
        # Copies, since a view would keep the whole shard's thumbnails alive.
        rows = rows.assign(thumbnail=list(map(np.array, rows["thumbnail"])))
        best = pd.concat([best, rows]) if len(best) else rows
        best = best.sort_values(["switched_off", "priority"], ascending=False, kind="stable")
        best = best.groupby("predicate").head(_EXAMPLES)

    examples: dict[int, list[Example]] = {position: [] for position in positions}
    for test in best.itertuples():
        picture = Image.fromarray(test.thumbnail)
        examples[test.predicate].append(Example(test.row, test.switched_off, test.area, picture))
    tested = pd.concat(metrics).groupby("predicate")
    table = predicate_set.predicates.loc[positions, ["name", "class"]]
    table = table.assign(pictures=tested.size().reindex(positions, fill_value=0))
    table = table.join(tested.agg(_SUMMARIES)).assign(examples=pd.Series(examples))
    return table.rename(columns={"name": "predicate"}).reset_index(drop=True)


def _flips(tests: pd.DataFrame, predicate_set: PredicateSet) -> np.ndarray:
    if "outputs" not in tests or tests.empty:
        return np.full(len(tests), np.nan)
    before, after = (np.array(tests[name].tolist()) for name in ("outputs", "occluded_outputs"))
    return predicate_set.decode(before).predictions != predicate_set.decode(after).predictions
