"""Run by a released neurologic: fit estimators of every kind, and pickle them with their answers.

It uses only what the first release has. usage: released_fits.py FOLDER
"""

import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
import transformers
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from toys import a_and_b, sentences, tiny_bert, uniform_table, word_tokenizer

import neurologic as nl

# Without is_hashtag, the first release crashes on these texts where pyarrow is installed.
TEMPLATES = ["exists", "at_end", "is_hashtag"]
QUICK = {"synthetic_rows": 500, "effort": 0.1, "random_state": 0}


def chain(model, *grounder, method="tree", **options):
    learner = nl.DNFRuleLearner(method=method, random_state=0)
    return make_pipeline(nl.PredicateExtractor(model, **options), learner, *grounder)


def hub_model(auto, kind, **settings):
    return auto.from_config(transformers.AutoConfig.for_model(kind, **settings)).eval()


def pipelines():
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
    for name, pipe, rows, y in pipelines():
        pipe.fit(rows, y)[-1].rules_.save(folder / f"{name}.json")
        saved = pipe, rows, y, pipe[:-1].transform(rows), answers(pipe, rows, y)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(saved))
