"""The plan for a GPU, run on the CPU: its batches are full, and its results are the same."""

import time

import joblib
import numpy as np
import pytest
import torch
from torch import nn
from toys import mlp, sentences, tiny_bert, word_tokenizer
from transformers import AutoConfig, AutoModelForSequenceClassification

from neurologic import CausalTokenGrounder, DNFRuleLearner, PredicateExtractor, neuron_effects
from neurologic.models import network
from neurologic.models.runtime import devices, sizes
from neurologic.models.runtime.workers import map_shards
from neurologic.targets import Bands

pytestmark = pytest.mark.filterwarnings("ignore:.*sorted order")
TEXTS, Y = sentences(300), np.arange(300) % 2


@pytest.fixture
def like_a_gpu(monkeypatch):
    return lambda: monkeypatch.setattr(sizes, "CPU", sizes.GPU._replace(batch_tokens=400))


def shapes_given(model, work):
    shapes = []

    def note(_, args, kwargs):
        shapes.append((args[0] if args else kwargs["input_ids"]).shape)

    with model.register_forward_pre_hook(note, with_kwargs=True):
        return work(), shapes


class Unmasked(nn.Module):
    """It averages over all tokens, so padding would change its answers."""

    def __init__(self):
        super().__init__()
        self.embed, self.body = nn.Embedding(32, 4), mlp(4, 4, 2)

    def forward(self, input_ids):
        return self.body(self.embed(input_ids).mean(1))


def family(kind, **config):
    torch.manual_seed(0)
    config |= {
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "vocab_size": 32,
    }
    config = AutoConfig.for_model(kind, initializer_range=0.3, **config)
    return AutoModelForSequenceClassification.from_config(config)


@pytest.mark.parametrize(
    ("build", "pooling", "pads"),
    [
        (lambda: family("bert", intermediate_size=8), None, True),
        (lambda: family("bert", intermediate_size=8), "mean", True),
        (lambda: family("gpt2", pad_token_id=0), None, True),
        (lambda: family("gpt2"), None, False),
        (Unmasked, None, False),
    ],
)
def test_texts_are_padded_only_where_that_changes_nothing(build, pooling, pads, like_a_gpu):
    model = build()
    extractor = PredicateExtractor(model, tokenizer=word_tokenizer(), pooling=pooling)
    expected = extractor.fit(TEXTS, Y)._predicate_set.read(extractor._predicate_set.prepare(TEXTS))
    like_a_gpu()
    predicate_set = extractor.fit(TEXTS, Y)._predicate_set
    (activations, answers), shapes = shapes_given(
        model, lambda: predicate_set.read(predicate_set.prepare(TEXTS))
    )
    assert activations == pytest.approx(expected[0], abs=1e-4)
    assert answers.values == pytest.approx(expected[1].values, abs=1e-4)
    assert all(400 - length < rows * length <= 400 for rows, length in shapes[:-1]) == pads


def test_masking_and_swaps_give_the_same_when_padded(like_a_gpu):
    def fitted():
        tokenizer = word_tokenizer()
        extractor = PredicateExtractor(tiny_bert(tokenizer, TEXTS[:60]), tokenizer=tokenizer)
        table = DNFRuleLearner(random_state=0).fit_transform(extractor.fit_transform(TEXTS))
        words = CausalTokenGrounder(templates=["exists"]).fit(table).words_
        return words[["word", "flips", "total"]], neuron_effects(extractor, TEXTS, random_state=0)

    expected = fitted()
    like_a_gpu()
    assert all(one.equals(other) for one, other in zip(fitted(), expected, strict=True))


def test_nothing_is_copied_back_until_a_shard_has_run(like_a_gpu, monkeypatch):
    like_a_gpu()
    model, events, X = mlp(3, 4, 2), [], torch.randn(40, 3)

    def target(output):
        events.append("copy")
        return output

    extractor = PredicateExtractor(model, target=target, batch_size=10).fit(X, Y[:40])
    monkeypatch.setattr(network, "to_numpy", lambda x: events.append("copy") or x.numpy())
    events.clear()
    with model.register_forward_pre_hook(lambda *_: events.append("run")):
        extractor.transform(X)
    assert events == ["run"] * 4 + ["copy"] * 5


def test_small_images_go_in_larger_batches(like_a_gpu):
    model, X = nn.Sequential(nn.Flatten(), mlp(48, 4, 2)), torch.randn(300, 3, 4, 4)
    extractor = PredicateExtractor(model).fit(X, Y)
    assert len(shapes_given(model, lambda: extractor.transform(X))[1]) == 10
    like_a_gpu()
    assert len(shapes_given(model, lambda: extractor.transform(X))[1]) == 1


def test_autocast_runs_in_half_precision_and_leaves_the_weights(device):
    model, X = mlp(3, 8, 2), torch.randn(300, 3)
    exact = PredicateExtractor(model).fit(X, Y).activations(X)
    halved = PredicateExtractor(model, dtype="bfloat16", device=device).fit(X, Y).activations(X)
    assert halved == pytest.approx(exact, abs=0.05)
    assert torch.equal(torch.tensor(halved).bfloat16().float(), torch.tensor(halved))
    assert model[0].weight.dtype == torch.float32
    with pytest.raises(ValueError, match="dtype must be"):
        PredicateExtractor(model, dtype="int8").fit(X, Y)


def test_autocast_warns_where_it_changes_the_answers_or_nothing():
    kelvin, X = mlp(1, 2, 1), torch.linspace(-2, 2, 200)[:, None]
    kelvin[0].weight.data, kelvin[0].bias.data = torch.tensor([[1.0], [-1]]), torch.zeros(2)
    kelvin[2].weight.data, kelvin[2].bias.data = torch.tensor([[1.0, -1]]), torch.tensor([290.0])
    extractor = PredicateExtractor(kelvin, dtype="bfloat16", target=Bands([290.25]))
    # Near 290 bfloat16 steps by 2, so the rows from 0.25 to 1 fall in the lower band.
    with pytest.warns(UserWarning, match="prediction changes on 19% of 200 rows"):
        extractor.fit(X)
    with pytest.warns(UserWarning, match="no effect on this model"):
        extractor.set_params(model=kelvin.double()).fit(X)


def test_a_failure_under_autocast_names_it():
    model, X = mlp(3, 8, 2), torch.randn(300, 3)
    with pytest.raises(TypeError, match=r"in torch\.bfloat16\. Call float"):
        PredicateExtractor(model, dtype="bfloat16", target=lambda out: out.numpy()).fit(X, Y)
    with pytest.raises(ValueError, match="overflow"):
        PredicateExtractor(model, dtype="float16").fit(X * 1e6)


def test_a_device_without_float64_gets_float32(monkeypatch):
    monkeypatch.setattr(devices, "has_float64", lambda device: False)
    model = mlp(3, 4, 2).double()
    moved = devices.on_device(model, torch.device("meta"))
    assert (moved[0].weight.dtype, model[0].weight.dtype) == (torch.float32, torch.float64)


def test_progress_shows_while_workers_are_still_busy():
    class Bar:
        n = 0

        def update(self, count=1):
            self.n += count

    def job(_, shard):  # the last two can finish only once the first two have shown
        deadline = time.monotonic() + 60
        while shard > 1 and bar.n < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
        return bar.n

    bar = Bar()
    with joblib.parallel_config("threading"):
        seen = list(map_shards(network.Network(mlp(1, 1)), job, range(4), 4, 2, bar))
    assert min(seen[2:]) >= 2
