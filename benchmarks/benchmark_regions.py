"""Compare our regions with those of Captum's LayerGradCam and Occlusion, for the same neurons.

    python benchmarks/benchmark_regions.py FOLDER [--models NAME ...] [--tests 40] [--occluded 8]

FOLDER has a subfolder of images for each class. The predicates are fitted on
half of them, and tested on others. Each rival gets the area that we used for that image and
predicate, and the same fill.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from captum.attr import LayerGradCam, Occlusion
from harness import markdown, saved, timed
from PIL import Image
from sklearn.pipeline import make_pipeline
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoImageProcessor, AutoModelForImageClassification

import neurologic as nl

MODELS = ["microsoft/resnet-50", "google/vit-base-patch16-224"]
WINDOW, STRIDE = 32, 16  # of Occlusion, in pixels


def blurred(images: Tensor) -> Tensor:
    coarse = functional.adaptive_avg_pool2d(images, 7)
    return functional.interpolate(coarse, images.shape[2:], mode="bilinear")


class Neurons(nn.Module):
    """The model up to the layer that the extractor reads, as Captum needs it."""

    def __init__(self, model: Any, layer: str) -> None:
        super().__init__()
        self.model, self.layer, self.grid = model, model.get_submodule(layer), nn.Identity()
        self.is_vit = model.config.model_type == "vit"

    def forward(self, images: Tensor) -> Tensor:
        found = []
        with self.layer.register_forward_hook(lambda _, __, output: found.append(output)):
            if not self.is_vit:
                self.model(images)
                return self.grid(found[0]).mean((2, 3))
            with self.layer.register_forward_pre_hook(self._through_the_grid):
                self.model(images)
        return found[0][:, 0]

    def _through_the_grid(self, _: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """Grad-CAM needs a map, so it gets the patches that enter the last block."""
        tokens, side = inputs[0], int(inputs[0].shape[1] ** 0.5)
        patches = self.grid(tokens[:, 1:].unflatten(1, (side, side)).movedim(-1, 1))
        return torch.cat([tokens[:, :1], patches.flatten(2).mT], dim=1), *inputs[1:]


def grad_cam(neurons: Neurons, image: Tensor, neuron: int) -> Tensor:
    heat = LayerGradCam(neurons, neurons.grid).attribute(image, target=neuron)
    return functional.interpolate(heat, image.shape[2:], mode="bilinear")[0, 0].detach()


def occlusion(neurons: Neurons, image: Tensor, neuron: int) -> Tensor:
    window, strides = (3, WINDOW, WINDOW), (3, STRIDE, STRIDE)
    options = {"baselines": blurred(image), "target": neuron, "perturbations_per_eval": 13}
    return Occlusion(neurons).attribute(image, window, strides, **options)[0, 0]


def hottest(heat: Tensor, count: int) -> Tensor:
    mask = torch.zeros(heat.numel(), dtype=torch.bool)
    mask[heat.flatten().topk(count).indices] = True
    return mask.view(heat.shape)


def counted(model: Any, work: Callable[[], Any]) -> tuple[Any, float, int]:
    """Return a result, its seconds, and how many images went into the model."""
    sizes: list[int] = []
    first = next(module for module in model.modules() if isinstance(module, nn.Conv2d))
    with first.register_forward_hook(lambda _, __, output: sizes.append(len(output))):
        return *timed(work), sum(sizes)


def measure(name: str, folder: Path, n_tests: int, n_occluded: int) -> list[dict[str, Any]]:
    model = AutoModelForImageClassification.from_pretrained(name).requires_grad_(False)
    paths = sorted(folder.glob("*/*"))
    opened = [Image.open(path).convert("RGB") for path in paths]
    X = AutoImageProcessor.from_pretrained(name)(opened, return_tensors="pt")["pixel_values"]
    y = np.array([path.parent.name for path in paths])
    pipe = make_pipeline(
        nl.PredicateExtractor(model.base_model, top_k=1, pooling=_pooling(model)),
        nl.DNFRuleLearner(random_state=0),
        nl.CausalRegionGrounder(fill=blurred, max_pictures=1, random_state=0),
    ).fit(X[::2], y[::2])
    test = X[1::2][np.random.default_rng(0).permutation(len(X) // 2)[:n_tests]]
    table = pipe[:-1].transform(test)
    ours, seconds, passes = counted(model, partial(pipe[-1].regions, table))
    tested = test[ours["row"].tolist()]
    wanted = pipe[0].predicates_.set_index("name")["neuron"][ours["predicate"]].tolist()

    def line(method: str, masks: list[Any], seconds: float, passes: float) -> dict[str, Any]:
        images, names = tested[: len(masks)], ours["predicate"][: len(masks)]
        covered = torch.where(torch.tensor(np.array(masks))[:, None], blurred(images), images)
        truth = pipe[0].transform(covered)
        off = [not truth[one].iloc[row] for row, one in enumerate(names)]
        record = {"model": name, "method": method, "tests": len(off)}
        record |= {
            "switched off": 100 * np.mean(off),
            "median area": 100 * np.median(np.mean(masks, axis=(1, 2))),
        }
        return record | {"passes a test": passes, "seconds a test": seconds}

    neurons, lines = Neurons(model, f"{model.base_model_prefix}.{pipe[0].layer_}"), []
    our_cost = seconds / len(ours), passes / len(ours)
    for method, rival, count in (
        ("LayerGradCam", grad_cam, None),
        ("Occlusion", occlusion, n_occluded),
    ):
        own = list(ours["mask"])[:count]
        heats = (rival(neurons, tested[[test]], wanted[test]) for test in range(len(own)))
        heats, seconds, passes = counted(model, partial(list, heats))
        masks = [hottest(heat, mask.sum()).numpy() for heat, mask in zip(heats, own, strict=True)]
        lines.append(line("neurologic", own, *our_cost))
        lines.append(line(method, masks, seconds / len(own), passes / len(own)))
    return lines


def _pooling(model: Any) -> str:
    return "first" if model.config.model_type == "vit" else "mean"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--tests", type=int, default=40, help="how many images to test")
    parser.add_argument("--occluded", type=int, default=8, help="of those, for slow Occlusion")
    parser.add_argument("--results", type=Path, default=Path("results/regions"))
    options = parser.parse_args()
    lines = []
    for name in options.models:
        path = options.results / f"{Path(name).name}-{options.tests}-{options.occluded}.pickle"
        lines += saved(path, measure, name, options.folder, options.tests, options.occluded)
    print(markdown(pd.DataFrame(lines)))


if __name__ == "__main__":
    main()
