"""Layers and their axes, each against the same tensor pooled by hand.

Sizes are equal wherever they can be, so that no axis gives itself away by its size.
"""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pack_sequence

from neurologic import PredicateExtractor, list_layers
from neurologic.models.runtime.hooks import first_values

pytestmark = pytest.mark.filterwarnings("error:Could not tell", "ignore:.*(sorted order|nested)")
N = 6
generator = torch.Generator().manual_seed(0)
IMAGES = torch.randn(N, N, N, N, generator=generator)
SIGNALS = torch.randn(N, N, N, generator=generator)
LENGTHS = torch.tensor([3, 6, 1, 4, 6, 2])
IDS = torch.randint(1, 9, (N, N), generator=generator) * (torch.arange(N) < LENGTHS[:, None])
Y = np.arange(N) % 2


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


class Net(nn.Module):
    """A module from named parts and a function of it and its input."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def read(model, rows, **options):
    return torch.tensor(PredicateExtractor(model, **options).fit(rows, Y).activations(rows))


def tapped(body, **parts):
    """Return a model whose layer "tap" is the result of ``body``, and that result's function."""
    model = Net(lambda m, x: m.tap(body(m, x)).sum() * 0 + x.reshape(len(x), -1)[:, :2].float())
    for name, part in {**parts, "tap": nn.Identity()}.items():
        setattr(model, name, part)
    return model.eval(), lambda x: body(model, x)


def conv(kind=nn.Conv2d, outputs=N):
    return kind(N, outputs, 3, padding=1)


def negative_norm():
    norm = nn.BatchNorm2d(N)
    norm.weight.data[::2] = -1
    return norm


class OwnConvolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.kernel = nn.Parameter(torch.randn(N, N, 3, 3))

    def forward(self, x):
        return functional.conv2d(x, self.kernel, padding=1)


# name: (rows, the layer's tensor, its parts, the tensor as (rows, positions, neurons))
AXES = {
    "channels first": (
        IMAGES,
        lambda m, x: m.b(m.a(x)).relu(),
        lambda: {"a": conv(), "b": negative_norm()},
        lambda z: z.flatten(2).mT,
    ),
    "channels last, and normalised": (
        IMAGES,
        lambda m, x: m.b(m.a(x).permute(0, 2, 3, 1)),
        lambda: {"a": conv(), "b": nn.LayerNorm(N)},
        lambda z: z.flatten(1, 2),
    ),
    "a linear layer, moved back": (
        IMAGES,
        lambda m, x: x + 1e-3 * m.b(m.a(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2),
        lambda: {"a": conv(), "b": nn.Linear(N, N)},
        lambda z: z.flatten(2).mT,
    ),
    "patches as tokens": (
        IMAGES,
        lambda m, x: m.a(x).flatten(2).mT,
        lambda: {"a": conv(outputs=N * N)},
        lambda z: z,
    ),
    "transposed": (
        IMAGES,
        lambda m, x: m.a(x).relu(),
        lambda: {"a": conv(nn.ConvTranspose2d)},
        lambda z: z.flatten(2).mT,
    ),
    "one channel": (
        IMAGES,
        lambda m, x: functional.max_pool2d(m.a(x), 2),
        lambda: {"a": conv(outputs=1)},
        lambda z: z.flatten(2).mT,
    ),
    "joined branches": (
        IMAGES,
        lambda m, x: torch.cat([m.a(x), m.b(x)], 1),
        lambda: {"a": conv(outputs=3), "b": conv(outputs=3)},
        lambda z: z.flatten(2).mT,
    ),
    "the user's own convolution": (
        IMAGES,
        lambda m, x: m.a(x).tanh(),
        lambda: {"a": OwnConvolution()},
        lambda z: z.flatten(2).mT,
    ),
    "embedded, for a convolution": (
        IDS,
        lambda m, x: m.a(x).mT,
        lambda: {"a": nn.Embedding(9, N)},
        lambda z: z.mT,
    ),
    "sequence first": (
        SIGNALS,
        lambda m, x: m.a(x.transpose(0, 1)),
        lambda: {"a": nn.Linear(N, N)},
        lambda z: z.transpose(0, 1),
    ),
    "two steps first": (
        SIGNALS[:, :2],
        lambda m, x: m.a(x.transpose(0, 1))[0],
        lambda: {"a": nn.GRU(N, 2)},
        lambda z: z.transpose(0, 1),
    ),
    "sequence first, moved back": (
        SIGNALS,
        lambda m, x: m.a(x.transpose(0, 1))[0].permute(1, 2, 0),
        lambda: {"a": nn.LSTM(N, N)},
        lambda z: z.mT,
    ),
    "attention heads": (
        SIGNALS,
        lambda m, x: m.a(x).unflatten(2, (N, N)).transpose(1, 2),
        lambda: {"a": nn.Linear(N, N * N)},
        lambda z: z.transpose(1, 2).flatten(2),
    ),
    "frames folded into the batch": (
        IMAGES,
        lambda m, x: m.a(x.flatten(0, 1)),
        lambda: {"a": conv(nn.Conv1d)},
        lambda z: z.unflatten(0, (N, N)).mT.flatten(1, 2),
    ),
    "steps folded, time first": (
        SIGNALS,
        lambda m, x: m.a(x.transpose(0, 1).flatten(0, 1)),
        lambda: {"a": nn.Linear(N, 2)},
        lambda z: z.unflatten(0, (N, N)).transpose(0, 1),
    ),
}


@pytest.mark.parametrize("case", AXES)
@pytest.mark.parametrize("pooling", [None, "max"])
def test_axes(case, pooling):
    rows, body, parts, arrange = AXES[case]
    model, values = tapped(body, **parts())
    arranged = arrange(values(rows))
    expected = arranged.amax(1) if pooling else arranged.mean(1)
    torch.testing.assert_close(read(model, rows, layer="tap", pooling=pooling), expected)


def patched_and_read(model, rows, layer, after, pooling):
    """Set every other neuron at one place, and pool what the next place then holds."""
    extractor = PredicateExtractor(model, layer=layer, pooling=pooling).fit(rows, Y)
    predictor, own = PredicateExtractor(model, layer=after, pooling=pooling).fit(rows, Y), []
    expected = extractor.activations(rows)
    new = np.full_like(expected, np.nan)
    new[:, ::2] = expected[:, ::2] = expected[::-1, ::2].copy()
    predicate_set, place = extractor._predicate_set, predictor._predicate_set.layer
    network = predicate_set.predictor.network

    def pool_it(module, inputs, output):
        own.append(network.pooled(rows, N, first_values(output), place))

    with model.get_submodule(after).register_forward_hook(pool_it):
        predicate_set.query_patched(predicate_set.prepare(rows), new)
    torch.testing.assert_close(own[-1], torch.tensor(expected))


@pytest.mark.parametrize("case", AXES)
@pytest.mark.parametrize("pooling", ["first", "last", "mean", "max"])
def test_a_patch_reaches_the_neurons_that_were_read(case, pooling):
    rows, body, parts, _ = AXES[case]
    patched_and_read(tapped(body, **parts())[0], rows, "tap:input", "tap", pooling)


def test_an_axis_that_cannot_be_found_is_refused():
    model, _ = tapped(lambda _, x: x * 2)
    with pytest.raises(ValueError, match=r"Cannot tell which axis.*Choose a layer"):
        read(model, SIGNALS, layer="tap")


def test_the_positions_that_a_mixer_mixes_are_not_its_neurons():
    parts = {"tokens": nn.Linear(4, 4), "channels": nn.Linear(N, N), "head": nn.Linear(N, 2)}
    model = Net(lambda m, x: m.head(m.channels(x + m.tokens(x.mT).mT).mean(1)), **parts)
    rows = SIGNALS[:, :4]
    expected = (rows + model.tokens(rows.mT).mT).mean(1)
    torch.testing.assert_close(read(model, rows, layer=1), expected)


def test_a_norm_of_the_raw_input():
    model = nn.Sequential(nn.BatchNorm2d(N), nn.Flatten(), nn.Linear(N**3, 2)).eval()
    torch.testing.assert_close(read(model, IMAGES, layer="0"), model[0](IMAGES).mean((2, 3)))


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
@pytest.mark.parametrize("after", [nn.Identity(), nn.GroupNorm(2, N), nn.ZeroPad2d((-1, 1, 0, 0))])
def test_a_flattened_map_is_pooled_by_channel(order, after):
    parts = {"a": conv(), "after": after, "head": nn.Linear(N**3, 2)}
    model = Net(lambda m, x: m.head(m.after(m.a(x)).relu().permute(order).flatten(1)), **parts)
    expected = after(model.a(IMAGES)).relu().mean((2, 3))
    torch.testing.assert_close(read(model, IMAGES), expected)


@pytest.mark.parametrize(
    "features",
    [
        lambda m, x: torch.cat([m.a(x).amax(2), m.b(x).amax(2)], 1),
        lambda m, x: torch.stack([m.a(x).amax(2), m.b(x).amax(2)], 2).flatten(1),
        lambda m, x: torch.cat([pool(m.a(x), 2) for pool in (torch.mean, torch.amax)], 1),
        lambda m, x: (m.c(x) * m.gate(m.c(x)).sigmoid()).mean(2),
    ],
    ids=["branches", "stacked branches", "statistics", "gated"],
)
def test_what_is_pooled_already_is_not_taken_for_a_flattened_map(features):
    parts = {name: conv(nn.Conv1d, 4) for name in "ab"} | {"c": conv(nn.Conv1d, 8)}
    parts |= {"gate": nn.Conv1d(8, 1, 1), "head": nn.Linear(8, 2)}
    model = Net(lambda m, x: m.head(features(m, x)), **parts)
    torch.testing.assert_close(read(model, SIGNALS), features(model, SIGNALS))


POOLS = {
    "first": lambda z: z[0],
    "last": lambda z: z[-1],
    "mean": lambda z: z.mean(0),
    "max": lambda z: z.amax(0),
}


def recurrent(function):
    parts = {"embed": nn.Embedding(9, N), "rnn": nn.GRU(N, N), "head": nn.Linear(N, 2)}
    return Net(function, **parts)


def packing(m, x):
    packed = pack_padded_sequence(m.embed(x), (x > 0).sum(1), True, enforce_sorted=False)
    return m.head(m.rnn(packed)[1][0])


def sorting(m, x):
    lengths, order = (x > 0).sum(1).sort(descending=True)
    packed = pack_padded_sequence(m.embed(x[order]), lengths, True)
    return m.head(m.rnn(packed)[1][0])[order.argsort()]


def each_alone(model, pooling):
    steps = (model.rnn(model.embed(row[row > 0]))[0] for row in IDS)
    return torch.stack([POOLS[pooling](one) for one in steps])


@pytest.mark.parametrize("pooling", POOLS)
def test_packed_sequences_are_pooled_without_their_padding(pooling):
    model = recurrent(packing)
    found = read(model, IDS, layer="rnn", pooling=pooling)
    torch.testing.assert_close(found, each_alone(model, pooling))


def test_a_model_that_sorts_its_batch_is_run_row_by_row():
    model = recurrent(sorting)
    with pytest.warns(UserWarning, match="one row at a time"):
        found = read(model, IDS)
    torch.testing.assert_close(found, each_alone(model, "last"))


def test_a_preprocessor_may_pack():
    model = recurrent(lambda m, x: m.head(m.rnn(x._replace(data=m.embed(x.data)))[1][0]))

    def pack(rows):
        return pack_sequence([row[row > 0] for row in rows], enforce_sorted=False)

    found = read(model, IDS, layer="rnn", preprocessor=pack)
    torch.testing.assert_close(found, each_alone(model, "mean"))


def encoder():
    block = nn.TransformerEncoderLayer(N, 2, N, batch_first=True)
    return Net(
        lambda m, x: m.head(m.encoder(m.embed(x), src_key_padding_mask=x == 0)[:, 0]),
        embed=nn.Embedding(9, N),
        encoder=nn.TransformerEncoder(block, 2),
        head=nn.Linear(N, 2),
    ).eval()


@pytest.mark.parametrize("pooling", POOLS)
def test_nested_sequences_are_pooled_without_their_padding(pooling):
    model = encoder()
    alone = (model.encoder.layers[0](model.embed(row[row > 0])) for row in IDS)
    expected = torch.stack([POOLS[pooling](one) for one in alone])
    torch.testing.assert_close(
        read(model, IDS, layer="encoder.layers.0", pooling=pooling), expected
    )


@pytest.mark.parametrize("pooling", POOLS)
def test_a_patch_reaches_packed_and_nested_rows(pooling):
    def tapped_packing(m, x):
        return m.head(
            m.rnn(m.tap(pack_padded_sequence(m.embed(x), (x > 0).sum(1), True, False)))[1][0]
        )

    model = recurrent(tapped_packing)
    model.tap = nn.Identity()
    patched_and_read(model, IDS, "tap:input", "tap", pooling)
    model = encoder()
    model.encoder.layers[1].forward = lambda x, **_: x
    patched_and_read(model, IDS, "encoder.layers.0", "encoder.layers.1", pooling)


def tabular():
    return Net(
        lambda m, x: m.head(m.a(torch.cat([t(x[:, j]) for j, t in enumerate(m.tables)], 1))),
        tables=nn.ModuleList(nn.Embedding(9, 2) for _ in range(3)),
        a=nn.Sequential(nn.Linear(6, 5), nn.ReLU()),
        head=nn.Linear(5, 2),
    )


def test_category_embeddings_are_read_and_not_their_ids():
    model = tabular()
    assert list_layers(model)["name"].tolist() == ["tables.0", "tables.1", "a.0:input", "a.1"]
    torch.testing.assert_close(read(model, IDS, layer=2), model.tables[1](IDS[:, 1]))


def positional():
    def function(m, x):
        z = m.place(torch.arange(N)) + m.word(x) + m.kind(x % 2)
        return m.head(m.attend(query=z, key=z, value=z)[0].mean(1))

    tables = {name: nn.Embedding(9, 4) for name in ("place", "word", "kind")}
    attend = nn.MultiheadAttention(4, 2, batch_first=True)
    return Net(function, **tables, attend=attend, head=nn.Linear(4, 2))


def looping():
    def function(m, x):
        state = None
        for step in m.embed(x).unbind(1):
            state = m.cell(step, state)
        return m.head(state)

    return Net(function, embed=nn.Embedding(9, 4), cell=nn.GRUCell(4, 5), head=nn.Linear(5, 2))


def with_a_spare():
    parts = {"a": nn.Embedding(9, 4), "spare": nn.Linear(4, 4), "head": nn.Linear(4, 2)}
    return Net(lambda m, x: m.head(m.a(x).mean(1)), **parts)


def two_towers():
    def function(m, x):
        signals = x[:, None].float()
        return m.head(m.a(signals).mean(2) + m.b(signals).mean(2))

    return Net(function, a=nn.Conv1d(1, 3, 2), b=nn.Conv1d(1, 3, 3), head=nn.Linear(3, 2))


@pytest.mark.filterwarnings("ignore:.*(last run|than it defines)")
@pytest.mark.parametrize(
    ("build", "widths"),
    [
        (tabular, [2, 2, 6, 5]),
        (positional, [4, 4, 4, 4]),
        (looping, [4, 5]),
        (with_a_spare, [4, 4]),
        (two_towers, [1, 3]),
        (encoder, [N, N, N]),
        (lambda: recurrent(packing), [N, N]),
    ],
)
def test_every_listed_layer_reads(build, widths):
    model = build()
    listed = list_layers(model).index
    assert [read(model, IDS, layer=number).shape[1] for number in listed] == widths


def test_a_layer_that_runs_many_times_gives_its_last_run_or_the_one_named():
    model = looping()
    with pytest.warns(UserWarning, match="ran 6 times.*'cell:input:1'"):
        torch.testing.assert_close(read(model, IDS, layer=1), model.embed(IDS[:, -1]))
    torch.testing.assert_close(read(model, IDS, layer="cell:input:2"), model.embed(IDS[:, 1]))


def test_numbers_follow_the_order_of_running():
    parts = {"head": nn.Linear(5, 2), "two": nn.Linear(4, 5), "one": nn.Linear(N, 4)}
    model, rows = Net(lambda m, x: m.head(m.two(m.one(x).relu()).relu()), **parts), SIGNALS[0]
    expected = model.two(model.one(rows).relu()).relu()
    torch.testing.assert_close(read(model, rows), expected)
    with pytest.warns(UserWarning, match="layer=2 reads 'head:input'"):
        torch.testing.assert_close(read(model, rows, layer=2), expected)


@pytest.mark.parametrize("size", [1, 3, None])
def test_a_model_that_takes_one_size_of_batch(size):
    state = torch.zeros(1, size or N, N)
    model = recurrent(lambda m, x: m.head(m.rnn(m.embed(x.view(size or N, -1).T), state)[0][-1]))
    expected = model.rnn(model.embed(IDS.T))[0].mean(0)
    torch.testing.assert_close(read(model, IDS, layer="rnn", batch_size=size), expected)


def test_a_first_row_that_cannot_run_alone():
    def pad(rows):
        return nn.utils.rnn.pad_sequence(rows, batch_first=True)[:, None]

    model = Net(lambda m, x: m.head(m.a(x).amax(2)), a=nn.Conv1d(1, 4, 3), head=nn.Linear(4, 2))
    rows = [torch.arange(float(length)) for length in range(1, N + 1)]
    torch.testing.assert_close(read(model, rows, preprocessor=pad), model.a(pad(rows)).amax(2))


def test_a_last_batch_of_one_row_that_is_squeezed():
    parts = {"a": conv(outputs=4), "head": nn.Linear(4, 2)}
    model = Net(lambda m, x: m.head(m.a(x).mean((2, 3), keepdim=True).squeeze()), **parts)
    torch.testing.assert_close(read(model, IMAGES, batch_size=5), model.a(IMAGES).mean((2, 3)))


def test_an_adapter_is_part_of_its_layer():
    def adapted(inputs, outputs):
        parts = {"down": nn.Linear(inputs, 2), "up": nn.Linear(2, outputs)}
        base = nn.Linear(inputs, outputs)
        return Net(lambda m, x: m.base_layer(x) + m.up(m.down(x)), base_layer=base, **parts)

    model = nn.Sequential(adapted(N, 5), nn.ReLU(), adapted(5, 2))
    assert list_layers(model)["name"].tolist() == ["1"]
    torch.testing.assert_close(read(model, SIGNALS[0]), model[:2](SIGNALS[0]))


def test_rows_of_unequal_length_in_one_axis_are_refused():
    model, _ = tapped(lambda m, x: m.a(x[x > 0]), a=nn.Embedding(9, 4))
    with pytest.raises(ValueError, match="not one entry per row"):
        read(model, IDS, layer="tap")


def test_channels_of_a_functional_convolution_are_known_by_the_heads_width():
    kernel, signals = torch.randn(4, 2, 3), torch.randn(len(SIGNALS), 2, 12)

    def forward(model, x):
        return model.head(model.relu(nn.functional.conv1d(x, kernel)).mean(-1))

    model = Net(forward, relu=nn.ReLU(), head=nn.Linear(4, 2))
    expected = nn.functional.conv1d(signals, kernel).relu().mean(-1)
    torch.testing.assert_close(read(model, signals, layer="relu"), expected)
