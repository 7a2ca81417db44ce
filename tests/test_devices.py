"""Every estimator and audit on a pretended GPU, against the same work on the CPU."""

import copy
import gc
import pickle
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from pretend_device import DEVICES, devices_in_pickle, pretending
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.data import TensorDataset
from toys import a_and_b, mlp, sentences, tiny_bert, uniform_table, word_tokenizer

import neurologic as nl
from neurologic.models.runtime.tensors import n_bytes
from neurologic.targets import Bands

TABLE, TEXTS = uniform_table(120, "abc"), sentences(24)
Y = np.arange(24) % 2
QUICK = {"synthetic_rows": 100, "effort": 0.05, "random_state": 0}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def chain(model, *grounder, method="tree", **options):
    learner = nl.DNFRuleLearner(method=method, random_state=0)
    return make_pipeline(nl.PredicateExtractor(model, **options), learner, *grounder)


def balanced(network, rows):
    network[-1].bias.data -= network(rows).mean(0).detach()
    return network


def table_network():
    return balanced(mlp(3, 8, 2), torch.tensor(TABLE.to_numpy("float32")))


def audit(pipe, rows, folder, *own_checks):
    """Return the results of every check that suits the pipeline."""
    nl.write_report(pipe, rows, folder / "report.html")
    shared = (
        nl.evaluate,
        lambda *given: nl.neuron_effects(*given, random_state=0),
        lambda *given: nl.top_examples(*given, 1)[["activation"]][::2],
    )
    results = [check(pipe, rows) for check in (*shared, *own_checks)]
    return [pd.DataFrame(pickle.loads(pickle.dumps(pipe)).predict(rows)), *results]


def tree(device, folder):
    pipe = chain(table_network(), nl.DecisionTreeGrounder(**QUICK), device=device).fit(TABLE)
    return audit(
        pipe,
        TABLE,
        folder,
        lambda *given: nl.column_effects(*given, random_state=0),
        lambda pipe, rows: nl.counterfactuals(pipe, rows[:2]),
        lambda *given: nl.stability(*given, n_fits=2, random_state=0),
        lambda pipe, rows: nl.sweep_layers(pipe[0], rows, rows),
    )


def formulas_on_device_rows(device, folder):
    rows = torch.tensor(TABLE.to_numpy("float32")).to(device)
    pipe = chain(table_network().to(device), nl.SynthesisGrounder(**QUICK), method="vote").fit(rows)
    return audit(pipe, rows, folder, lambda pipe, rows: nl.counterfactuals(pipe, rows[:2]))


def scikit_learn(device, folder):
    model = MLPClassifier((6,), solver="lbfgs", random_state=0).fit(TABLE, a_and_b(TABLE))
    pipe = chain(model, method="points", device=device).fit(TABLE)
    return [pd.DataFrame(pipe[0].network_predictions(TABLE)), nl.evaluate(pipe, TABLE)]


def words(grounder, device, folder):
    tokenizer = word_tokenizer()
    pipe = chain(tiny_bert(tokenizer, TEXTS), grounder, tokenizer=tokenizer, device=device, top_k=3)
    pipe.fit(TEXTS)[-1].explain(TEXTS[:2])
    return audit(pipe, TEXTS, folder, lambda *given: nl.word_effects(*given, ["awful", "plot"]))


def masking(device, folder):
    return words(nl.CausalTokenGrounder(templates=["exists"], cache=folder), device, folder)


def lexicon(device, folder):
    return words(nl.LexiconGrounder(form="points", random_state=0), device, folder)


def regions(device, folder):
    torch.manual_seed(0)
    images = torch.rand(12, 3, 10, 10) * torch.rand(12, 3, 1, 1)
    pooled = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2)
    network = balanced(nn.Sequential(nn.Conv2d(3, 3, 3), nn.Tanh(), *pooled), images)
    grounder = nl.CausalRegionGrounder(max_pictures=1, random_state=0)
    return audit(chain(network, grounder, top_k=1, device=device).fit(images), images, folder)


@pytest.mark.parametrize(
    "study", [tree, formulas_on_device_rows, scikit_learn, masking, lexicon, regions]
)
def test_a_study_gives_the_results_of_the_cpu(study, tmp_path):
    expected = study("cpu", tmp_path)
    for device in DEVICES:
        with pretending():
            results = study(device, tmp_path)
        for found, wanted in zip(results, expected, strict=True):
            pd.testing.assert_frame_equal(found, wanted, atol=1e-4, check_frame_type=False)


def test_cuda_as_the_default_device(tmp_path):
    expected = tree("cpu", tmp_path)
    network = table_network()
    with pretending(default="cuda"):
        pipe = chain(network.to("cuda"), nl.DecisionTreeGrounder(**QUICK)).fit(TABLE)
        pd.testing.assert_frame_equal(nl.evaluate(pipe, TABLE), expected[1])
        found = nl.neuron_effects(pipe, TABLE, random_state=0)
    pd.testing.assert_frame_equal(found, expected[2])


CALLS = {
    "fit": lambda pipe, _: pipe[-1].fit(pipe[:-1].transform(TABLE)),
    "counterfactuals": lambda pipe, _: nl.counterfactuals(pipe, TABLE[:2]),
    "column_effects": lambda pipe, _: nl.column_effects(pipe, TABLE),
    "neuron_effects": lambda pipe, _: nl.neuron_effects(pipe, TABLE),
    "stability": lambda pipe, _: nl.stability(pipe, TABLE, n_fits=2),
    "write_report": lambda pipe, folder: nl.write_report(pipe, TABLE, folder / "report.html"),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_model_is_uploaded_once_in_a_call_and_afresh_in_the_next(call, tmp_path):
    network = table_network()
    network.register_buffer("ballast", ballast := torch.zeros(2**22))
    with pretending() as device:
        pipe = chain(network, nl.DecisionTreeGrounder(**QUICK), device="cuda").fit(TABLE)
        device.uploaded_bytes = 0
        CALLS[call](pipe, tmp_path)
        assert device.uploaded_bytes // ballast.nbytes == (2 if call == "fit" else 1)
        network[-1].bias.data[1] += 100
        assert pipe[0].network_predictions(TABLE).all()


def with_memory_for(network, n_rows):
    """Return the sizes of the batches that fit."""
    sizes = []

    def allocate(_, inputs):
        if len(inputs[0]) > n_rows:
            raise torch.OutOfMemoryError("CUDA out of memory")
        sizes.append(len(inputs[0]))

    network.register_forward_pre_hook(allocate)
    return sizes


def test_batches_are_halved_until_they_fit(tmp_path):
    expected, network = tree("cpu", tmp_path), table_network()
    sizes = with_memory_for(network, 40)
    pipe = chain(network, nl.DecisionTreeGrounder(**QUICK)).fit(TABLE)
    pd.testing.assert_frame_equal(nl.neuron_effects(pipe, TABLE, random_state=0), expected[2])
    assert max(sizes) == 32


@pytest.mark.parametrize("n_rows", [1, 3])
def test_batches_of_texts_are_halved_too(n_rows):
    tokenizer = word_tokenizer()
    model = tiny_bert(tokenizer, TEXTS)
    extractor = nl.PredicateExtractor(model, tokenizer=tokenizer)
    expected = extractor.fit(TEXTS).activations(TEXTS)
    with_memory_for(model.get_input_embeddings(), n_rows)
    with pretending():
        found = extractor.set_params(device="cuda").fit(TEXTS).activations(TEXTS)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_row_that_does_not_fit_raises_the_devices_error():
    with_memory_for(network := table_network(), 0)
    with pytest.raises(torch.OutOfMemoryError):
        nl.PredicateExtractor(network).fit(TABLE)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_batches_shrink_as_images_and_token_ids_grow(device):
    def largest_batch(network, rows, **options):
        sizes = with_memory_for(network, np.inf)
        with pretending() if device == "cuda" else nullcontext():
            extractor = nl.PredicateExtractor(network, device=device, **options)
            extractor.fit(rows, np.arange(len(rows)) % 2)
        return max(sizes)

    pooled = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), *mlp(1, 2, 2))
    enlarge = {"preprocessor": lambda x: x[:, :, None, None].expand(-1, 1, 1024, 1024)}
    assert largest_batch(pooled, torch.rand(40, 1), **enlarge) <= 16
    embedded = nn.Sequential(nn.EmbeddingBag(9, 2), *mlp(2, 2, 2))
    assert largest_batch(embedded, torch.randint(9, (200, 512))) == 32


def test_a_view_counts_for_all_that_it_keeps_alive():
    assert n_bytes({"logits": torch.zeros(4, 100, 10)[:, -1]}) == 16_000


def test_lengths_for_packing_stay_on_the_host_and_ids_do_not():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.shift = nn.GRU(3, 4, batch_first=True), nn.Embedding(6, 4)
            self.head = nn.Linear(4, 2)

        def forward(self, signals, kinds, lengths):
            packed = pack_padded_sequence(signals, lengths, batch_first=True, enforce_sorted=False)
            return self.head(self.cell(packed)[1][0] + self.shift(kinds))

    model, parts = Recurrent(), (torch.randn(24, 5, 3), *torch.randint(1, 6, (2, 24)))
    data = TensorDataset(*parts, torch.tensor(Y))
    with pretending():
        found = nl.PredicateExtractor(model, device="cuda").fit(data, Y).network_predictions(data)
    assert found.tolist() == model(*parts).argmax(1).tolist()


def xlnet():
    """Its head reads the last position, even if that is padding."""
    torch.manual_seed(0)
    sizes = {"d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 16, "vocab_size": 32}
    config = transformers.XLNetConfig(num_labels=1, pad_token_id=0, initializer_range=0.5, **sizes)
    return transformers.XLNetForSequenceClassification(config).eval()


@pytest.mark.parametrize(
    ("target", "max_length"),
    [(Bands([50]), 64), (lambda x: (x.logits > 50).float(), 64), (Bands([0]), 5)],
)
def test_the_padding_trial_does_not_pass_by_chance(target, max_length):
    options = {"tokenizer": word_tokenizer(max_length), "target": target, "pooling": "mean"}
    with pretending():
        extractor = nl.PredicateExtractor(xlnet(), device="cuda", **options).fit(TEXTS, Y)
    assert not extractor._predicate_set.network().may_pad


def test_the_cache_allows_for_tf32_and_no_more(tmp_path):
    tokenizer, drift = word_tokenizer(), {"scale": 1.0}
    model = tiny_bert(tokenizer, TEXTS)
    model.bert.encoder.layer[-1].output.register_forward_hook(lambda *x: x[-1] * drift["scale"])
    grounder = nl.CausalTokenGrounder(templates=["exists"], cache=tmp_path)
    pipe = chain(model, grounder, tokenizer=tokenizer, device="cuda")

    def files_after(scale):
        drift["scale"] = scale
        grounder.fit(table)
        return {path: path.read_bytes() for path in tmp_path.iterdir()}

    with pretending():
        table = pipe[:-1].fit_transform(TEXTS)
        first = files_after(1)
        assert files_after(1 + 2**-10) == first
        assert files_after(1.05) != first


def test_a_pickle_holds_the_present_weights_once_and_needs_no_gpu():
    network = table_network()
    network.cycle = [network]  # so that a copy lives on until the garbage collector runs
    gc.disable()
    try:
        with pretending():
            extractor = nl.PredicateExtractor(network.to("cuda")).fit(TABLE)
            pickle.dumps(extractor)
            network[0].bias.data += 1
            reopened = pickle.loads(pickle.dumps(extractor))
            np.testing.assert_array_equal(reopened.activations(TABLE), extractor.activations(TABLE))
            assert not devices_in_pickle(extractor)
            assert copy.copy(extractor).model is network
            assert isinstance(copy.deepcopy(extractor).model, nn.Sequential)
    finally:
        gc.enable()
    assert reopened.model is reopened._predicate_set.network().module


def test_a_pickle_of_a_hub_pipeline_needs_no_gpu():
    tokenizer = word_tokenizer()
    served = transformers.pipeline(
        "text-classification", tiny_bert(tokenizer, TEXTS), tokenizer=tokenizer
    )
    with pretending():
        served.model.to("cuda")
        assert not devices_in_pickle(nl.PredicateExtractor(served).fit(TEXTS))
