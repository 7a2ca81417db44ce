"""What a model declares about its outputs, and what is observed of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, Literal, NamedTuple

import numpy as np
from sklearn.base import is_classifier, is_regressor
from torch import Tensor, nn

Task = Literal["multiclass", "multilabel", "regression"]

_HUB_TASKS: dict[str, Task] = {
    "single_label_classification": "multiclass",
    "multi_label_classification": "multilabel",
    "regression": "regression",
}
_REGRESSION_LOSSES = (nn.HuberLoss, nn.L1Loss, nn.MSELoss, nn.PoissonNLLLoss, nn.SmoothL1Loss)


@dataclass(frozen=True)
class OutputSpec:
    """What a model declares about its outputs. A field is None where it declares nothing."""

    task: Task | None = None
    gives_logits: bool | None = None
    threshold: float | None = None  # the decision threshold of a single probability
    is_sure: bool = True  # False if the task is a guess
    puts_scores_first: bool = False
    is_linear: bool = False  # whether several outputs come straight from a linear layer
    # What predict applies to the output. Its address must stay out of the repr, a cache's key.
    finish: Callable[[Tensor], Tensor] | None = field(default=None, repr=False)

    @classmethod
    def by_config(cls, config: Any, is_stock: bool) -> "OutputSpec":
        task = _HUB_TASKS.get(getattr(config, "problem_type", None) or "")
        return cls(task, True if is_stock else None)

    @classmethod
    def by_skorch(cls, net: Any) -> "OutputSpec":
        loss = getattr(net, "criterion_", None)
        threshold = getattr(net, "threshold", None)
        task: Task | None = None
        if is_regressor(net) or (isinstance(loss, _REGRESSION_LOSSES) and not is_classifier(net)):
            task = "regression"
        elif threshold is not None or isinstance(loss, nn.CrossEntropyLoss | nn.NLLLoss):
            task = "multiclass"
        elif isinstance(loss, nn.BCELoss | nn.BCEWithLogitsLoss):
            task = "multilabel"
        # The loss is only a hint: a classifier can be trained with any of them on one-hot labels.
        output_spec = cls(task, None, threshold, is_sure=is_regressor(net), puts_scores_first=True)
        finish = getattr(net, "predict_nonlinearity", "auto")
        if callable(finish):
            return replace(output_spec, gives_logits=False, finish=finish)
        if finish == "auto" and isinstance(loss, nn.BCEWithLogitsLoss | nn.CrossEntropyLoss):
            return replace(output_spec, gives_logits=True)
        return output_spec if threshold is None else replace(output_spec, gives_logits=False)


class Fact(Enum):
    """A property that the outputs have had on every row so far."""

    WITHIN_UNIT = auto()
    SUM_TO_ONE = auto()
    ARE_LOG_PROBABILITIES = auto()
    MATCH_THE_MODELS_OWN = auto()


class Reduced(NamedTuple):
    """The part of some rows' outputs that is kept, such as scores or labels."""

    values: np.ndarray
    facts: frozenset[Fact] = frozenset()

    @property
    def plain(self) -> np.ndarray:
        """Return the values without the object dtype, which numpy could save only by pickling."""
        return np.array(self.values.tolist()) if self.values.dtype == object else self.values


def joined(parts: Sequence[Reduced | None], plan: Sequence[np.ndarray]) -> Reduced | None:
    """Join the results for the rows at each of the ``plan``'s indices. None if any is missing."""
    present = [part for part in parts if part is not None]
    if not present or len(present) < len(parts):
        return None
    facts = frozenset.intersection(*(part.facts for part in present))
    order = np.concatenate(plan).argsort()
    return Reduced(np.concatenate([part.values for part in present])[order], facts)
