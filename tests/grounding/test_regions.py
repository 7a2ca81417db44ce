"""Regions, on networks that are known to look for a bright red square, checked by covering."""

import base64
import io
import pickle
import re

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from matplotlib.figure import Figure
from PIL import Image
from pretend_device import devices_in_pickle, pretending
from sample_rules import KINDS
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset
from toys import Parsed, a_and_b, planted_pipeline, sentences, trigger_pipeline, uniform_table

import neurologic as nl
from neurologic import CausalRegionGrounder, RuleSet

MARK = 4
MEAN, SPREAD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def marked(count=24, sides=(24, 32), seed=0):
    """Dim noise as bytes. Every other image has a red square; its place is returned too."""
    rng = np.random.default_rng(seed)
    images, places = (
        rng.integers(0, 60, (count, *sides, 3), np.uint8),
        np.zeros((count, *sides), bool),
    )
    for image, place in zip(images[::2], places[::2], strict=True):
        top, left = (rng.integers(side - MARK) for side in sides)
        place[top : top + MARK, left : left + MARK] = True
        image[place] = 255, 0, 0
    return images, places


BYTES, PLACES = marked()


def as_pixels(images):
    return torch.tensor(np.array(images)).permute(0, 3, 1, 2) / 255


class Redness(nn.Module):
    """Neuron 0 sums how far red passes 0.5, neuron 1 is a constant, and the head compares them."""

    def __init__(self, prepare=None):
        super().__init__()
        self.prepare, self.conv, self.map = prepare, nn.Conv2d(3, 2, 1), nn.ReLU(inplace=True)
        self.head = nn.Linear(2, 2, bias=False)
        self.conv.weight.data = torch.tensor([[0.0, 0, 0], [100, 0, 0]]).flip(0)[..., None, None]
        self.conv.bias.data = torch.tensor([-50.0, 0.8])
        self.head.weight.data = torch.eye(2).flip(0)

    def forward(self, x):
        return self.head(self.pooled(x if self.prepare is None else self.prepare(x)))

    def pooled(self, x):
        return self.map(self.conv(x)).mean((2, 3))


class WithoutGradients(Redness):
    def pooled(self, x):
        return super().pooled(x).detach()


class Flat(Redness):
    def pooled(self, x):
        return functional.conv2d(x, self.conv.weight, self.conv.bias).relu().mean((2, 3))


class ClassToken(nn.Module):
    """Its first token attends to the reddest patches."""

    def __init__(self):
        super().__init__()
        self.blocks, self.head = nn.ModuleList([Attending()]), nn.Linear(2, 2)
        self.head.weight.data, self.head.bias.data = torch.eye(2).flip(0), torch.tensor([0.3, 0])

    def forward(self, x):
        red = functional.max_pool2d(x[:, :1], 4).flatten(2).mT
        tokens = functional.pad(red, (0, 1, 1, 0))
        return self.head(self.blocks[0](tokens)[:, 0])


class Attending(nn.Module):
    def forward(self, tokens):
        first = ((6 * tokens[:, :, :1]).softmax(1) * tokens).sum(1, keepdim=True)
        return torch.cat([first, tokens[:, 1:]], dim=1)


def chain(model, grounder=None, **options):
    options = {"top_k": 1, "class_names": ["plain", "marked"], "layer": "map"} | options
    grounder = grounder or CausalRegionGrounder(classes=["marked"], random_state=0)
    learner = nl.DNFRuleLearner(random_state=0)
    return make_pipeline(nl.PredicateExtractor(model, **options), learner, grounder)


def figures(grounder):
    return grounder._found.drop(columns="examples")


@pytest.mark.parametrize(
    ("model", "options", "guide", "largest"),
    [
        (Redness(), {}, "the map of 'map'", 0.03),
        (Redness(), {"layer": "head:input"}, "the map of 'map'", 0.03),
        (Redness(), {"pooling": "max"}, "the map of 'map'", 0.25),
        (Flat(), {"layer": "head:input"}, "at the pixels", 0.1),
        (WithoutGradients(), {"layer": "head:input"}, "one cell at a time", 0.15),
        (ClassToken(), {"layer": "blocks.0", "pooling": "first"}, "at the patches", 0.3),
    ],
)
@pytest.mark.filterwarnings("ignore:Could not tell")
def test_regions_lie_on_the_mark_and_switch_the_predicate_off(
    model, options, guide, largest, device
):
    pipe = chain(model, device=device, **options).fit(as_pixels(BYTES))
    pipe[-1].set_params(fill=torch.zeros_like)
    new, places = marked(10, seed=1)
    found = pipe[-1].regions(as_pixels(new))
    assert guide in pipe[-1]._guide.description
    assert found["row"].tolist() == [0, 2, 4, 6, 8]
    assert found["switched_off"].all()
    assert found["area"].max() <= largest
    for one in found.itertuples():
        assert one.area == one.mask.mean()
        assert places[one.row][one.mask].sum() >= MARK**2 / 2
        covered = as_pixels(new[[one.row]] * ~one.mask[..., None])
        assert not pipe[0].transform(covered)[one.predicate].item()


def test_the_evidence_stands_beside_its_controls():
    grounder = chain(Redness()).fit(as_pixels(BYTES))[-1]
    own = grounder._found.set_index("predicate").loc["n0_marked"]
    assert own[["pictures", "switched_off", "second_fill", "network_flips"]].tolist() == [
        12,
        1,
        1,
        1,
    ]
    assert own["elsewhere"] == 0
    assert own["centred"] <= 1 / 6
    assert len(own["examples"]) == 6
    assert all(PLACES[one.row].any() for one in own["examples"])
    assert grounder.predict(as_pixels(BYTES)).tolist() == ["marked", "plain"] * 12


def test_a_best_try_says_that_it_failed():
    grounder = CausalRegionGrounder(max_area=0.005, classes=["marked"], max_pictures=3)
    found = chain(Redness(), grounder).fit(as_pixels(BYTES))[-1].regions(as_pixels(BYTES[:2]))
    assert (found["switched_off"].item(), found["mask"].item().sum()) == (False, 3)
    assert PLACES[0][found["mask"].item()].all()
    assert figures(grounder)[["pictures", "switched_off"]].to_numpy().tolist() == [[3, 0]]
    for view in (grounder, grounder.explain(as_pixels(BYTES[:1]))):
        assert "best try" in view._repr_html_()
        assert '<span class="failed">' in view._repr_html_()


def test_a_class_that_the_rules_never_name_is_shown_too():
    pipe = chain(Redness(), CausalRegionGrounder(random_state=0)).fit(as_pixels(BYTES))
    used, others = (
        one["predicate"].tolist() for one in (pipe[-1].groundings_, pipe[-1].other_groundings_)
    )
    assert used == pipe[-1].rules_.used_columns
    assert sorted(used + others) == sorted(pipe[0].predicates_["name"])
    assert len(others) == 1


def opened(paths):
    return as_pixels([Image.open(path) for path in paths])


def on_disk(folder):
    for row, image in enumerate(BYTES):
        Image.fromarray(image).save(folder / f"{row}.png")
    return pd.Series([str(folder / f"{row}.png") for row in range(len(BYTES))], range(50, 74))


def reddest(image):
    """Return the brightest colour in a thumbnail that is no outline."""
    colours = np.asarray(image.convert("RGB"), int).reshape(-1, 3)
    return colours[(colours[:, 0] - colours[:, 1]).argmax()]


FORMS = {
    "plain": (lambda _: as_pixels(BYTES), None, None),
    "normalised": (lambda _: (as_pixels(BYTES) - MEAN) / SPREAD, lambda x: x * SPREAD + MEAN, None),
    "bytes, channels last": (lambda _: BYTES, lambda x: x.movedim(-1, 1) / 255, None),
    "shuffled loader": (
        lambda _: DataLoader(TensorDataset(as_pixels(BYTES), torch.zeros(24)), 5, shuffle=True),
        None,
        None,
    ),
    "PIL, to odd BGR": (
        lambda _: list(map(Image.fromarray, BYTES)),
        lambda x: (x.flip(1) + 3) / 7,
        lambda batch: as_pixels(batch).flip(1) * 7 - 3,
    ),
    "paths": (on_disk, lambda x: (x - 1) / 9, lambda paths: opened(paths) * 9 + 1),
}


@pytest.mark.parametrize(("rows", "prepare", "preprocessor"), FORMS.values(), ids=FORMS)
def test_any_form_gives_the_mark_in_true_colours(rows, prepare, preprocessor, tmp_path):
    X = rows(tmp_path)
    pipe = chain(Redness(prepare), preprocessor=preprocessor, batch_size=7).fit(X)
    found = pipe[-1].regions(X)
    assert found["row"].tolist() == list(range(0, 24, 2))
    assert all(PLACES[one.row][one.mask].sum() >= 8 for one in found.itertuples())
    assert reddest(pipe[-1]._found["examples"][0][0].picture).tolist() == [255, 0, 0]
    shown = nl.top_examples(pipe[0], X, k=1).loc["n0_marked"]["input"][0]
    assert reddest(shown).tolist() == [255, 0, 0]
    assert np.median(shown) < 60
    assert "img" in Parsed(nl.top_examples(pipe[0], X, k=1)._repr_html_()).tags


def test_an_unknown_normalisation_is_said_so():
    X = as_pixels(BYTES) * 3 + 5
    pipe = chain(Redness(lambda x: (x - 5) / 3)).fit(X)
    assert "normalisation is unknown" in pipe[-1]._repr_html_()
    assert "normalisation is unknown" in pipe[-1].explain(X[:2])._repr_html_()
    assert "unknown" not in chain(Redness()).fit(as_pixels(BYTES))[-1]._repr_html_()


@pytest.mark.parametrize("bands_last", [True, False])
@pytest.mark.parametrize(("sides", "n_bands"), [((24, 32), 13), ((16, 16), 16), ((12, 20), 20)])
def test_many_bands_on_either_axis(sides, n_bands, bands_last, tmp_path):
    images, places = marked(12, sides)
    X = functional.pad(as_pixels(images), (0, 0, 0, 0, 0, n_bands - 3))
    X = X.movedim(1, -1).contiguous() if bands_last else X
    model = Redness(lambda x: (x.movedim(-1, 1) if bands_last else x)[:, :3])
    pipe = chain(model, CausalRegionGrounder(fill="dark", classes=["marked"])).fit(X)
    found = pipe[-1].regions(X)
    assert found["switched_off"].tolist() == [True] * 6
    assert all(places[one.row][one.mask].any() for one in found.itertuples())
    shown = nl.top_examples(pipe[0], X, k=1).loc["n0_marked"]["input"][0]
    assert reddest(shown).tolist() == [255, 0, 0]
    if n_bands == 13:
        assert "<img" in nl.write_report(pipe, X, tmp_path / "r.html").read_text("utf-8")


def test_bands_last_are_told_by_their_shape_where_no_module_convolves():
    X = functional.pad(torch.tensor(BYTES) / 255, (0, 10))
    model = Flat(lambda x: x.movedim(-1, 1)[:, :3])
    mask = chain(model, layer="head:input").fit(X)[-1].regions(X[:1])["mask"].item()
    assert PLACES[0][mask].any()


class WithSecondInput(Redness):
    def forward(self, other, colour):
        return super().forward(colour)


@pytest.mark.parametrize("shape", [(1, 24, 32), (24, 32), (3, 8, 8)])
def test_two_images_are_refused_by_name(shape):
    rows = TensorDataset(torch.ones(24, *shape) / 2, as_pixels(BYTES))
    pipe = chain(WithSecondInput())
    with pytest.raises(ValueError, match=r"several images for each row, \['other', 'colour'\]"):
        pipe.fit(rows)
    assert len(nl.top_examples(pipe[0], rows, k=1)) == 4


@pytest.mark.parametrize("other", [torch.ones(24, 24, 32), torch.ones(24, 9, 16) / 2])
def test_a_mask_or_a_sequence_is_no_second_image(other):
    grounder = chain(WithSecondInput()).fit(TensorDataset(other, as_pixels(BYTES)))[-1]
    assert grounder._found["switched_off"].tolist() == [1]


def test_a_pickle_holds_no_path_or_label_of_a_row(tmp_path):
    paths = on_disk(tmp_path).rename(lambda row: f"patient {row}")
    pipe = chain(Redness(), preprocessor=opened).fit(paths)
    pipe[-1].explain(paths)
    stored = pickle.dumps(pipe)
    assert [text for text in (tmp_path.name, ".png", "patient") if text.encode() in stored] == []


def results(pipe, X):
    found = pipe.fit(X)[-1].regions(X[:4])
    shown = [np.asarray(own[0]["picture"]) for own in pipe[-1].explain(X[:4])["regions"][::2]]
    return figures(pipe[-1]).to_numpy().tolist(), np.stack(found["mask"]), shown


@pytest.mark.parametrize("pretended", ["cuda", "mps"])
@pytest.mark.parametrize(
    ("model", "options", "fill"),
    [
        (Redness(), {}, "blur"),
        (Redness(), {"pooling": "max"}, lambda batch: np.zeros((3, 1, 1))),
        (Flat(), {"layer": "head:input"}, "mean"),
        (WithoutGradients(), {"layer": "head:input"}, "dark"),
        (ClassToken(), {"layer": "blocks.0", "pooling": "first"}, "dark"),
    ],
)
@pytest.mark.filterwarnings("ignore:Could not tell")
def test_a_device_gives_the_results_of_the_cpu(model, options, fill, pretended, tmp_path):
    X = as_pixels(marked(6, (23, 37))[0])
    grounder = CausalRegionGrounder(fill=fill, classes=["marked"], random_state=0)
    expected = results(chain(model, grounder, **options), X)
    guide = grounder._guide.description
    pipe = chain(model, grounder.set_params(cache=tmp_path), device=pretended, **options)
    with pretending(), torch.inference_mode():
        np.testing.assert_equal(results(pipe, X), expected)
        assert figures(pipe.fit(X)[-1]).to_numpy().tolist() == expected[0]  # from the cache
        assert not devices_in_pickle(pipe.set_params(causalregiongrounder__fill="dark"))
    assert grounder._guide.description == guide


class Cramped(Redness):
    """It has room for the gradients of only so many images."""

    room = 1

    def pooled(self, x):
        pooled = super().pooled(x)
        if pooled.requires_grad and len(x) > self.room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return pooled


def test_batches_are_halved_until_their_gradients_fit():
    X, model = as_pixels(BYTES), Cramped()
    expected = results(chain(Redness(), layer="head:input"), X)
    np.testing.assert_equal(results(chain(model, layer="head:input"), X), expected)
    model.room = 0
    with pytest.raises(torch.OutOfMemoryError):
        chain(model, layer="head:input").fit(X)


def test_large_images_are_searched_a_few_at_a_time(monkeypatch):
    X, model = as_pixels(BYTES), Redness()
    pipe, sizes = chain(model, layer="head:input"), set()
    expected = results(pipe, X)
    budget = {"cpu": 5 * 24 * 32, "other": 0}
    monkeypatch.setattr("neurologic.grounding.regions.experiment._SEARCHED_PIXELS", budget)
    model.head.register_forward_pre_hook(
        lambda _, inputs: sizes.add(len(inputs[0]) * inputs[0].requires_grad)
    )
    np.testing.assert_equal(results(pipe, X), expected)
    assert max(sizes) == 5


def test_grey_images_of_different_sizes():
    small, places = marked(6, (16, 12), seed=1)
    grey = [torch.tensor(one[..., 0] / 255) for one in [*BYTES, *small]]
    model = Redness(lambda x: x[:, None].expand(-1, 3, -1, -1))
    found = chain(model, batch_size=1, pooling="max").fit(grey)[-1].regions(grey[22:])
    assert [mask.shape for mask in found["mask"]] == [(24, 32), *[(16, 12)] * 3]
    assert places[0][found["mask"][1]].all() or found["mask"][1][places[0]].all()


@pytest.mark.parametrize("kind", ["resnet", "vit"])
def test_hugging_face_models_from_pil_images(kind):
    torch.manual_seed(0)
    sizes = {"image_size": 32, "patch_size": 8, "hidden_size": 16, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 2, "intermediate_size": 8, "initializer_range": 0.5}
    if kind == "resnet":
        sizes = {"embedding_size": 4, "hidden_sizes": [8], "depths": [1]}
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **sizes))
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    X, y = list(map(Image.fromarray, BYTES)), ["marked", "plain"] * 12
    grounder = CausalRegionGrounder(fill=torch.zeros_like, max_pictures=2, random_state=0)
    chain(model, grounder, layer=-1, preprocessor=processor, class_names=None).fit(X, y)
    assert ("the map" if kind == "resnet" else "patches") in grounder._guide.description
    assert grounder._colours.is_known
    assert grounder._found["network_flips"].isna().all()
    found = grounder.regions(X[:8])
    pixels = processor(X[:8], return_tensors="pt")["pixel_values"][found["row"].tolist()]
    after = grounder._predicate_set.transform(
        pixels * ~torch.tensor(np.stack(found["mask"]))[:, None]
    )
    assert [not after[x.predicate][x.Index] for x in found.itertuples()] == list(
        found["switched_off"]
    )
    assert found["switched_off"].any()
    assert all(weight.grad is None for weight in model.parameters())


@pytest.mark.parametrize("name", ["resnet10t", "vit_tiny_patch16_224"])
def test_timm_models_bring_their_own_transform(name):
    timm = pytest.importorskip("timm")  # it needs torchvision, which CI's build of torch lacks
    X, y = list(map(Image.fromarray, BYTES[:8])), ["marked", "plain"] * 4
    grounder = CausalRegionGrounder(max_pictures=1, random_state=0)
    chain(timm.create_model(name, num_classes=2), grounder, layer=-1, class_names=None).fit(X, y)
    assert ("patches" if "vit" in name else "the map") in grounder._guide.description
    assert grounder._colours.is_known


class Counted(Redness):
    passes = 0

    def forward(self, x):
        Counted.passes += len(x)
        return super().forward(x)


def test_the_sample_is_bounded_and_the_cache_serves_a_second_fit(tmp_path):
    X, costs = as_pixels(BYTES), []
    grounder = CausalRegionGrounder(classes=["marked"], cache=tmp_path, random_state=0)
    pipe = chain(Counted(), grounder)
    for rows in (X, X, X.repeat(20, 1, 1, 1)):
        table, Counted.passes = pipe[:-1].fit_transform(rows), 0
        costs.append((figures(grounder.fit(table)), Counted.passes, len(pickle.dumps(grounder))))
    (first, fresh, size), (second, cached, _), (_, larger, larger_size) = costs
    assert second.equals(first)
    assert cached < fresh / 2
    assert larger < 1.5 * fresh
    assert larger_size - size < 20 * len(rows)  # digests, and no images
    assert (
        figures(pipe.set_params(causalregiongrounder__max_area=0.005).fit(X)[-1])["area"][0] < 0.005
    )


def test_workers_give_the_same_and_the_model_is_left_as_found():
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(2640, 2)
    )
    before, y = (
        pickle.dumps(model.state_dict()["1.running_mean"].tolist()),
        ["marked", "plain"] * 12,
    )
    pipe = chain(model, layer="2", batch_size=4)
    with torch.inference_mode():
        alone = figures(pipe.fit(as_pixels(BYTES), y)[-1])
    shared = clone(pipe).set_params(predicateextractor__n_jobs=2).fit(as_pixels(BYTES), y)
    pd.testing.assert_frame_equal(figures(pickle.loads(pickle.dumps(shared))[-1]), alone)
    assert model.training
    assert torch.is_grad_enabled()
    assert pickle.dumps(model.state_dict()["1.running_mean"].tolist()) == before
    assert not any(one._forward_hooks or one._forward_pre_hooks for one in model.modules())


@pytest.mark.parametrize("method", ["tree", "vote", "points"])
def test_names_print_and_save(method, tmp_path):
    X, name = as_pixels(BYTES), "red <b>mark"
    pipe = chain(Redness(), CausalRegionGrounder(random_state=0))
    grounder = pipe.set_params(dnfrulelearner__method=method).fit(X)[-1]
    grounder.name_predicates({"n0_marked": name})
    assert f"where `{name}` is n0 >= " in str(grounder.rules_)
    assert name not in str(grounder.hidden_rules_)
    grounder.rules_.save(tmp_path / "rules.json")
    loaded = RuleSet.load(tmp_path / "rules.json")
    assert (loaded, str(loaded)) == (grounder.rules_, str(grounder.rules_))
    assert loaded.predict(pipe[0].transform(X)).tolist() == ["marked", "plain"] * 12
    for markup in (grounder._repr_html_(), grounder.explain(X[:2])._repr_html_()):
        assert name in Parsed(markup).text
    with pytest.raises(ValueError, match="Did you mean 'n0_marked'"):
        grounder.name_predicates({"n0_mark": "x"})


def test_two_predicates_cannot_share_a_name():
    named = KINDS["neurons"].named({"n1_a": "spot"})
    with pytest.raises(ValueError, match="'n1_a' and 'n2_a' would both print as 'spot'"):
        named.named({"n2_a": "spot"})


def test_a_predicate_that_no_region_switches_off_claims_no_area():
    grounder = CausalRegionGrounder(classes=["marked"], max_area=0.002, random_state=0)
    text = Parsed(chain(Redness(), grounder).fit(as_pixels(BYTES))[-1]._repr_html_()).text
    assert "No region that was tried switched it off" in text
    assert "Covering about" not in text


def test_one_image_at_a_time_is_told_to_be_a_batch():
    images = list(map(Image.fromarray, BYTES))
    with pytest.raises(AttributeError, match="gets a batch of rows, here a list"):
        chain(Redness(), preprocessor=lambda image: image.convert("RGB")).fit(images)
    with pytest.raises(TypeError, match="Put a single image in a list"):
        chain(Redness(), preprocessor=as_pixels).fit(images)[-1].explain(images[0])


def test_the_mark_shows_in_the_notebook_the_plot_and_the_report(tmp_path):
    pipe, faint = chain(Redness()).fit(as_pixels(BYTES)), as_pixels(marked(seed=1)[0])
    faint[:4] *= 0.82  # enough for the predicate, and too little for the network
    page = nl.write_report(pipe, faint, tmp_path / "r.html").read_text("utf-8")
    assert "on 2 of 24 images" in " ".join(page.split())
    parts = [
        re.search(rf'<section id="{x}">.*?</section>', page, re.S)[0] for x in ("rules", "failures")
    ]
    for markup in (*parts, pipe[-1]._repr_html_(), pipe[-1].explain(faint[4:5])._repr_html_()):
        data = re.search(r'<img src="data:image/webp;base64,([^"]+)', markup)[1]
        red, green, _ = reddest(Image.open(io.BytesIO(base64.b64decode(data))))
        assert red > 180 > 40 > green
    ax = nl.report.plot_regions(pipe[-1], "marked", ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["n0_marked: off on 100%"]
    assert len(ax.images) == 6
    assert nl.stability(pipe, as_pixels(BYTES), n_fits=2).index.name == "predicate"


def test_errors_name_the_row_or_the_layer(tmp_path):
    with pytest.raises(ValueError, match=r"Row 0 is no image.*shape \(1,\)"):
        planted_pipeline(a_and_b, CausalRegionGrounder()).fit(uniform_table(50))
    with pytest.raises(ValueError, match="Row 0 is no image"):
        trigger_pipeline(CausalRegionGrounder()).fit(sentences(30))
    paths = on_disk(tmp_path)
    (tmp_path / "13.png").write_text("not an image")
    with pytest.raises(ValueError, match=r"Row 13 is no image that can be read.*13\.png"):
        chain(Redness(), preprocessor=opened).fit(paths)

    class Blind(Redness):
        def forward(self, images, side):
            return self.head(side)

    rows = TensorDataset(as_pixels(BYTES), torch.eye(2).repeat(12, 1))
    with pytest.raises(ValueError, match="Layer 'head:input' has nothing to locate"):
        chain(Blind(), layer="head:input").fit(rows)
    for options, message in [
        ({"fill": "blurred"}, "Did you mean 'blur'"),
        ({"fill": lambda batch: batch[:, :2]}, "fill must return images"),
        ({"max_area": 50}, "max_area must be"),
        ({"classes": ["red"]}, "do not match"),
    ]:
        with pytest.raises(ValueError, match=message):
            chain(Redness(), CausalRegionGrounder(**options)).fit(as_pixels(BYTES))
