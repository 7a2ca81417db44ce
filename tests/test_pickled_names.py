"""A name that a pickle holds must open in every later release, so each is listed on purpose."""

import io
import pickle
from pathlib import Path

import pytest
import released_fits as fits
from sample_rules import KINDS
from toys import identity_network, uniform_table

from neurologic import explain, predicate_effects

LISTED = Path(__file__).with_name("pickled_names.txt")


def names_in(value):
    names = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}:{name}")
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(value))).load()
    return {name for name in names if name.startswith("neurologic")}


@pytest.mark.filterwarnings("ignore")
def test_fresh_pickles_name_just_what_is_listed(tmp_path):
    """After a move or a rename, add the former name to _migrations/moved.py if it was released."""
    pipelines = [*fits.pipelines_of_0_1(), *fits.table_pipelines_of_0_2()]
    pipelines += [*fits.text_pipelines_of_0_2(tmp_path), *fits.image_pipelines_of_0_2()]
    pipelines += fits.pipelines_of_0_3()
    fitted, names = {}, set()
    for name, pipe, rows, y in pipelines:
        fitted[name] = pipe.fit(rows, y), rows
        names |= names_in([pipe, pipe[:-1].transform(rows)])
    names |= names_in(fits.results_of_0_2(fitted))
    names |= names_in(list(fits.erased_of_0_3()))
    names |= names_in(predicate_effects(*fitted["regions"], max_rows=2))
    names |= names_in(explain(identity_network(), uniform_table(40, "a")))
    names |= names_in(KINDS["certified"])
    assert sorted(names) == LISTED.read_text().split()
