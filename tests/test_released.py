"""What a release saved opens today, and answers alike. The release itself writes the files."""

import io
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import released_fits
from sklearn.base import clone
from toys import a_and_b, uniform_table

from neurologic import DecisionTreeGrounder, RuleSet

RELEASES = {
    "0.1.0": "d1f14740bef400cff2bf491a12ce8dd7ce1e7941",
    "0.2.0": "37c92bc29908e5495216441a13a48473354f88ab",
}
N_PIPELINES = {"0.1.0": 11, "0.2.0": 35}
ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module", params=RELEASES)
def folder(request, tmp_path_factory, out_of_reach):
    folder = tmp_path_factory.mktemp("released") / request.param
    command = ["git", "archive", "--format=zip", RELEASES[request.param], "src"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        out_of_reach(f"this copy lacks the history of release {request.param}")
    zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(folder)
    paths = filter(None, [str(folder / "src"), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    subprocess.run([sys.executable, released_fits.__file__, folder], env=environment, check=True)
    return folder


@pytest.mark.filterwarnings("ignore:.*(sorted order|one class|only a constant)")
def test_pickles_and_rule_files_open_and_answer_alike(folder):
    paths = sorted(folder.glob("*.pickle"))
    assert len(paths) == N_PIPELINES[folder.name]
    for path in paths:
        pipe, rows, y, table, expected = pickle.loads(path.read_bytes())
        assert released_fits.answers(pipe, rows, y) == expected, path.stem
        assert released_fits.answers(pickle.loads(pickle.dumps(pipe)), rows, y) == expected
        assert pipe[-1].predict(table).tolist() == expected["predictions"]
        assert RuleSet.load(path.with_suffix(".json")) == pipe[-1].rules_
        assert clone(pipe).fit(rows, y).predict(rows).shape == (len(table),)

    words = pickle.loads((folder / "bert.pickle").read_bytes())[0][-1]
    assert words.words_["flips"].sum() == words.positions_["flips"].sum() > 0
    assert "top words (flips/maskings)" in words._repr_html_()

    if folder.name != "0.1.0":
        check_results(pickle.loads((folder / "results").read_bytes()))


def check_results(results):
    for name in "counterfactuals", "examples", "words", "pairs", "regions":
        assert "<table>" in results[name]._repr_html_()
    assert "where bright is" in str(results["named"])
    table = uniform_table(200)
    assert results["bare rules"].score(table > 0, a_and_b(table)) > 0.8
    assert results["purest"].neuron.shape == (2, 1)


def test_a_parameter_that_a_pickle_lacks_gets_its_default():
    earlier = DecisionTreeGrounder(max_clauses=3, balance=0.5)
    state = vars(earlier).copy()
    del state["balance"]
    earlier.__dict__.clear()
    earlier.__setstate__(state)
    expected = DecisionTreeGrounder(max_clauses=3).get_params()
    assert earlier.get_params() == expected
