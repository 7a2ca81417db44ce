import dask
import joblib
import numpy as np
import pytest
import sklearn
import torch
from dask.distributed import Client, LocalCluster
from distributed.utils import get_mp_context
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from toys import Witness, sentences, tiny_bert, trigger_pipeline, uniform_table, word_tokenizer
from transformers import BertModel

from neurologic import CausalTokenGrounder, DNFRuleLearner, PredicateExtractor
from neurologic.models.interventions.masking import Masking
from neurologic.models.runtime import sizes

TEXTS = sentences(600)


def fit(n_jobs=None, witness=None, cache=None, texts=TEXTS, nudge=0.0, **options):
    tokenizer = word_tokenizer()
    model = tiny_bert(tokenizer, TEXTS[:60])
    with torch.no_grad():
        model.bert.embeddings.word_embeddings.weight[4] += torch.arange(16) * nudge
    if witness:
        model.register_forward_pre_hook(witness)
    return make_pipeline(
        PredicateExtractor(model, tokenizer=tokenizer, n_jobs=n_jobs, **options),
        DNFRuleLearner(random_state=0),
        CausalTokenGrounder(flip="class", templates=["exists"], cache=cache),
    ).fit(texts)


@pytest.fixture(scope="module")
def serial():
    return fit()


def assert_same(one, other):
    assert one[0].predicates_.equals(other[0].predicates_)
    assert len(one[-1].groundings_) > 0
    assert one[-1].groundings_.equals(other[-1].groundings_)
    assert one[-1].rules_ == other[-1].rules_


def test_processes_match_serial_and_get_the_model_once_a_step(serial, tmp_path):
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert_same(fit(2, Witness(tmp_path)), serial)
    arrivals = sum(len(path.read_text()) for path in tmp_path.glob("arrived-*"))
    assert arrivals == 2 * 2  # two workers, for the activations and for the masking


def test_threads_match_serial(serial):
    with joblib.parallel_config("threading"):
        assert_same(fit(3), serial)


@pytest.fixture
def forked_workers():
    """Import once for all of Dask's workers and their replacements, as that takes the longest."""
    modules = ["distributed", PredicateExtractor.__module__, BertModel.__module__]
    with dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}):
        get_mp_context().set_forkserver_preload(modules)
        yield


@pytest.mark.usefixtures("forked_workers")
def test_dask_matches_serial_even_if_a_worker_is_lost(serial, tmp_path, monkeypatch):
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster),
        joblib.parallel_config("dask"),
    ):
        assert_same(fit(2, Witness(tmp_path, fatal=True)), serial)
        assert (tmp_path / "died").exists()
        monkeypatch.setattr(sizes, "CPU", sizes.CPU._replace(shard_texts=20))  # one for each worker
        options = {"concepts": 4, "texts": TEXTS[:40], "random_state": 0}
        assert_same(fit(2, **options), fit(**options))


def n_run(grounder):
    return grounder.n_maskings_ + grounder.confirmation_["sampled"].sum()


def test_an_interrupted_run_resumes(serial, tmp_path, monkeypatch):
    real, calls, allowed = Masking._compute, [], [3]

    def counted(*args):
        if len(calls) == allowed[0]:
            raise KeyboardInterrupt
        calls.append(len(args[2]))
        return real(*args)

    monkeypatch.setattr(Masking, "_compute", counted)
    with pytest.raises(KeyboardInterrupt):
        fit(cache=tmp_path)
    allowed[0] = np.inf
    assert_same(fit(cache=tmp_path), serial)
    assert sum(calls) == n_run(serial[-1])

    calls.clear()
    next(tmp_path.iterdir()).write_bytes(b"damaged")
    assert_same(fit(cache=tmp_path), serial)
    assert len(calls) == 1

    calls.clear()  # only the mask token's embedding differs, so predicates and texts are the same
    assert n_run(fit(cache=tmp_path, nudge=0.1)[-1]) == sum(calls)


def flips(cache):
    pipe = trigger_pipeline(CausalTokenGrounder(flip="class", templates=["exists"], cache=cache))
    return pipe.fit(TEXTS[:90])[-1].positions_["flips"].sum()


def test_no_damage_to_the_cache_changes_a_result(tmp_path):
    assert flips(tmp_path) == 30
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert len(files) == 2 * 2  # for each class, its maskings and those run to the end
    for damage in (
        lambda content: content[:-20],
        lambda content: content[:200].ljust(len(content), b"\0"),
        lambda content: content[:250] + bytes([content[250] ^ 255]) + content[251:],
        lambda content: next(other for other in files.values() if other != content),
    ):
        for path, content in files.items():
            path.write_bytes(damage(content))
        assert flips(tmp_path) == 30


@pytest.mark.filterwarnings("ignore:.*only a constant")
def test_the_cache_notices_a_change_that_no_weight_shows(tmp_path):
    def read_masks_as_the_trigger(_, args, kwargs):
        is_mask = kwargs["input_ids"] == 4
        is_second = is_mask & is_mask.roll(1, 1)  # only the trigger has two pieces
        return args, {"input_ids": kwargs["input_ids"].masked_fill(is_second, 6)}

    pipe = trigger_pipeline(CausalTokenGrounder(flip="class", templates=["exists"], cache=tmp_path))
    assert pipe.fit(TEXTS[:90])[-1].top_words("bad") == ["awful"]
    pipe[0].model.register_forward_pre_hook(read_masks_as_the_trigger, with_kwargs=True)
    cached = pipe.fit(TEXTS[:90])[-1].positions_
    assert pipe[-1].top_words("bad") == []
    pipe.set_params(causaltokengrounder__cache=None).fit(TEXTS[:90])
    assert cached.equals(pipe[-1].positions_)


def test_workers_keep_scikit_learns_config():
    frame = uniform_table(100)
    with sklearn.config_context(transform_output="pandas"):
        by_name = make_column_transformer(("passthrough", ["c", "a"]))
        last = MLPClassifier((4,), solver="lbfgs", random_state=0)
        model = make_pipeline(SimpleImputer(), by_name, last).fit(frame, frame["a"] > 0)
        table = PredicateExtractor(model, batch_size=4, n_jobs=2).fit_transform(frame)
        assert table.provenance.predictions.tolist() == model.predict(frame).tolist()
