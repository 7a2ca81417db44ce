"""What the benchmarks share: saved steps, a clock and Markdown tables."""

import pickle
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

T = TypeVar("T")


def saved(path: Path, compute: Callable[..., T], *args: Any) -> T:
    """Return a step's result, computing it only if no earlier run has."""
    if not path.exists():
        result = pickle.dumps(compute(*args))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".part").write_bytes(result)
        path.with_suffix(".part").replace(path)
    return pickle.loads(path.read_bytes())


def timed(compute: Callable[..., T], *args: Any) -> tuple[T, float]:
    start = time.perf_counter()
    return compute(*args), time.perf_counter() - start


def markdown(frame: pd.DataFrame, digits: int = 1) -> str:
    def cell(value: Any) -> str:
        if pd.isna(value):
            return ""
        return f"{value:.{digits}f}" if isinstance(value, float) else str(value)

    header = [str(name).replace("_", " ") for name in frame.columns]
    rows = [map(cell, row) for row in frame.itertuples(index=False)]
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) + "\n"
