import pickle
import sys
from copy import deepcopy

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from pretend_device import devices_in_pickle, pretending
from sklearn import clone

from neurologic.feature_functions.cnn.estimator import SentenceCNN
from neurologic.feature_functions.text_functions import a_but_b, drop_words

TEXTS = [
    f"{a} {b} {c}" for a in ("a", "the") for c in ("film", "plot") for b in ("good", "bad")
] * 5
LABELS = ["pos", "neg"] * 20


def quick(functions=(), **options):
    defaults = {"max_epochs": 4, "batch_size": 10, "validation_fraction": None, "random_state": 0}
    return SentenceCNN(functions, **defaults | options)


@pytest.fixture(scope="module")
def fitted():
    return quick().fit(pd.Series(TEXTS, index=range(40, 0, -1)), LABELS)


def test_it_learns_a_planted_word_and_takes_any_text(fitted):
    assert fitted.predict(["GOOD!", "bad", "some bad acting"]).tolist() == ["pos", "neg", "neg"]
    assert fitted.predict_proba(["", "unseen"]).sum(axis=1) == pytest.approx(1)
    assert fitted.predict([]).shape == (0,)


def test_the_module_and_encode_give_the_predictions(fitted):
    cnn, texts = deepcopy(fitted).set_params(functions=[a_but_b]), ["bad but good film", ""]
    assert (cnn.encode(texts) != 0).tolist() == [[True, True], [False, False]]
    *_, head = cnn.module_.modules()
    shapes = []
    head.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))
    logits = cnn.module_(cnn.encode(texts)).detach()
    assert shapes == [(2, 300)]
    assert logits.softmax(1).numpy() == pytest.approx(fitted.predict_proba(["good film", ""]))


def test_raw_and_tokenised_text_give_the_same_words():
    cnn = quick().partial_fit(["it 's not , is n't it ?", "no"], [0, 1])
    raw, tokenised = cnn.encode(["It\u2019s not, isn't it?", "it 's not , is n't it ?"]).tolist()
    assert raw == tokenised
    assert len(set(raw)) == 7


def test_random_state_alone_decides_the_fit(fitted):
    state = torch.get_rng_state()
    again = pickle.loads(pickle.dumps(clone(fitted).fit(TEXTS, LABELS)))
    assert torch.equal(state, torch.get_rng_state())
    assert np.array_equal(again.predict_proba(TEXTS), fitted.predict_proba(TEXTS))
    other = quick(random_state=1).fit(TEXTS, LABELS)
    assert not np.allclose(other.predict_proba(TEXTS), fitted.predict_proba(TEXTS))


def test_functions_equal_rewriting_beforehand(fitted):
    contrasted = [f"{a} but {b}" for a, b in zip(TEXTS[::-1], TEXTS, strict=True)]
    cnn = quick([a_but_b]).fit(contrasted, LABELS)
    assert np.array_equal(cnn.predict_proba(contrasted), fitted.predict_proba(TEXTS))


def test_partial_fits_add_up_to_a_fit_across_a_swap_and_a_pickle(fitted):
    cnn = quick().partial_fit(TEXTS, LABELS).partial_fit(TEXTS, LABELS)
    cnn = pickle.loads(pickle.dumps(cnn)).set_params(functions=[drop_words("um")])
    for _ in range(2):
        cnn.partial_fit([f"um {text}" for text in TEXTS], LABELS)
    assert np.array_equal(cnn.predict_proba(TEXTS), fitted.predict_proba(TEXTS))


def test_partial_fit_learns_new_words_and_no_new_classes():
    cnn = quick().partial_fit(["good"], ["pos"], classes=["pos", "neg"])
    cnn.partial_fit(["superb", "awful"] * 50, ["pos", "neg"] * 50)
    assert cnn.predict(["superb", "awful"]).tolist() == ["pos", "neg"]
    with pytest.raises(ValueError, match="'meh'} are not among"):
        cnn.partial_fit(["fine"], ["meh"])


def state_of(cnn):
    """All that a later call can depend on, in a form that can be compared."""
    state = {"random_state": cnn.random_state.get_state()[1:3], "names": sorted(vars(cnn))}
    if hasattr(cnn, "module_"):
        weights = dict(cnn.module_.named_parameters())
        state |= {name: (one.detach(), one.grad) for name, one in weights.items()}
        state |= {"optimizer": vars(cnn._optimizer), "stream": cnn._rng.bit_generator.state}
        state |= {"words": cnn.vocabulary_, "size": cnn.module_.embedding.num_embeddings}
        state |= {"epochs": cnn.n_epochs_, "seen": cnn._seen_this_epoch}
    return deepcopy(state)


def interrupted_at(line, work):
    """Press Ctrl-C before that line of ours to run. Return whether ``work`` got so far."""
    files = ("/cnn/estimator.py", "/cnn/optimizer.py", "/cnn/network.py")
    earlier = sys.gettrace()
    n_lines = 0

    def trace(frame, event, _):
        nonlocal n_lines
        if not frame.f_code.co_filename.endswith(files):
            return None
        n_lines += event == "line"
        if n_lines == line and frame.f_code.co_name != "partial_fit":
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(earlier)
    return False


@pytest.mark.parametrize("texts", [None, ["good film", "bad plot"], ["superb film", "awful"]])
def test_an_interrupted_partial_fit_changes_nothing(texts, monkeypatch):
    monkeypatch.setattr("neurologic.feature_functions.cnn.vocabulary._RANDOM_SIZE", 3)
    cnn = quick(distill=[a_but_b], batch_size=1, random_state=np.random.RandomState(0))
    if texts is not None:
        cnn.partial_fit(TEXTS[:2], LABELS[:2])
    batch = texts or TEXTS[:2], LABELS[:2]
    expected, line = state_of(deepcopy(cnn).partial_fit(*batch)), 1
    before = state_of(cnn)
    while interrupted_at(line, lambda: cnn.partial_fit(*batch)):
        np.testing.assert_equal(as_arrays(state_of(cnn)), as_arrays(before))
        assert torch.is_grad_enabled()
        line += 5
    assert line > 200
    np.testing.assert_equal(as_arrays(state_of(cnn)), as_arrays(expected))


def as_arrays(state):
    if isinstance(state, dict | list | tuple):
        items = state.items() if isinstance(state, dict) else enumerate(state)
        return {key: as_arrays(value) for key, value in items}
    return state.numpy() if torch.is_tensor(state) else state


def test_small_calls_share_an_epoch_of_distilling():
    cnn, rng = quick(distill=[a_but_b]), np.random.default_rng(0)
    for epoch in (1, 2, 3):
        for rows in rng.permutation(8).reshape(4, 2):
            cnn.partial_fit(np.array(TEXTS)[rows], np.array(LABELS)[rows], classes=["neg", "pos"])
            assert cnn.n_epochs_ == epoch


def test_polars_gives_the_same_fit(fitted):
    cnn = quick().fit(pl.Series(TEXTS), pl.Series(LABELS))
    table = pl.DataFrame({"text": TEXTS})
    assert np.array_equal(cnn.predict_proba(table), fitted.predict_proba(TEXTS))


def test_labels_in_another_order_are_refused():
    with pytest.raises(ValueError, match="y has the index of X in another order"):
        quick().fit(pd.Series(TEXTS), pd.Series(LABELS)[::-1])


def test_early_stopping_returns_to_the_best_epoch():
    # With opposite validation labels, each epoch is worse than the one before.
    cnn = quick(max_epochs=20, patience=2).fit(TEXTS, LABELS, X_val=TEXTS, y_val=LABELS[::-1])
    assert (cnn.n_epochs_, len(cnn.validation_scores_)) == (1, 3)
    one_epoch = quick(max_epochs=1).fit(TEXTS, LABELS)
    assert np.array_equal(cnn.predict_proba(TEXTS), one_epoch.predict_proba(TEXTS))


def test_held_out_texts_are_not_trained_on():
    words = [f"word{number}" for number in range(40)]
    cnn = quick(max_epochs=1, validation_fraction=0.25).fit(words, LABELS)
    assert (cnn.encode(words) == cnn.encode(["unseen"])).sum() == 10


def test_the_heads_norm_is_capped(fitted):
    cnn = deepcopy(fitted)
    cnn.module_.head.weight.data *= 1000
    cnn.partial_fit(TEXTS[:2], LABELS[:2])
    assert cnn.module_.head.weight.norm(dim=1).tolist() == pytest.approx([3, 3], abs=1e-4)


def test_the_teacher_follows_its_formula(fitted):
    cnn = deepcopy(fitted).set_params(distill=[a_but_b])
    texts = ["a bad film but good", "a bad film"]
    (whole, plain), (clause,) = cnn.predict_proba(texts), cnn.predict_proba(["good"])
    teacher = whole * np.exp(6 * clause)
    expected = np.array([teacher / teacher.sum(), plain])
    assert cnn.teacher_predict_proba(texts) == pytest.approx(expected, abs=1e-6)
    assert cnn.teacher_predict(texts).tolist() == cnn.classes_[expected.argmax(1)].tolist()


def test_the_student_learns_the_rule_where_labels_say_nothing():
    contrasts = ["bad but good", "good but bad"]
    texts = ["good", "bad"] * 4 + contrasts * 2
    labels = ["pos", "neg"] * 4 + ["pos", "pos", "neg", "neg"]

    def lean_to_b(**options):
        cnn = quick(max_epochs=40, batch_size=12, **options).fit(texts, labels)
        return np.subtract(*cnn.predict_proba(contrasts)[:, 1])

    assert lean_to_b(distill=[a_but_b]) > lean_to_b() + 0.2


@pytest.mark.parametrize(
    ("options", "X", "y", "message"),
    [
        ({}, ["good", None], [0, 1], "Row 1 is None"),
        ({}, pd.DataFrame({"text": TEXTS, "id": 0}), LABELS, "pass the text column"),
        ({}, "ab", [0, 1], "Wrap it in a list"),
        ({}, TEXTS, LABELS[1:], "40 texts and 39 labels"),
        ({}, TEXTS, ["pos"] * 40, "Two or more classes"),
        ({}, ["", " "], [0, 1], "Every training text is empty"),
        ({"validation_fraction": 0.1}, ["a", "b"], [0, 1], "set it to None"),
        ({"batch_size": 0}, TEXTS, LABELS, "batch_size"),
        ({"distill": a_but_b}, TEXTS, LABELS, "distill must be a list"),
        ({"functions": [len]}, TEXTS, LABELS, "len failed on row 0"),
        ({"device": "cuda:99"}, TEXTS, LABELS, "not available"),
    ],
)
def test_bad_input(options, X, y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        quick(**options).fit(X, y)


def test_no_teacher_without_a_rule_and_no_loss_from_a_failed_fit(fitted):
    cnn = deepcopy(fitted)
    with pytest.raises(ValueError, match="no teacher"):
        cnn.teacher_predict(TEXTS)
    with pytest.raises(ValueError, match="empty"):
        cnn.fit(["", ""], ["other", "labels"])
    assert cnn.predict(TEXTS).tolist() == fitted.predict(TEXTS).tolist()


@pytest.mark.parametrize(("device", "default"), [("cuda", None), ("mps", None), ("cuda", "cuda")])
def test_a_device_gives_the_results_of_the_cpu(device, default):
    def results(device):
        cnn = quick(distill=[a_but_b], max_epochs=2, validation_fraction=0.2, device=device)
        texts = [f"bad but {text}" for text in TEXTS]
        cnn.fit(texts, LABELS).partial_fit(["new"], ["pos"]).partial_fit(["newer"], ["neg"])
        assert not devices_in_pickle(cnn)
        loaded = pickle.loads(pickle.dumps(cnn))
        return loaded.predict_proba(texts), cnn.teacher_predict_proba(texts)

    expected = results("cpu")
    with pretending(default=default):
        np.testing.assert_equal(results(device), expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_fit_matches_the_cpu_and_rests_there():
    cnn = quick(distill=[a_but_b], device="cuda").fit(TEXTS, LABELS).partial_fit(["new"], ["pos"])
    assert {parameter.device.type for parameter in cnn.module_.parameters()} == {"cpu"}
    on_gpu = cnn.predict_proba(TEXTS)
    assert cnn.set_params(device="cpu").predict_proba(TEXTS) == pytest.approx(on_gpu, abs=1e-4)
