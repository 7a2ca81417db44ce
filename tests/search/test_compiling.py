"""numba is needed only by a fit, compiles once, and does without a writable install."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.parallel import Parallel, delayed
from toys import uniform_table

import neurologic
from neurologic import DNFRuleLearner, PredicateExtractor, SynthesisGrounder

TABLE = uniform_table(400)
KERNEL = """
import numpy as np
from neurologic.search.kernels import weight_of
assert weight_of(np.array([5], "uint64"), np.array([1.0, 2, 4])) == 5
"""


def run(code, **environment):
    options = {"env": os.environ | environment, "capture_output": True, "text": True}
    done = subprocess.run([sys.executable, "-c", code], **options)
    assert done.returncode == 0, done.stderr
    return done.stderr


def pipeline():
    model = MLPClassifier((8,), solver="lbfgs", max_iter=2000, random_state=0)
    model.fit(TABLE, TABLE.a + TABLE.b * TABLE.c > 0)
    grounder = SynthesisGrounder(synthetic_rows=2000, effort=0.2, random_state=0)
    return make_pipeline(PredicateExtractor(model), DNFRuleLearner(random_state=0), grounder)


def test_saved_rules_and_pickles_run_without_numba(tmp_path):
    pipe = pipeline().fit(TABLE)
    pipe[-1].rules_.save(tmp_path / "rules.json")
    (tmp_path / "pipe").write_bytes(pickle.dumps((pipe, TABLE)))
    run(f"""
import pickle, sys, neurologic
pipe, table = pickle.load(open({str(tmp_path / "pipe")!r}, "rb"))
rules = neurologic.RuleSet.load({str(tmp_path / "rules.json")!r})
assert (rules.predict(table) == pipe.predict(table)).all()
assert neurologic.DecisionTreeGrounder and "numba" not in sys.modules
""")


def test_workers_find_the_same_rules():
    pipe = pipeline()
    here = clone(pipe).fit(TABLE)
    for there in Parallel(2)(delayed(clone(pipe).fit)(TABLE) for _ in range(2)):
        assert there[-1].rules_ == here[-1].rules_
        assert np.array_equal(there.predict_proba(TABLE), here.predict_proba(TABLE))


def test_an_install_that_cannot_be_written_to(tmp_path):
    """Permissions do not stop root, so a file stands where each folder would have to be."""
    source = Path(neurologic.__file__).parent
    shutil.copytree(source, tmp_path / "neurologic", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "neurologic/search/__pycache__").touch()
    (tmp_path / "file").touch()

    def notice(home):
        places = {"HOME": str(tmp_path / home), "XDG_CACHE_HOME": str(tmp_path / home)}
        return run(KERNEL, PYTHONPATH=str(tmp_path), NUMBA_CACHE_DIR="", **places)

    first = notice("home")
    assert first.count("compiling") == 1
    assert "NUMBA_CACHE_DIR" not in first
    assert notice("home") == ""
    assert "set NUMBA_CACHE_DIR" in notice("file")
