"""Writing the Python that builds a pipeline."""

import inspect
import os
import textwrap
from collections.abc import Mapping
from dataclasses import is_dataclass

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from neurologic import targets
from neurologic._utils.checks import as_list
from neurologic.logic.rows import scalar

_ONE_LINE = 70  # characters of arguments
_LONGEST_TARGET = 200


def code_for(pipeline: Pipeline) -> str:
    steps = "".join(textwrap.indent(f"{_call(step)},\n", "    ") for _, step in pipeline.steps)
    imports = "import neurologic as nl\nfrom sklearn.pipeline import make_pipeline"
    return f"{imports}\n\npipe = make_pipeline(\n{steps})"


def _call(step: BaseEstimator) -> str:
    arguments = []
    for name, parameter in inspect.signature(type(step)).parameters.items():
        value = getattr(step, name)
        if name == "model":
            arguments.append(_expression(name, value))
        elif not (type(value) is type(parameter.default) and value == parameter.default):
            arguments.append(f"{name}={_expression(name, value)}")
    inside = ", ".join(arguments)
    if len(inside) > _ONE_LINE:
        inside = "\n" + "".join(f"    {argument},\n" for argument in arguments)
    return f"nl.{type(step).__name__}({inside})"


def _expression(name: str, value: object) -> str:
    """Write a plain value out. Any other object goes by the name of its parameter."""
    if is_dataclass(value) and type(value).__module__ == targets.__name__:
        return f"nl.targets.{value!r}" if len(repr(value)) <= _LONGEST_TARGET else name
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, np.generic):
        value = value.item()
    if name == "class_names" and not isinstance(value, Mapping):
        value = [scalar(item) for item in as_list(value)]
    items = value if isinstance(value, list) else [value]
    is_plain = all(type(item) in (str, int, float, bool, type(None)) for item in items)
    return repr(value) if is_plain else name
