import os

import numpy as np
import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # the models are tiny, and test processes share the cores


def seed_global_generators():
    """Unseeded networks and estimators draw from these, and must draw the same in every run."""
    np.random.seed(0)  # noqa: NPY002
    torch.manual_seed(0)


pytest_fixture_setup = pytest_runtest_call = pytest.hookimpl(tryfirst=True)(seed_global_generators)


@pytest.fixture(scope="session")
def out_of_reach():
    """Skip a test whose download is out of reach. In CI, fail it."""
    return pytest.fail if os.environ.get("NEUROLOGIC_TEST_ALL") else pytest.skip


@pytest.fixture(scope="session")
def from_hub(out_of_reach):
    def load(loader, name):
        try:
            return loader.from_pretrained(name)
        except OSError as error:
            out_of_reach(f"{name} is out of reach: {str(error)[:80]}")

    return load


@pytest.fixture(scope="session")
def english(out_of_reach):
    from neurologic.text.templates import ENGLISH, load_pipeline

    try:
        return load_pipeline(ENGLISH)
    except OSError as error:
        out_of_reach(str(error))


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    return request.param
