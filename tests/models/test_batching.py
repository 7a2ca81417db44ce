"""A row's activations and prediction do not depend on its batch, or on how that is padded."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, TensorDataset
from toys import FILLER, identity_network, mlp, sentences, uniform_table

from neurologic import PredicateExtractor

TEXTS = sentences(30, trigger="good")
Y = np.arange(30) % 2


class Averaging(nn.Module):
    def __init__(self, padding_idx):
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.Embedding(20, 6, padding_idx=padding_idx)
        self.hidden = nn.Sequential(nn.Linear(6, 5), nn.Tanh())
        self.head = nn.Linear(5, 2)

    def forward(self, ids, attention_mask=None, lengths=None):
        is_word = (ids != 0)[..., None]
        return (self.head(self.hidden(self.embedding(ids))) * is_word).sum(1) / is_word.sum(1)


def ids_of(text):
    return torch.tensor([FILLER.index(word) + 1 for word in text.split()])


def padded(texts, side="right"):
    return pad_sequence(list(map(ids_of, texts)), batch_first=True, padding_side=side)


def with_mask(texts):
    return {"ids": padded(texts), "attention_mask": padded(texts) != 0}


def unpadded_means(model):
    with torch.no_grad():
        return torch.stack([model.hidden(model.embedding(ids_of(x))).mean(0) for x in TEXTS])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("padding_idx", "rows", "preprocessor"),
    [
        (0, TEXTS, padded),
        (0, TEXTS, lambda texts: padded(texts, "left")),
        (0, padded(TEXTS), None),
        (None, TEXTS, with_mask),
        (None, TEXTS, lambda x: {"ids": padded(x), "lengths": (padded(x) != 0).sum(1)}),
    ],
)
def test_padding_that_the_input_shows_is_not_pooled(padding_idx, rows, preprocessor):
    model = Averaging(padding_idx)
    found = PredicateExtractor(model, preprocessor=preprocessor).fit(rows, Y).activations(rows)
    np.testing.assert_allclose(found, unpadded_means(model), atol=1e-6)


def test_other_padding_is_avoided_even_if_the_training_texts_had_one_length():
    model, alike = Averaging(None), [" ".join(text.split()[:3]) for text in TEXTS]
    with pytest.warns(UserWarning, match="one row at a time"):
        extractor = PredicateExtractor(model, preprocessor=padded).fit(alike, Y)
    np.testing.assert_allclose(extractor.activations(TEXTS), unpadded_means(model), atol=1e-6)


def test_padding_by_a_loaders_collate_function():
    model = Averaging(None)
    loader = DataLoader(list(map(ids_of, TEXTS)), 4, collate_fn=lambda x: pad_sequence(x, True))
    with pytest.warns(UserWarning, match="one row at a time"):
        found = PredicateExtractor(model).fit(loader, Y).activations(loader)
    np.testing.assert_allclose(found, unpadded_means(model), atol=1e-6)


def test_scaling_by_the_batch_is_refused():
    extractor = PredicateExtractor(identity_network(), preprocessor=lambda x: x - x.mean())
    with pytest.raises(ValueError, match=r"other rows of its batch.*StandardScaler"):
        extractor.fit(uniform_table(50, "a"))


def test_a_model_that_is_random_in_any_batch_is_read():
    model = mlp(1, 4, 2)
    model[0].register_forward_hook(lambda _, __, output: output + torch.randn_like(output))
    assert (
        PredicateExtractor(model).fit(uniform_table(30, "a"), Y)._predicate_set.network().batch_size
        is None
    )


def test_a_last_part_that_may_be_lengths_or_labels_is_refused():
    class WithLengths(Averaging):
        def forward(self, ids, lengths=None):
            return super().forward(ids)

    data = TensorDataset(padded(TEXTS), (padded(TEXTS) != 0).sum(1))
    with pytest.raises(ValueError, match="is a label, or the argument 'lengths'"):
        PredicateExtractor(WithLengths(0)).fit(data, Y)
