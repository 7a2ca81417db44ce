"""Processors round matrix products differently, which should not steer the search."""

import os
import subprocess
import sys

import pytest
from threadpoolctl import threadpool_info

NEW_ROWS = """
import numpy as np, pandas as pd
from sklearn.datasets import load_breast_cancer
from neurologic.grounding.tabular.synthetic import with_new_rows
from neurologic.logic.rows import Rows

rows = Rows(load_breast_cancer(as_frame=True).data)
frame, *_ = with_new_rows(rows, 20_000, list(rows.columns), np.random.default_rng(0))
print(pd.util.hash_pandas_object(frame).sum())
"""
CORNERS = """
import numpy as np, pandas as pd
from neurologic.search.cuts import Cuts
from neurologic.logic import Column
from neurologic.logic.rows import Rows

rng = np.random.default_rng(0)
rows = Rows(pd.DataFrame(rng.normal(size=(2000, 5)), columns=list("abcde")))
cuts = Cuts(rows, [Column(name) for name in rows.columns], [], 1e-4, rng)
for _ in range(30):
    print([atom.condition for atom in cuts.corner(np.arange(2000), rng.normal(size=2000))])
"""
OLD_PROCESSOR = "Nehalem"


def printed(code, **settings):
    return subprocess.check_output([sys.executable, "-c", code], env=os.environ | settings)


def test_new_rows_and_openings_are_the_same_on_another_processor():
    in_use = {library.get("architecture") for library in threadpool_info()}
    if not in_use & {"Haswell", "Zen", "SkylakeX", "Cooperlake", "SapphireRapids"}:
        pytest.skip("needs OpenBLAS on a recent x86 processor")
    code = NEW_ROWS + CORNERS
    assert printed(code) == printed(code, OPENBLAS_CORETYPE=OLD_PROCESSOR)
