"""Rows and models as people have them give what plain tensors and modules give."""

import io
import itertools

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
)
from toys import mlp, sentences, tiny_bert, word_tokenizer

from neurologic import DecisionTreeGrounder, DNFRuleLearner, PredicateExtractor
from neurologic.models.adapters.datasets import as_rows
from neurologic.models.adapters.images import images_among, open_image
from neurologic.models.adapters.items import taken_by

pytestmark = pytest.mark.filterwarnings("ignore:.*sorted order")
X = torch.randn(300, 4, generator=torch.Generator().manual_seed(0))
Y = torch.arange(300) % 2
TEXTS = sentences(30)
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def read(model, rows, n_rows=300, **options):
    return torch.tensor(
        PredicateExtractor(model, **options).fit(rows, Y[:n_rows]).activations(rows)
    )


class Items(torch.utils.data.Dataset):
    def __init__(self, make, length=300):
        self.make, self.length, self.n_read = make, length, 0

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.n_read += 1
        return self.make(index)


class Stream(IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


@pytest.mark.parametrize(
    "data",
    [
        TensorDataset(X),
        TensorDataset(X, Y),
        TensorDataset(X, torch.ones(300, 4)),  # labels of a multilabel task
        DataLoader(TensorDataset(X, Y), batch_size=7, shuffle=True, drop_last=True),
        Items(lambda i: (X[i].numpy(), "cat", i)),
        Items(lambda i: {"image": X[i], "label": 1, "file": "a.png"}),
        Stream(),
        DataLoader(Stream(), batch_size=5),
    ],
)
def test_data_sets_and_loaders(data):
    network = mlp(4, 6, 2)
    torch.testing.assert_close(read(network, data), network[:2](X))


def test_a_preprocessor_gets_the_inputs_alone_and_workers_read_for_themselves():
    network = mlp(4, 6, 2)
    found = read(network, TensorDataset(X, Y), preprocessor=torch.neg, n_jobs=2)
    torch.testing.assert_close(found, network[:2](-X))


class Drawing(Sampler):
    def __init__(self, draw):
        self.draw, self.indices = draw, range(300)

    def __iter__(self):
        return iter(self.draw())


class HeldOut(RandomSampler):
    def __iter__(self):
        return (row for row in super().__iter__() if row in (2, 5, 9))


class FirstBatch(BatchSampler):
    def __iter__(self):
        yield next(super().__iter__())


@pytest.mark.parametrize(
    "options",
    [
        {"sampler": WeightedRandomSampler(np.isin(range(300), [2, 5, 9]).tolist(), 2)},
        {"sampler": SubsetRandomSampler(torch.tensor([9, 2, 5])), "drop_last": True},
        {"sampler": Drawing(lambda: np.array([5, 9, 2, 2]))},
        {"sampler": HeldOut(X)},
        {"batch_sampler": Drawing(lambda: [torch.tensor([9, 2]), [5]])},
        {"batch_sampler": FirstBatch([9, 2, 5, 7], 3, False)},
        {"sampler": SubsetRandomSampler([9, 2, 5])},
        {"sampler": [9, 2, 5]},
        {"batch_sampler": [[9, 2], [5]]},
        {"batch_sampler": BatchSampler(SubsetRandomSampler([9, 2, 5]), 2, False)},
    ],
)
def test_a_loader_of_some_rows_gives_those_in_order(options):
    network, loader = mlp(4, 6, 2), DataLoader(TensorDataset(X, Y), **options)
    torch.testing.assert_close(read(network, loader, 3), network[:2](X[[2, 5, 9]]))


@pytest.mark.parametrize(
    "sampler",
    [DistributedSampler(X, 3, 1), SequentialSampler(range(40)), RandomSampler(range(40))],
)
def test_the_rows_are_those_that_the_loader_gives(sampler):
    loader = DataLoader(TensorDataset(torch.arange(300), Y), 8, sampler=sampler)
    given = torch.cat([rows for rows, _ in loader])
    assert as_rows(loader).copy().tolist() == sorted(given.tolist())


@pytest.mark.parametrize(
    ("sampler", "message"),
    [
        (Drawing(itertools.combinations(range(9), 3).__next__), "other rows on each pass"),
        (Drawing(lambda: itertools.cycle([1, 2])), "does not come to an end"),
        (Drawing(lambda: [(224, 1)]), "not a row's position"),
        (iter(range(9)), "only once"),
    ],
)
def test_a_sampler_with_no_fixed_rows_is_refused(sampler, message):
    with pytest.raises(ValueError, match=rf"{message}.*Subset"):
        as_rows(DataLoader(TensorDataset(X), sampler=sampler))


class Stepped(DataLoader):
    def __init__(self, data, step, **options):
        super().__init__(data, 7, **options)
        self.step = step

    def __iter__(self):
        return self.step(super().__iter__())


def test_a_loaders_own_iter_gives_the_rows():
    def doubled(batches):
        return ({"image": 2 * x[y == 0], "label": y[y == 0]} for x, y in batches)

    network, loader = mlp(4, 6, 2), Stepped(TensorDataset(X, Y), doubled)
    found = read(network, loader, 150, batch_size=9)
    torch.testing.assert_close(found, network[:2](2 * X[::2]))


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        (iter, {"shuffle": True}, "shuffle=False"),
        (itertools.cycle, {}, "more batches than its length"),
        (lambda batches: ((x.T, y) for x, y in batches), {}, "cannot be split into rows"),
        (lambda batches: (x[:, : 1 + y[0]] for x, y in batches), {}, "another shape"),
    ],
)
def test_an_own_iter_that_cannot_be_followed_is_refused(step, options, message):
    with pytest.raises(ValueError, match=rf"Stepped.*__iter__.*{message}"):
        as_rows(Stepped(TensorDataset(X, Y), step, **options))


def test_a_stream_that_shuffles_is_refused():
    class Shuffled(IterableDataset):
        def __iter__(self):
            return iter(X[torch.randperm(300)])

    with pytest.raises(ValueError, match="Turn off its shuffling"):
        as_rows(Shuffled())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda i: (X[i], X[i] > 0), r"element 2 of 2 .* 'extra'"),
        (lambda i: (X[i], 3, 1), r"element 2 of 3 .* 'extra'"),
        (lambda i: {"values": X[i], "length": 3}, "which of the keys"),
    ],
)
def test_a_part_that_may_be_an_input_is_refused(make, message):
    class Optional(Masked):
        def forward(self, x, extra=0):
            return self.body(x[:, :1] + extra)

    with pytest.raises(ValueError, match=message):
        read(Optional(), Items(make))


def test_labels_go_neither_to_a_switch_nor_to_a_loss():
    class Switched(Masked):
        def forward(self, x, features=False):
            assert features is False
            return self.body(x)

    class WithLoss(Masked):
        def forward(self, x, labels=None):
            assert labels is None
            return self.body(x)

    for model in (Switched(), WithLoss()):
        found = read(model, Items(lambda i: (X[i, :1], X[i] > 0, i)))
        torch.testing.assert_close(found, model.body[:2](X[:, :1]))


class OfDict(nn.Module):
    def __init__(self, combine):
        super().__init__()
        self.combine, self.body = combine, mlp(4, 6, 2)

    def forward(self, batch):
        return self.body(self.combine(batch))


@pytest.mark.parametrize(
    ("extra", "combine"),
    [
        ({}, lambda batch: 2 * batch["a"]),
        ({"scale": 2}, lambda batch: batch["a"] * batch.get("scale", 1)[:, None]),
        ({"b": torch.full((4,), 2.0)}, lambda batch: (lambda a, b: a * b)(**batch)),
    ],
)
def test_a_forward_that_takes_one_dict(extra, combine):
    model, data = OfDict(combine), Items(lambda i: {"a": X[i], "label": 1, "file": "f", **extra})
    assert list(taken_by(model, as_rows(data).load())) == ["a", *extra]
    torch.testing.assert_close(read(model, data), model.body[:2](2 * X))


def test_a_wrapper_gets_the_keys_that_it_hands_on():
    class Wrapper(nn.Module):
        def forward(self, x, y, **kwargs): ...

    rows = as_rows(Items(lambda i: {"x": X[i], "y": 2, "mask": X[i], "idx": i, "label": 1}))
    assert list(taken_by(Wrapper(), rows.load())) == ["x", "y", "mask"]
    assert list(taken_by(nn.DataParallel(Masked()), rows.load())) == ["x", "mask"]


@pytest.mark.parametrize(
    ("make", "is_pair"),
    [
        (lambda text: {"text": text, "text_pair": "food"}, True),
        (lambda text: ((text, "food"), 1), True),
        (lambda text: (text, "这家餐厅的菜非常好吃"), True),
        (lambda text: {"mood": "good", "text": text}, False),
        (lambda text: {"text": text, "label": 1, "label_text": "good"}, False),
    ],
)
def test_a_second_string_is_a_text_or_a_label(make, is_pair):
    rows = as_rows(Items(lambda i: make(TEXTS[i]), 30))
    assert rows.holds_pairs == is_pair
    assert [row[0] if is_pair else row for row in rows.data] == TEXTS


@pytest.mark.parametrize(
    "make",
    [
        lambda i: (TEXTS[i], "food", 1),
        lambda i: (TEXTS[i], f"{i}.txt"),
        lambda i: {"mood": "good", "review": TEXTS[i]},
    ],
)
def test_a_second_string_that_may_be_either_is_refused(make):
    with pytest.raises(ValueError, match="a pair of texts, or a text and its label"):
        as_rows(Items(make, 30))


def test_a_data_set_is_read_a_batch_at_a_time():
    data, network, seen = Items(lambda i: (X[i], 0)), mlp(4, 6, 2), []
    network.register_forward_hook(lambda *_: seen.append(data.n_read))
    PredicateExtractor(network, batch_size=10).fit(data, Y)
    assert seen[0] < 15
    assert np.diff(seen).max() == 10


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = mlp(1, 6, 2)

    def forward(self, x, mask=None, labels=None):
        assert labels is None
        return self.body((x * mask).sum(1, keepdim=True))


@pytest.mark.parametrize(
    "make",
    [
        lambda i: (X[i], X[i] > 0, 1),
        lambda i: (X[i], X[i] > 0),
        lambda i: {"mask": X[i] > 0, "x": X[i], "labels": 1, "index": i},
    ],
)
def test_several_inputs(make):
    model = Masked()
    torch.testing.assert_close(read(model, Items(make)), model.body[:2](X.relu().sum(1, True)))


def test_a_loaders_own_collate_function():
    def pad(items):
        padded = pad_sequence([x for x, _ in items], batch_first=True, padding_value=9)
        return padded, padded != 9, torch.tensor([y for _, y in items])

    model, rows = Masked(), [X[i, : 1 + i % 4] for i in range(300)]
    loader = DataLoader(Items(lambda i: (rows[i], 0)), batch_size=8, collate_fn=pad)
    sums = torch.stack([row.sum(0, True) for row in rows])
    torch.testing.assert_close(read(model, loader), model.body[:2](sums))


def test_table_rules_from_a_data_set():
    def fitted(rows):
        grounder = DecisionTreeGrounder(max_clauses=3, synthetic_rows=600, effort=0, random_state=0)
        network = mlp(4, 6, 2)
        network[2].bias.data -= network(X).mean(0).detach()
        steps = PredicateExtractor(network), DNFRuleLearner(random_state=0), grounder
        return make_pipeline(*steps).fit(rows)[-1]

    loader = DataLoader(TensorDataset(X, Y), shuffle=True)
    grounder = fitted(loader)
    assert grounder.rules_ == fitted(X).rules_
    assert grounder.score(loader, Y) == grounder.score(X, Y)


@pytest.mark.parametrize(
    "convert",
    [
        list,
        np.array,
        lambda pairs: pd.DataFrame(pairs, columns=["premise", "hypothesis"]),
        lambda pairs: [{"text_pair": b, "text": a} for a, b in pairs],
        DataLoader,
        lambda pairs: Items(lambda i: (*pairs[i], 1), 30),
        lambda pairs: Items(lambda i: (pairs[i], 1), 30),
        lambda pairs: Items(lambda i: {"a": pairs[i][0], "b": pairs[i][1], "idx": i}, 30),
    ],
)
def test_text_pairs_through_a_pipeline_object(convert):
    tokenizer, pairs = word_tokenizer(), list(zip(TEXTS, TEXTS[::-1], strict=True))
    model = tiny_bert(tokenizer, TEXTS)
    ready = transformers.pipeline("text-classification", model=model, tokenizer=tokenizer)
    states = (model.bert(**tokenizer(*pair, return_tensors="pt"))[0][0, 0] for pair in pairs)
    torch.testing.assert_close(read(ready, convert(pairs), 30), torch.stack(list(states)))


@pytest.mark.parametrize(("kind", "pooling"), [("gpt2", None), ("bert", None), ("bert", "mean")])
def test_tokenised_and_padded_texts_read_like_plain_ones(kind, pooling):
    tokenizer = word_tokenizer()
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 32}
    config = transformers.AutoConfig.for_model(kind, pad_token_id=0, **sizes)
    model = transformers.AutoModelForSequenceClassification.from_config(config)
    items = Items(lambda i: {**tokenizer(TEXTS[i]), "label": 1}, 30)
    loader = DataLoader(items, 4, collate_fn=transformers.DataCollatorWithPadding(tokenizer))
    expected = read(model, TEXTS, 30, tokenizer=tokenizer, pooling=pooling)
    torch.testing.assert_close(read(model, loader, 30, pooling=pooling), expected)


def test_texts_in_a_data_set():
    tokenizer = word_tokenizer()
    model, table = tiny_bert(tokenizer, TEXTS), datasets.Dataset.from_dict({"text": TEXTS})
    expected = read(model, TEXTS, 30, tokenizer=tokenizer)
    for rows in (table["text"], DataLoader(table), Items(lambda i: (TEXTS[i], "good"), 30)):
        assert torch.equal(read(model, rows, 30, tokenizer=tokenizer), expected)
    for rows in (table, datasets.DatasetDict(train=table)):
        with pytest.raises(TypeError, match=r"\['text'\].*Pass the column"):
            read(model, rows, 30, tokenizer=tokenizer)


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vit")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 16}
    config = transformers.ViTConfig(intermediate_size=8, patch_size=8, **sizes)
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    kind = getattr(transformers, "ViTImageProcessorPil", None) or transformers.ViTImageProcessor
    kind(size={"height": 16, "width": 16}).save_pretrained(folder)
    return folder


def test_images_in_any_mode_and_form(vit, tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(20, 24, 3), dtype=np.uint8)
    images = [Image.fromarray(noise).convert(x) for x in ("RGB", "L", "RGBA", "P", "1", "CMYK")]
    plain = [image.convert("RGB") for image in images] + [images[1].convert("RGB")]
    images.append(Image.fromarray(np.asarray(images[1]).astype(np.uint16) * 257))
    paths = [tmp_path / f"{index}.tiff" for index in range(7)]
    for image, path in zip(images, paths, strict=True):
        image.save(path)
    expected = read(vit, plain, 7)
    names, lazy = pd.Series(map(str, paths)), Items(lambda i: (images[i], 0), 7)
    for rows in (images, paths, names, lazy, Items(lambda i: {"n": i, "x": paths[i]}, 7)):
        torch.testing.assert_close(read(vit, rows, 7), expected)
    ready = transformers.pipeline("image-classification", model=str(vit))
    torch.testing.assert_close(read(ready, paths, 7), expected)
    own = {"preprocessor": ready.image_processor}
    torch.testing.assert_close(read(ready.model, paths, 7, **own), expected)

    extractor = PredicateExtractor(vit).fit(names, Y[:7])
    pixels = ready.image_processor(plain, return_tensors="pt")["pixel_values"]
    for rows in (plain, pixels):
        torch.testing.assert_close(torch.tensor(extractor.activations(rows)), expected)
    paths[3].write_bytes(b"no image")
    with pytest.raises(ValueError, match=r"Cannot read an image from .*3\.tiff"):
        extractor.transform(paths)
    with pytest.raises(ValueError, match="Pass the preprocessor"):
        read(mlp(4, 6, 2), paths, 7)


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return Image.open(file)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize(("dtype", "factor"), [(np.uint8, 1), (np.uint16, 257)])
def test_a_image_is_turned_upright_once(kind, dtype, factor, tmp_path):
    levels, exif = np.arange(6).reshape(2, 3), Image.Exif()
    exif[0x0112] = 6  # a viewer turns it clockwise
    image = Image.fromarray((levels * factor).astype(dtype))
    image.save(path := tmp_path / f"a.{kind}", exif=exif)
    given = saved(image, kind, exif=exif)
    for form in (path, given, given, open_image(path, "L")):
        assert np.asarray(open_image(form, "L")).tolist() == np.rot90(levels, -1).tolist()


@pytest.mark.parametrize(("level", "byte"), [(255, 0), (257, 1), (65535, 255)])
def test_sixteen_bits_have_one_scale(level, byte):
    dark, swapped = (Image.fromarray(np.full((2, 2), level, order)) for order in ("<u2", ">u2"))
    for image in (dark, swapped, saved(dark, "PNG"), saved(dark, "PPM")):
        assert open_image(image, "RGB").getpixel((0, 0)) == (byte,) * 3


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_a_image_with_no_fixed_white_is_refused(dtype):
    with pytest.raises(ValueError, match="no fixed value for white"):
        open_image(Image.fromarray(np.ones((2, 2), dtype)), "RGB")


@pytest.mark.filterwarnings("error")
def test_a_palette_gives_its_colours():
    image = Image.fromarray(np.uint8([[0, 1]]))
    image.putpalette([9, 8, 7, 200, 0, 0])
    given = saved(image, "PNG", transparency=bytes([0, 128]))
    assert np.asarray(open_image(given, "RGB")).tolist() == [[[9, 8, 7], [200, 0, 0]]]


def test_of_several_images_in_an_item_the_usual_key_is_read():
    first, second = ([Image.new("L", (2, 2), level)] for level in (0, 1))
    assert images_among({"outline": first, "image": second}) is second
    with pytest.raises(ValueError, match=r"several images, \['left', 'right'\]"):
        images_among({"left": first, "right": second})


def test_a_sentence_transformer_and_a_head_on_it(from_hub, tmp_path):
    from sentence_transformers import SentenceTransformer

    from_hub(transformers.AutoConfig, MINILM)
    model = SentenceTransformer(MINILM, device="cpu")
    model.max_seq_length = 8
    model.save(str(tmp_path))
    embeddings = model.encode(TEXTS)
    for given in (model, tmp_path):
        with pytest.warns(UserWarning, match="exceed the model's 8 tokens"):
            found = nn.functional.normalize(read(given, TEXTS, 30))
        torch.testing.assert_close(found, torch.tensor(embeddings))
    assert torch.equal(read(MINILM, TEXTS, 30), read(MINILM, TEXTS, 30, pooling="mean"))

    head = LogisticRegression(C=100).fit(embeddings, ["awful" in text for text in TEXTS])
    extractor = PredicateExtractor(model, target=lambda x: head.predict(x["sentence_embedding"]))
    with pytest.warns(UserWarning, match="truncated"):
        found = extractor.fit(TEXTS).network_predictions(TEXTS)
    assert found.tolist() == head.predict(embeddings).tolist()

    (tmp_path / "1_Pooling/config.json").write_text(
        '{"embedding_dimension": 384, "pooling_mode": "weightedmean"}'
    )
    with pytest.raises(ValueError, match=r"weightedmean.*Pass the nearest as pooling"):
        read(tmp_path, TEXTS, 30)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:keras")
def test_keras_is_refused_with_a_recipe_that_works(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    import keras  # which reads that variable

    keras.utils.set_random_seed(0)
    X = np.random.default_rng(0).normal(size=(200, 3)).astype("float32")
    layers = [keras.layers.Dense(8, "relu"), keras.layers.Dropout(0.5), keras.layers.Dense(2)]
    model = keras.Sequential([keras.Input((3,)), *layers])
    model.compile(keras.optimizers.Adam(0.1), keras.losses.SparseCategoricalCrossentropy(True))
    model.fit(X, X[:, 0] > 0, verbose=0)
    with pytest.raises(TypeError, match="Keras hides") as refusal:
        PredicateExtractor(model).fit(X)
    names = globals() | {"keras": keras, "model": model}
    exec(str(refusal.value).partition("\n\n")[2], names)
    extractor = names["extractor"].fit(X)
    assert (extractor.network_predictions(X) == model.predict(X, verbose=0).argmax(1)).all()
    assert np.allclose(extractor.activations(X), layers[0](X).detach().cpu(), atol=1e-6)
