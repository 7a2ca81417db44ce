"""What is borrowed comes back as it was: the model, the rows, and torch's own state."""

import copy
import pickle
import sys
import threading

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from torch import nn
from torch.nn.utils import prune
from toys import mlp, sentences, word_tokenizer
from transformers import AutoConfig, AutoModelForSequenceClassification

import neurologic
from neurologic import PredicateExtractor
from neurologic.models.runtime import devices

pytestmark = pytest.mark.filterwarnings("ignore:.*sorted order")
X = torch.randn(40, 4, generator=torch.Generator().manual_seed(0))
Y = np.arange(40) % 2


class Adapter(nn.Linear):
    """Merges an update into its weights on eval(), as LoRA does."""

    merged = False

    def forward(self, x):
        return super().forward(x) + (0 if self.merged else 1000.1 * x.sum(1, keepdim=True))

    def train(self, mode=True):
        if mode == self.merged:
            self.weight.data += -1000.1 if mode else 1000.1
            self.merged = not mode
        self.bias.requires_grad_(mode)
        return super().train(mode)


def awkward_network():
    torch.manual_seed(0)
    first = [nn.ReLU(inplace=True), Adapter(4, 6), nn.BatchNorm1d(6), nn.ReLU()]
    first[1].bias.requires_grad_(False)
    return nn.Sequential(*first, nn.Dropout().eval(), Adapter(6, 2).eval())


def state_of(network):
    modules = list(network.modules())
    return {
        "weights": {name: value.tolist() for name, value in network.state_dict().items()},
        "flags": [(one.training, getattr(one, "merged", None)) for one in modules],
        "hooks": [len(one._forward_hooks) + len(one._forward_pre_hooks) for one in modules],
        "devices": [(weight.device, weight.requires_grad) for weight in network.parameters()],
        "gradients": torch.is_grad_enabled(),
    }


def test_the_network_is_left_as_found(device):
    network, rows = awkward_network(), X.clone()
    before = state_of(network)
    found = PredicateExtractor(network, device=device).fit(rows, Y).activations(rows)
    assert state_of(network) == before
    assert torch.equal(rows, X)
    expected = copy.deepcopy(network).eval()[:4](rows)
    torch.testing.assert_close(torch.tensor(found), expected, rtol=1e-4, atol=1e-2)


def test_the_network_is_left_as_found_when_it_fails(device):
    network = awkward_network()
    before = state_of(network)
    with pytest.raises(RuntimeError, match="exactly the inputs that it was trained on"):
        PredicateExtractor(network, device=device).fit(X[:, :3], Y)
    assert state_of(network) == before


def interrupted(call, at):
    """Raise KeyboardInterrupt at the nth line that borrows or hooks. Return whether it came."""
    lines = iter(range(at))
    files = tuple(f"{name}.py" for name in ("borrowing", "hooks"))

    def trace(frame, event, _):
        path = frame.f_code.co_filename
        if not (path.startswith(neurologic.__path__[0]) and path.endswith(files)):
            return None
        # Python delivers no signal between a with block's last line and its lock's release.
        is_locking = frame.f_code.co_name in ("borrowing", "_switch_to_eager", "_restore_stance")
        if event == "line" and not is_locking and next(lines, None) is None:
            raise KeyboardInterrupt
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(earlier)
    return False


def test_an_interrupt_at_any_line_leaves_no_trace():
    network = awkward_network()
    extractor = PredicateExtractor(network).fit(X, Y)
    before, line = state_of(network), 0
    while interrupted(lambda: extractor.activations(X), line):
        assert state_of(network) == before, line
        line += 1
    assert line > 100
    pickle.dumps(network)


@pytest.mark.parametrize("layer", [1, "2:input"])
def test_other_threads_are_neither_read_nor_stopped(layer):
    network, served = mlp(4, 6, 2).eval(), []
    expected, answer = network[:2](X).detach(), network(torch.ones(1, 4))

    def overlap(*_):
        if threading.current_thread() is caller:
            thread = threading.Thread(target=lambda: served.append(network(torch.ones(1, 4))))
            thread.start()
            thread.join()

    caller, _ = threading.current_thread(), network.register_forward_pre_hook(overlap)
    found = PredicateExtractor(network, layer=layer).fit(X, Y).activations(X)
    torch.testing.assert_close(torch.tensor(found), expected)
    assert len(served) >= 3  # during the trials, the fit and the last call
    assert all(torch.equal(one, answer) for one in served)


def zero_array(rows):
    result = np.array(rows.toarray() if sparse.issparse(rows) else rows.tolist())
    (rows.data if sparse.issparse(rows) else rows)[...] = 0
    return result


def zero_frame(rows):
    result = rows.to_numpy(copy=True)
    rows.iloc[:, :] = 0
    return result


def zero_cells(rows):
    return np.array([zero_array(cell) for cell in (rows["x"] if hasattr(rows, "x") else rows)])


@pytest.mark.parametrize(
    ("convert", "step"),
    [
        (np.array, zero_array),
        (torch.tensor, zero_array),
        (sparse.csr_array, zero_array),
        (pd.DataFrame, zero_frame),
        (list, zero_cells),
        (lambda values: pd.DataFrame({"x": list(values)}), zero_cells),
    ],
)
def test_a_step_that_works_in_place_gets_a_copy(convert, step):
    network, rows = mlp(4, 6, 2), convert(X.numpy().copy())
    extractor = PredicateExtractor(network, preprocessor=step).fit(rows, Y)
    torch.testing.assert_close(torch.tensor(extractor.activations(rows)), network[:2](X))
    np.testing.assert_array_equal(step(rows), X)


@pytest.mark.parametrize("how", ["wrapped", "in place", "one part"])
def test_a_compiled_model_is_read_and_stays_compiled(how):
    network, calls = mlp(4, 6, 2).eval(), []
    expected = network[:2](X).detach()

    def backend(graph, _):
        return lambda *inputs: calls.append(1) or graph(*inputs)

    torch.compiler.reset()
    model = Wrapper(network)
    if how == "wrapped":
        model = torch.compile(model, backend=backend)
    elif how == "in place":
        model.compile(backend=backend)
    else:
        model = nn.Sequential(torch.compile(model, backend=backend))
    with torch.no_grad():
        model.eval()(X)
    found = PredicateExtractor(model).fit(X, Y).activations(X)
    torch.testing.assert_close(torch.tensor(found), expected)
    assert len(calls) == 1
    with torch.no_grad():
        model(X)
    assert len(calls) == 2


class Wrapper(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, x):
        return self.body(x)


def test_a_pruned_module_can_run_elsewhere():
    network = mlp(4, 6, 2)
    prune.l1_unstructured(network[0], "weight", 0.5)
    moved = devices.on_device(network, torch.device("meta"))
    assert moved(X.to("meta")).shape == (40, 2)
    assert moved[0].weight.is_meta
    assert not network[0].weight.is_meta


def test_an_offloaded_model_reads_like_a_whole_one(tmp_path):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = AutoConfig.for_model("bert", vocab_size=32, intermediate_size=16, **sizes)
    whole, texts = AutoModelForSequenceClassification.from_config(config), sentences(40)
    whole.save_pretrained(tmp_path / "model")
    offloaded = AutoModelForSequenceClassification.from_pretrained(
        tmp_path / "model",
        device_map={"bert": "disk", "classifier": "cpu", "dropout": "cpu"},
        offload_folder=tmp_path / "offload",
    )
    extractors = [PredicateExtractor(one, tokenizer=word_tokenizer()) for one in (whole, offloaded)]
    expected, found = (one.fit(texts, Y).activations(texts) for one in extractors)
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert all(weight.is_meta for weight in offloaded.bert.parameters())
    with pytest.raises(ValueError, match="Leave device unset"):
        extractors[1].set_params(device="meta").fit(texts, Y)
