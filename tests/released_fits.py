"""Run by a released neurologic: fit estimators of every kind, and pickle them with their answers.

Between them, the files name every class that a release can pickle. usage: released_fits.py FOLDER
"""

import pickle
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
import torch
import transformers
from PIL import Image
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, default_collate
from toys import (
    Stream,
    a_and_b,
    as_pixels,
    first_is_positive,
    has_either,
    kind_or_gap,
    mlp,
    planted_pipeline,
    sentences,
    sum_and_product,
    tiny_bert,
    trigger_pipeline,
    uniform_table,
    word_tokenizer,
)

import neurologic as nl

# Without is_hashtag, the first release crashes on these texts where pyarrow is installed.
TEMPLATES = ["exists", "at_end", "is_hashtag"]
QUICK = {"synthetic_rows": 500, "effort": 0.1, "random_state": 0}


def chain(model, *grounder, method="tree", **options):
    learner = nl.DNFRuleLearner(method=method, random_state=0)
    return make_pipeline(nl.PredicateExtractor(model, **options), learner, *grounder)


def hub_model(auto, kind, **settings):
    return auto.from_config(transformers.AutoConfig.for_model(kind, **settings)).eval()


def pipelines_of_0_1():
    """Yield (name, pipeline, rows, labels to fit on)."""
    torch.manual_seed(0)
    table, halves = uniform_table(200), np.arange(60) % 2
    last = MLPClassifier((8,), solver="lbfgs", random_state=0)
    model = make_pipeline(StandardScaler(), last).fit(table, a_and_b(table))
    yield "tree", chain(model, nl.DecisionTreeGrounder(**QUICK)), table, None
    yield "formulas", chain(model, nl.SynthesisGrounder(**QUICK), method="vote"), table, None
    yield "activations", chain(None), table.to_numpy(), a_and_b(table)

    pictures = torch.randn(60, 3, 8, 8)
    convolved = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 2))
    yield "flattened", chain(convolved, layer="3:input", pooling="max"), pictures, halves
    # The first release took this one's columns for its neurons, and its rules stand on that.
    transposed = nn.Sequential(nn.ConvTranspose2d(3, 2, 2), nn.ReLU(), nn.Flatten())
    yield "transposed", chain(transposed.append(nn.Linear(162, 2))), pictures, halves
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    for_pictures = transformers.AutoModelForImageClassification
    vit = hub_model(for_pictures, "vit", image_size=8, patch_size=4, intermediate_size=8, **sizes)
    yield "vit", chain(vit), pictures, halves
    resnet = hub_model(for_pictures, "resnet", embedding_size=4, hidden_sizes=[8], depths=[1])
    yield "resnet", chain(resnet), pictures, halves

    texts, tokenizer = sentences(60), word_tokenizer()
    words = nl.CausalTokenGrounder(templates=TEMPLATES)
    yield "bert", chain(tiny_bert(tokenizer, texts), words, tokenizer=tokenizer), texts, None
    for_texts = transformers.AutoModelForSequenceClassification
    gpt2 = hub_model(for_texts, "gpt2", vocab_size=32, **sizes)
    yield "gpt2", chain(gpt2, tokenizer=tokenizer), texts, halves
    xlnet = hub_model(for_texts, "xlnet", vocab_size=32, d_model=16, n_layer=2, n_head=2, d_inner=8)
    yield "xlnet", chain(xlnet, tokenizer=tokenizer), texts, halves

    texts = [f"{text} all-we-saw" for text in texts]
    cnn = nl.SentenceCNN([nl.a_but_b, nl.drop_words("we")], max_epochs=8, random_state=0)
    cnn.fit(texts, ["awful" in text for text in texts])
    rewrite = nl.FeatureFunctionTransformer([nl.after_contrast("yet")])
    grounder = nl.CausalTokenGrounder(templates=TEMPLATES)
    yield "cnn", make_pipeline(rewrite, *chain(cnn, grounder)), texts, None


def table_pipelines_of_0_2():
    from neurologic.targets import Bands, Groups, Threshold

    table, halves = uniform_table(200), np.arange(200) % 2
    settings = {"hidden_layer_sizes": (8,), "solver": "lbfgs", "random_state": 0}
    model = MLPClassifier(**settings).fit(table, a_and_b(table))
    tree = partial(nl.DecisionTreeGrounder, **QUICK)
    yield "threshold", chain(model, tree(), target=Threshold(0.3)), table, None
    yield "points", chain(model, method="points"), table, None
    yield "described", chain(model, tree(describe=pd.DataFrame.abs)), table, None
    counts = MLPRegressor(loss="poisson", **settings).fit(table, np.exp(table["a"]))
    yield "bands", chain(counts, tree(), target=Bands([0.8, 1.5])), table, None
    thirds = MLPClassifier(**settings).fit(table, np.digitize(table["a"], [-0.3, 0.3]))
    yield "groups", chain(thirds, target=Groups({"ends": [0, 2], "middle": [1]})), table, None
    yield "function", chain(model, target=torch.neg), table, None

    mixed = table.assign(kind=np.where(table["c"] > 0, "x", "y"), d=table["d"].where(table.e > 0))
    yield "categories", planted_pipeline(kind_or_gap, tree()), mixed, None
    yield "records", planted_pipeline(first_is_positive), table.to_dict("records"), None
    sums = nl.SynthesisGrounder(**QUICK)
    yield "sums", planted_pipeline(sum_and_product, sums), table, None

    network, values = mlp(5, 8, 2), torch.tensor(table.to_numpy("float32"))
    data = TensorDataset(values, torch.tensor(halves))
    yield "sparse", chain(network), scipy.sparse.csr_array(table.to_numpy()), halves
    yield "list", chain(network), list(values), halves
    yield "loader", chain(network), DataLoader(data, collate_fn=partial(default_collate)), halves
    yield "stream", chain(network), Stream(values), halves
    yield "autocast", chain(network, dtype="bfloat16"), values, halves


def text_pipelines_of_0_2(folder):
    from sentence_transformers import SentenceTransformer

    from neurologic.targets import Tokens

    texts, tokenizer, halves = sentences(60), word_tokenizer(), np.arange(60) % 2
    bert = tiny_bert(tokenizer, texts)
    flips = nl.CausalTokenGrounder(templates=TEMPLATES, flip="network", protect="we")
    yield "flips", trigger_pipeline(flips), texts, None
    yield "sets", planted_pipeline(has_either, nl.LexiconGrounder(random_state=0)), texts, None
    points = nl.LexiconGrounder(form="points", random_state=0)
    yield "word points", trigger_pipeline(points), texts, None
    pairs = list(zip(texts, sentences(60, seed=1, trigger="it"), strict=True))
    yield "pairs", trigger_pipeline(nl.CausalTokenGrounder(templates=["in_first"])), pairs, None
    served = transformers.pipeline("text-classification", bert, tokenizer=tokenizer)
    yield "hub pipeline", chain(served), texts, None
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    gpt2 = hub_model(transformers.AutoModelForCausalLM, "gpt2", vocab_size=32, **sizes)
    next_word = {"tokenizer": tokenizer, "target": Tokens(["good", "plot"])}
    yield "tokens", chain(gpt2, **next_word), texts, halves
    for part in bert.bert, tokenizer:
        part.save_pretrained(folder / "encoder")
    encoder = SentenceTransformer(str(folder / "encoder"), device="cpu")
    yield "sentences", chain(encoder), texts, halves


def image_pipelines_of_0_2():
    from neurologic.networks.pictures import TimmPictures

    torch.manual_seed(0)
    pixels = torch.rand(24, 3, 16, 16) * torch.rand(24, 3, 1, 1)
    pooled = nn.AdaptiveAvgPool2d(1), nn.Flatten()
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), *pooled, nn.Linear(4, 2))
    network[-1].bias.data -= network(pixels).mean(0).detach()
    regions = partial(nl.CausalRegionGrounder, max_pictures=2, random_state=0)
    yield "regions", chain(network, regions(), top_k=2), pixels, None

    images = [Image.fromarray(one) for one in (255 * pixels.movedim(1, -1)).byte().numpy()]
    halves = np.arange(24) % 2
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    auto = transformers.AutoModelForImageClassification
    vit = hub_model(auto, "vit", image_size=16, patch_size=4, intermediate_size=8, **sizes)
    processor = transformers.ViTImageProcessorPil(size={"height": 16, "width": 16})
    yield "processor", chain(vit, regions(), preprocessor=processor, top_k=1), images, halves
    # timm is no dependency, so its step is built here, around a plain function.
    yield "timm", chain(network, preprocessor=TimmPictures(as_pixels, "RGB")), images, None


def pipelines_of_0_3():
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.model_selection import FixedThresholdClassifier

    table = uniform_table(200)
    network = MLPClassifier((8,), solver="lbfgs", random_state=0)
    model = FixedThresholdClassifier(CalibratedClassifierCV(network, ensemble=False, cv=2))
    dummies = pd.get_dummies(table.assign(kind=np.digitize(table["c"], [-0.3, 0.3]).astype(str)))
    tree = nl.DecisionTreeGrounder(**QUICK)
    yield "wrappers", chain(model.fit(dummies, a_and_b(table)), tree), dummies, None
    card = nl.ScorecardGrounder(max_lines=2, synthetic_rows=0, random_state=0)
    regressor = MLPRegressor(hidden_layer_sizes=(4,), solver="lbfgs", random_state=0)
    regressor.fit(table, table["a"])
    yield "scorecard", chain(regressor, card, target=nl.targets.Bands([0.0])), table, None
    padded = nn.Sequential(nn.Embedding(9, 4, padding_idx=0), nn.Flatten(), nn.Linear(12, 2))
    yield "padded", chain(padded), torch.randint(9, (40, 3)), np.arange(40) % 2


def erased_of_0_3():
    table = uniform_table(50)
    y = a_and_b(table)
    classifier = make_pipeline(MLPClassifier((4,), max_iter=1)).fit(table, y)
    regressor = MLPRegressor(hidden_layer_sizes=(4,), solver="lbfgs", random_state=0)
    regressor.fit(table, table["a"])
    yield nl.erase(nl.PredicateExtractor(regressor, target=nl.targets.Bands([0.0])).fit(table), 0)
    yield nl.erase(extractor := nl.PredicateExtractor(classifier).fit(table, y), 0)
    yield nl.evaluate_repair(extractor, nl.erase(extractor, 0), table, y)
    yield nl.erase(nl.PredicateExtractor(mlp(5, 4, 2)).fit(table, 1 * y), 0)


def results_of_0_2(fitted):
    """Return what else a user may pickle: results, and rules under a person's names."""
    from neurologic.grounding.pictures.heat import Guide, PixelGradients

    tree, table = fitted["bands"]
    flips, texts = fitted["flips"]
    regions, pixels = fitted["regions"]
    rules = regions[-1].rules_
    pair_rules, pairs = fitted["pairs"]
    return {
        "counterfactuals": nl.counterfactuals(tree, table[:3], to=2),
        "examples": nl.top_examples(tree, table, 1),
        "words": flips[-1].explain(texts[:3]),
        "pairs": pair_rules[-1].explain(pairs[:3]),
        "bare rules": nl.DNFRuleLearner(random_state=0).fit(table > 0, a_and_b(table)),
        "guides": [PixelGradients(), Guide()],
        "regions": regions[-1].explain(pixels[:1]),
        "named": rules.named({rules.used_columns[0]: "bright"}),
        "purest": nl.purity_search(table.to_numpy(), np.arange(200) % 2, top_k=1),
        "scorers": [nl.fidelity, nl.balanced_fidelity, nl.majority_baseline],
    }


def answers(pipe, rows, y):
    table, last = pipe[:-1].transform(rows), pipe[-1]
    extractor = pipe.named_steps["predicateextractor"]
    return {
        "activations": extractor.activations(rows).round(4).tolist(),
        "predictions": pipe.predict(rows).tolist(),
        "score": pipe.score(rows, y),
        "rules": str(last.rules_),
        "stages": last.evaluate(table, y).to_dict(),
        "clauses": last.explain(table)["clause"].tolist(),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    folder = Path(sys.argv[1])
    assert Path(nl.__file__).is_relative_to(folder)
    pipelines, fitted = list(pipelines_of_0_1()), {}
    if is_0_2 := nl.__version__ == "0.2.0":
        pipelines += [*table_pipelines_of_0_2(), *text_pipelines_of_0_2(folder)]
        pipelines += image_pipelines_of_0_2()
    for name, pipe, rows, y in pipelines:
        pipe.fit(rows, y)[-1].rules_.save(folder / f"{name}.json")
        saved = pipe, rows, y, pipe[:-1].transform(rows), answers(pipe, rows, y)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(saved))
        fitted[name] = pipe, rows
    if is_0_2:
        (folder / "results").write_bytes(pickle.dumps(results_of_0_2(fitted)))
