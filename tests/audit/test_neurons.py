import numpy as np
import pytest
import torch
from torch import nn
from toys import mlp, sentences, tiny_bert, word_tokenizer
from transformers import AutoConfig, AutoModelForSequenceClassification

from neurologic import PredicateExtractor, neuron_effects
from neurologic.targets import Bands

SIGNS = torch.tensor([[1.0], [-1.0]] * 100)


def voting(weights):
    """Every neuron copies the input, so all are pure. Their weighted sum picks the class."""
    network = nn.Sequential(nn.Linear(1, len(weights)), nn.Tanh(), nn.Linear(len(weights), 1))
    network[0].weight.data.fill_(9)
    network[2].weight.data = torch.tensor([weights], dtype=torch.float32)
    for layer in (network[0], network[2]):
        layer.bias.data.zero_()
    return network


@pytest.mark.parametrize(
    ("weights", "lost", "at_random", "for_half"),
    [
        ([1] * 9, 0, 0, 5),  # a majority of nine
        ([9] + [1] * 8, 1, 2 / 9, 1),  # the first outvotes the rest
        ([0] * 8 + [1], 0, 2 / 9, 9),  # only the last is read
    ],
)
def test_hand_worked_votes(weights, lost, at_random, for_half):
    extractor = PredicateExtractor(voting(weights), top_k=2, target=Bands([0])).fit(SIGNS)
    found = neuron_effects(extractor, SIGNS, random_state=0).loc[1]
    assert found[["lost", "gained", "lost_all"]].tolist() == [lost, lost, 1]
    assert found[["neurons", "rows", "neurons_for_half"]].tolist() == [2, 100, for_half]
    assert found[["lost_random", "gained_random"]].tolist() == pytest.approx(
        [at_random] * 2, abs=0.1
    )


def test_among_three_classes_a_class_can_be_lost_and_not_gained():
    """Neuron c is the score of class c. Class 2 wins by too little to take a row from another."""
    network = nn.Sequential(nn.Identity(), nn.Linear(3, 3, bias=False))
    network[1].weight.data = torch.eye(3)
    X = torch.tensor([[5.0, 0, -1], [0, 5, -1], [0, 0, 1]]).repeat(20, 1)
    found = neuron_effects(PredicateExtractor(network, layer="0", top_k=1).fit(X), X).loc[2]
    assert (found["lost"], found["gained"]) == (1, 0)


def balanced(model, head, X):
    head.bias.data -= model(X).median(0).values.detach() + torch.tensor([0, 1e-6])
    return model


@pytest.mark.parametrize("pooling", ["mean", "max"])
@pytest.mark.parametrize("layer", ["1", "2:input", "4:input"])
def test_a_whole_map_carries_the_answer_with_it(pooling, layer, device):
    torch.manual_seed(0)
    pool = nn.AdaptiveAvgPool2d(1) if pooling == "mean" else nn.AdaptiveMaxPool2d(1)
    model = nn.Sequential(nn.Conv2d(3, 6, 3), nn.ReLU(), pool, nn.Flatten(), nn.Linear(6, 2))
    X = torch.randn(41, 3, 8, 8)
    options = {"layer": layer, "pooling": pooling, "top_k": None, "device": device}
    extractor = PredicateExtractor(balanced(model, model[4], X), **options).fit(X)
    found = neuron_effects(extractor, torch.utils.data.TensorDataset(X))
    assert (found[["lost", "gained", "lost_all"]] == 1).all(axis=None)


def test_a_transformer_is_edited_only_where_it_is_pooled():
    texts, tokenizer = sentences(60), word_tokenizer()
    model = tiny_bert(tokenizer, texts)
    last, first = (
        PredicateExtractor(model, tokenizer=tokenizer, layer=n).fit(texts) for n in (2, 1)
    )
    assert (neuron_effects(last, texts)["lost_all"] == 1).all()

    # By hand: the first token of one text, with the other tokens of another.
    texts = [texts[list(first.network_predictions(texts)).index(c)] for c in ("down", "up")]
    own, donors = (torch.tensor(first.activations(order)) for order in (texts, texts[::-1]))
    found = first._predicate_set.query_patched(first._predicate_set.prepare(texts), donors.numpy())
    for row, text in enumerate(texts):
        states = model.bert.encoder.layer[0](
            model.bert.embeddings(torch.tensor([tokenizer(text).input_ids]))
        )
        torch.testing.assert_close(states[0, 0], own[row])
        states[0, 0] = donors[row]
        logits = model.classifier(model.bert.pooler(model.bert.encoder.layer[1](states)))
        assert found.values[row] == pytest.approx(logits[0].tolist(), abs=1e-5)


@pytest.mark.parametrize("kind", ["gpt2", "albert"])
def test_a_last_token_and_a_block_that_is_reused(kind):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = AutoConfig.for_model(kind, vocab_size=32, initializer_range=0.5, **sizes)
    model, texts = AutoModelForSequenceClassification.from_config(config), sentences(60)
    extractor = PredicateExtractor(model, tokenizer=word_tokenizer(), top_k=None)
    middle = np.median(
        np.concatenate(
            [
                model.eval()(torch.tensor([ids])).logits[:, 0].detach()
                for ids in word_tokenizer()(texts).input_ids
            ]
        )
    )
    extractor.set_params(target=Bands([middle + 1e-4], output=0)).fit(texts)
    assert (neuron_effects(extractor, texts)[["lost", "gained"]] == 1).all(axis=None)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.GRU(2, 4, batch_first=True), nn.Linear(4, 2)

    def forward(self, x):
        return self.head(self.rnn(x)[1][0])


def test_a_tensor_that_the_network_ignores_is_refused():
    torch.manual_seed(0)
    model, X = Recurrent(), torch.randn(41, 5, 2)
    extractor = PredicateExtractor(balanced(model, model.head, X), layer="rnn").fit(X)
    with pytest.raises(ValueError, match="does not read this tensor"):
        neuron_effects(extractor, X)
    extractor.set_params(layer="head:input").fit(X)
    assert (neuron_effects(extractor, X)["lost_all"] == 1).all()


def test_bands_print_as_intervals_and_are_still_found_by_number():
    extractor = PredicateExtractor(voting([1, 1]), top_k=2, target=Bands([0])).fit(SIGNS)
    found = neuron_effects(extractor, SIGNS)
    assert found.index.tolist() == [0, 1]
    for shown in (str(found), str(found["lost"].round(2)), found._repr_html_()):
        assert "[0, inf)" in shown


def test_the_model_is_left_as_found_even_after_a_failure():
    X = torch.randn(201, 4, generator=torch.Generator().manual_seed(0))
    model = mlp(4, 8, 2)
    extractor = PredicateExtractor(balanced(model, model[2], X).train(), top_k=2).fit(X)
    before, calls = model(X), []
    found = neuron_effects(extractor, X, random_state=0)
    workers = PredicateExtractor(model, top_k=2, n_jobs=2, batch_size=16).fit(X)
    assert neuron_effects(workers, X, random_state=0).equals(found)

    def fail_later(*_):
        calls.append(1)
        if len(calls) > 3:
            raise KeyboardInterrupt

    with model[2].register_forward_hook(fail_later), pytest.raises(KeyboardInterrupt):
        neuron_effects(extractor, X)
    assert model.training
    assert not any(one._forward_hooks or one._forward_pre_hooks for one in model.modules())
    assert torch.equal(model(X), before)
    with pytest.raises(ValueError, match="all 1 rows one class"):
        neuron_effects(extractor, X[:1])
