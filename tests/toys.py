"""Small networks whose answers are known, and data for them."""

import os
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import torch
from sklearn.pipeline import make_pipeline
from torch import nn

from neurologic import DNFRuleLearner, PredicateExtractor

FILLER = ["the", "film", "was", "very", "long", "and", "we", "saw", "it", "today", "good", "plot"]


def mlp(*sizes, seed=0):
    torch.manual_seed(seed)
    layers = []
    for fan_in, fan_out in zip(sizes, sizes[1:], strict=False):  # noqa: RUF007
        layers += [nn.Linear(fan_in, fan_out), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def identity_network():
    """Class 1 where its single input is positive. The hidden layer is (relu(x), relu(-x))."""
    network = mlp(1, 2, 2)
    weights = {
        "0.weight": torch.tensor([[1.0], [-1.0]]),
        "0.bias": torch.zeros(2),
        "2.weight": torch.tensor([[0.0, 1.0], [1.0, 0.0]]),
        "2.bias": torch.zeros(2),
    }
    network.load_state_dict(weights)
    return network


class Planted:
    """A preprocessor that hands identity_network the verdict of a known rule."""

    def __init__(self, rule):
        self.rule = rule

    def __call__(self, rows):
        return np.where(np.asarray(self.rule(rows)), 1.0, -1.0)[:, None]


def planted_pipeline(rule, *steps, **options):
    extractor = PredicateExtractor(identity_network(), preprocessor=Planted(rule), **options)
    return make_pipeline(extractor, DNFRuleLearner(random_state=0), *steps)


def uniform_table(n_rows=1000, columns="abcde", seed=0):
    values = np.random.default_rng(seed).uniform(-1, 1, (n_rows, len(columns)))
    return pd.DataFrame(values, columns=list(columns))


def a_and_b(rows):
    return (rows["a"] > 0) & (rows["b"] > -0.5)


def first_is_positive(records):
    return [record["a"] > 0 for record in records]


def kind_or_gap(rows):
    return (rows["kind"] == "x") | rows["d"].isna()


def sum_and_product(rows):
    return (rows["a"] + rows["b"] > 0.5) | (rows["c"] * rows["d"] > 0.2)


def has_either(texts):
    return [not {"awful", "plot", "long"}.isdisjoint(text.split()) for text in texts]


def as_pixels(image):
    return torch.tensor(np.array(image)).movedim(-1, 0) / 255


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


def sentences(count=120, seed=0, trigger="awful"):
    """Random filler, with the trigger once in every third sentence."""
    rng = np.random.default_rng(seed)
    texts = []
    for index in range(count):
        words = rng.choice(FILLER, rng.integers(3, 9)).tolist()
        if index % 3 == 0:
            words.insert(rng.integers(len(words) + 1), trigger)
        texts.append(" ".join(words))
    return texts


def word_tokenizer(max_length=64):
    """A BERT-style tokenizer that needs no download. It splits "awful" in two."""
    from transformers import BertTokenizer

    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    vocabulary = {
        token: i for i, token in enumerate([*special, "aw", "##ful", "#", "but", *FILLER])
    }
    return BertTokenizer(vocab=vocabulary, do_lower_case=True, model_max_length=max_length)


class TriggerNet(nn.Module):
    """Class 1 where any of some token ids occurs."""

    def __init__(self, triggers):
        super().__init__()
        self.register_buffer("triggers", torch.tensor(sorted(triggers)))
        self.body = identity_network()

    def forward(self, input_ids):
        return self.body(torch.isin(input_ids, self.triggers).any(1, keepdim=True) * 2.0 - 1)


def trigger_pipeline(*steps, tokenizer=None, trigger="awful", **options):
    tokenizer = tokenizer or word_tokenizer()
    forms = (trigger, f" {trigger}", trigger.title(), f" {trigger.title()}")
    ids = {tokenizer(form, add_special_tokens=False)["input_ids"][-1] for form in forms}
    extractor = PredicateExtractor(
        TriggerNet(ids), tokenizer=tokenizer, class_names=["fine", "bad"], **options
    )
    return make_pipeline(extractor, DNFRuleLearner(random_state=0), *steps)


def tiny_bert(tokenizer, texts):
    """A random two-block classifier, with its bias set to split the texts evenly."""
    from transformers import BertConfig, BertForSequenceClassification

    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=len(tokenizer),
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
        initializer_range=0.3,
        id2label={0: "down", 1: "up"},
    )
    model = BertForSequenceClassification(config).eval()
    with torch.no_grad():
        logits = torch.cat(
            [model(torch.tensor([ids])).logits for ids in tokenizer(texts).input_ids]
        )
        model.classifier.bias[1] -= (logits[:, 1] - logits[:, 0]).quantile(0.51)
    return model


class Parsed(HTMLParser):
    """The tags of some markup, and the text that a reader sees."""

    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(markup)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.text += " " if tag in ("td", "dd") else ""

    def handle_data(self, data):
        self.text += data


class Witness:
    """Rides on the model, and leaves a file for each process that unpickles it.

    If ``fatal``, the first of those to run the model dies.
    """

    def __init__(self, folder, fatal=False):
        self.folder, self.fatal, self.home = folder, fatal, os.getpid()

    def __setstate__(self, state):
        vars(self).update(state)
        with open(self.folder / f"arrived-{os.getpid()}", "a") as file:
            file.write("x")

    def __call__(self, *_):
        if self.fatal and os.getpid() != self.home:
            try:
                (self.folder / "died").touch(exist_ok=False)
            except FileExistsError:
                return
            os._exit(1)


class Adding(nn.Module):
    """Its logit for class 1 is the sum of some words' weights. ``count`` is its preprocessor."""

    def __init__(self, weights, start=0.0):
        super().__init__()
        self.words, self.start, self.body = list(weights), start, identity_network()
        self.register_buffer("weights", torch.tensor(list(weights.values()), dtype=torch.float32))

    def count(self, texts):
        return np.array([[word in text.split() for word in self.words] for text in texts], "f4")

    def forward(self, counts):
        return self.body((counts @ self.weights + self.start)[:, None])
