"""Time the kernel beside one read of the data, and fits beside the bare forward passes.

    python benchmarks/benchmark_gpu.py [--device cuda] [--dtype bfloat16]

The networks have random weights and the texts are made up, so nothing is downloaded. On a CPU it
takes small sizes. It also counts how full a GPU's batches of text are, which needs no GPU: pass
--texts FILE, with a text on each line, and --model NAME to count them for your own, and to see how
often autocast changes that model's predicates.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
import transformers
from benchmark_kernel import TOP_K, random_layer
from harness import markdown, timed
from torch import nn

import neurologic as nl
from neurologic.models.runtime import sizes

SIZES = {
    "gpu": {"kernel": [(1_000_000, 768, 4), (50_000, 2048, 1000)], "rows": (100_000, 5000, 4096)},
    "cpu": {"kernel": [(100_000, 768, 4), (20_000, 1024, 1000)], "rows": (300, 24, 64)},
}
WORDS = [f"w{number}" for number in range(1000)]
COMPARED_TEXTS = 400
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def seconds(work: Callable[[], Any], device: str, runs: int = 1) -> float:
    def finished() -> None:
        work()
        torch.zeros(1, device=device).item()  # waits for all that the device was given

    return min(timed(finished)[1] for _ in range(runs))


def time_kernel(shape: tuple[int, int, int], device: str) -> dict[str, Any]:
    values, labels = (tensor.to(device) for tensor in random_layer(*shape))
    search = partial(nl.purity_search, values, labels, top_k=TOP_K, device=device)
    kernel, read = seconds(search, device, 3), seconds(values.sum, device, 3)
    record = dict(zip(["rows", "neurons", "classes"], map("{:,}".format, shape), strict=True))
    return record | {
        "kernel (ms)": 1e3 * kernel,
        "one read (ms)": 1e3 * read,
        "reads": kernel / read,
    }


def made_up_texts(lengths: np.ndarray) -> list[str]:
    rng = np.random.default_rng(0)
    return [" ".join(WORDS[at] for at in rng.integers(len(WORDS), size=n)) for n in lengths]


def own_tokenizer() -> Any:
    return transformers.BertTokenizer(vocab={w: at for at, w in enumerate(SPECIAL + WORDS)})


def distilbert(tokenizer: Any, **config: Any) -> nn.Module:
    torch.manual_seed(0)
    settings = transformers.DistilBertConfig(vocab_size=len(tokenizer), **config)
    return transformers.DistilBertForSequenceClassification(settings).eval()


def beside_bare_passes(name: str, fit: Callable[[], Any], model: nn.Module, options: Any) -> dict:
    """Note the inputs that a fit gives the model, and then run just those, ready on the device."""
    batches: list[tuple[Any, Any]] = []
    with model.register_forward_pre_hook(lambda _, *given: batches.append(given), with_kwargs=True):
        whole = seconds(fit, options.device, 1)
    dtype = getattr(torch, options.dtype) if options.dtype else None

    def bare() -> None:
        with (
            torch.no_grad(),
            torch.autocast(options.device.split(":")[0], dtype, dtype is not None),
        ):
            for args, kwargs in batches:
                model(*args, **kwargs)

    passes = seconds(bare, options.device)
    record = {"fit": name, "batches": len(batches), "fit (s)": whole, "bare passes (s)": passes}
    return record | {"ratio": whole / passes}


def time_fits(n_texts: int, n_masked: int, n_images: int, options: Any) -> list[dict[str, Any]]:
    tokenizer = own_tokenizer()
    model = distilbert(tokenizer).to(options.device)
    texts = made_up_texts(np.random.default_rng(0).integers(5, 40, n_texts))
    extractor = nl.PredicateExtractor(model, tokenizer=tokenizer, dtype=options.dtype)
    y = np.arange(max(n_texts, n_images)) % 2
    table = extractor.fit_transform(
        texts[:n_masked], y[:n_masked]
    )  # which also warms the device up
    table = nl.DNFRuleLearner(random_state=0).fit_transform(table, y[:n_masked])
    grounder = nl.CausalTokenGrounder(flip="class", templates=["exists"], min_count=1)
    found = [
        beside_bare_passes("masking", partial(grounder.fit, table, y[:n_masked]), model, options),
        beside_bare_passes(
            "DistilBERT", partial(extractor.fit, texts, y[:n_texts]), model, options
        ),
    ]
    resnet = transformers.ResNetForImageClassification(transformers.ResNetConfig()).eval()
    extractor = nl.PredicateExtractor(resnet.to(options.device), dtype=options.dtype)
    images = torch.randn(n_images, 3, 224, 224)
    extractor.fit(images[:4], y[:4])
    fit = partial(extractor.fit, images, y[:n_images])
    return [*found, beside_bare_passes("ResNet-50", fit, resnet, options)]


def count_batches(name: str, texts: list[str], tokenizer: Any) -> dict[str, Any]:
    """Run a tiny model on the CPU, with the sizes of a GPU, and count what it is given."""
    model, masks = distilbert(tokenizer, dim=8, hidden_dim=8, n_heads=1, n_layers=1), []
    with patch.object(sizes, "CPU", sizes.GPU):
        extractor = nl.PredicateExtractor(model, tokenizer=tokenizer)
        extractor.fit(texts[:50], np.arange(50) % 2)
        with model.register_forward_pre_hook(
            lambda _, __, given: masks.append(given["attention_mask"]), with_kwargs=True
        ):
            extractor.transform(texts)
    real, room = sum(int(mask.sum()) for mask in masks), len(masks) * sizes.GPU.batch_tokens
    record = {"texts": f"{len(texts):,} {name}", "batches": len(masks)}
    record["without padding"] = len({int(n) for mask in masks for n in mask.sum(1)})
    return record | {
        "slots filled": 100 * sum(m.numel() for m in masks) / room,
        "real tokens": 100 * real / room,
    }


def changed_by_autocast(model: str, texts: list[str], options: Any) -> dict[str, Any]:
    """Fit on every other text, and compare the rest with and without autocast."""
    extractors = (
        nl.PredicateExtractor(model, device=options.device, dtype=dtype)
        for dtype in (None, options.dtype or "bfloat16")
    )
    exact, halved = (one.fit(texts[::2]) for one in extractors)
    known = exact.predicates_
    one, other = (
        extractor.activations(texts[1::2])[:, known["neuron"]] >= known["threshold"].to_numpy()
        for extractor in (exact, halved)
    )
    answers = exact.network_predictions(texts[1::2]) != halved.network_predictions(texts[1::2])
    shares = {"predicates changed": np.mean(one != other), "answers changed": answers.mean()}
    return {"texts": len(one)} | {name: 100 * share for name, share in shares.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", choices=["bfloat16", "float16"])
    parser.add_argument("--texts", type=Path)
    parser.add_argument("--model", help="a Hugging Face classifier of those texts")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # random networks and labels have nothing to do with each other
    is_cuda, device = options.device.startswith("cuda"), options.device
    print(torch.cuda.get_device_name(device) if is_cuda else device, end="\n\n")
    size = SIZES["cpu" if device == "cpu" else "gpu"]
    print(markdown(pd.DataFrame(time_kernel(shape, device) for shape in size["kernel"])))
    print(markdown(pd.DataFrame(time_fits(*size["rows"], options)), digits=2))

    long = made_up_texts(np.random.default_rng(0).integers(20, 510, 2000))
    counts = [count_batches("of 20 to 510 words", long, own_tokenizer())]
    if options.texts:
        tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
        texts = options.texts.read_text("utf-8").removesuffix("\n").split("\n")
        counts.append(count_batches(f"in {options.texts.name}", texts, tokenizer))
        changed = changed_by_autocast(options.model, texts[:COMPARED_TEXTS], options)
        print(markdown(pd.DataFrame([changed]), digits=2))
    print(markdown(pd.DataFrame(counts)))


if __name__ == "__main__":
    main()
