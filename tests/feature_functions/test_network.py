"""The fast forward pass, backward pass and optimiser against torch's ordinary ones."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.nn.functional import conv1d, pad
from torch.testing import assert_close

from neurologic.feature_functions.cnn.network import ConvolutionalNetwork
from neurologic.feature_functions.cnn.optimizer import LazyAdadelta

IDS = torch.tensor(
    [[3, 4, 3, 9, 2, 5, 7], [6, 0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 0, 0], [8, 8, 8, 2, 0, 0, 0]]
)


@pytest.fixture
def network():
    rng = np.random.default_rng(0)
    network = ConvolutionalNetwork(np.zeros((10, 6), "float32"), 3, rng).double()
    for parameter in network.parameters():
        parameter.data = torch.tensor(rng.normal(size=parameter.shape))
    network.embedding.weight.data[0] = 0
    return network


def plain_forward(network, word_ids):
    kernels = [
        taps.view(-1, 100, 6).permute(1, 2, 0) for taps in network.taps.split([300, 400, 500])
    ]
    features = []
    for row in word_ids:
        sentence = pad(network.embedding(row[row != 0]).T, (4, 4))
        features.append(torch.cat([conv1d(sentence, kernel).amax(1) for kernel in kernels]))
    return network.head((torch.stack(features) + network.bias).relu())


def test_logits_and_gradients_equal_those_of_conv1d(network):
    fast, plain = network(IDS), plain_forward(network, IDS)
    assert_close(fast, plain)
    gradients = [torch.autograd.grad(z.sin().sum(), network.parameters()) for z in (fast, plain)]
    for found, expected in zip(*gradients, strict=True):
        assert_close(found.to_dense(), expected.to_dense())


def test_padding_and_batch_mates_do_not_matter(network):
    alone = torch.cat([network(row[row != 0][None]) for row in IDS])
    assert_close(network(pad(IDS, (0, 9))), alone)


def test_lazy_adadelta_takes_the_steps_of_torchs(network):
    dense = deepcopy(network)
    dense.embedding.sparse = False
    lazy, reference = LazyAdadelta(), torch.optim.Adadelta(dense.parameters(), rho=0.95)
    start = network.embedding.weight.detach().clone()
    for row in [0, 1, 1, 2, 3, 1, 1, 1, 0, 3]:  # words sit out several steps, then return
        for module in (network, dense):
            module(IDS[[row]]).logsumexp(1).backward()
        lazy.step(network)
        lazy = lazy.to(torch.device("cpu"))
        reference.step()
        reference.zero_grad()
    assert not torch.allclose(network.embedding.weight, start, atol=1e-3)
    assert_close(network.state_dict(), dense.state_dict())
