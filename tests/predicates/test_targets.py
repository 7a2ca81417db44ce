"""Each target against the same answer worked out from the model's raw output."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from sklearn.base import clone
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from skorch import NeuralNet, NeuralNetBinaryClassifier, NeuralNetRegressor
from torch import nn
from toys import identity_network, mlp, sentences, tiny_bert, word_tokenizer

from neurologic import (
    CausalTokenGrounder,
    DecisionTreeGrounder,
    DNFRuleLearner,
    PredicateExtractor,
    fidelity,
    sweep_layers,
    write_report,
)
from neurologic.targets import Bands, Groups, Threshold, Tokens

pytestmark = pytest.mark.filterwarnings("error:This model", "ignore:.*(converge|Maximum iter)")
X = 3 * torch.randn(300, 3, generator=torch.Generator().manual_seed(0))
FRAME = pd.DataFrame(X.numpy(), columns=list("abc"))
TEXTS = sentences(40)
QUIET = {"train_split": None, "verbose": 0, "lr": 0.1}
SIZES = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


def centred(n_outputs):
    """Return a network whose outputs all vary about zero, and those outputs."""
    network = mlp(3, 16, n_outputs)
    with torch.no_grad():
        network[-1].bias -= network(X).mean(0)
        return network, network(X).double()


def answers(model, rows=X, **options):
    extractor = PredicateExtractor(model, batch_size=64, **options).fit(rows)
    return extractor.network_predictions(rows).tolist()


def hub_model(auto, kind, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES, initializer_range=0.5, **settings)
    return auto.from_config(config).eval()


@pytest.mark.parametrize("ending", [nn.Identity(), nn.Softmax(1), nn.LogSoftmax(1)])
def test_probabilities_are_the_same_whatever_the_model_ends_in(ending):
    network, logits = centred(2)
    expected = np.where(logits.softmax(1)[:, 1] > 0.4, "yes", "no").tolist()
    found = answers(network.append(ending), target=Threshold(0.4), class_names=["no", "yes"])
    assert found == expected

    network, logits = centred(5)
    shares = logits.softmax(1)
    expected = np.where(shares[:, [0, 3]].sum(1) > shares[:, [1, 4]].sum(1), "z", "a").tolist()
    target = Groups({"z": [0, "d"], "a": np.array([1, 4])})
    assert answers(network.append(ending), target=target, class_names=list("abcde")) == expected


@pytest.mark.parametrize("ending", [nn.Identity(), nn.Sigmoid()])
def test_a_single_output_and_one_label_of_many(ending):
    network, logits = centred(1)
    expected = (logits[:, 0].sigmoid() > 0.4).tolist()
    assert answers(network.append(ending), target=Threshold(0.4)) == expected
    network, logits = centred(3)
    found = answers(network.append(ending), target=Threshold(0.4, output=2))
    assert found == (logits[:, 2].sigmoid() > 0.4).tolist()
    assert {type(label) for label in found} == {bool}


def test_one_class_of_a_model_that_says_it_has_classes():
    y = np.digitize(FRAME["a"], [-1, 1]) * 10
    model = MLPClassifier((8,), max_iter=30, random_state=0, learning_rate_init=0.03).fit(FRAME, y)
    expected = (model.predict_proba(FRAME)[:, 1] > 0.3).tolist()
    assert answers(model, FRAME, target=Threshold(0.3, output=10)) == expected
    with pytest.raises(ValueError, match=r"no output 1\..* Its outputs are \[0, 10, 20\]"):
        answers(model, FRAME, target=Threshold(0.3, output=1))


def test_a_multilabel_mlp():
    model = MLPClassifier((8,), learning_rate_init=0.03, random_state=0).fit(FRAME, FRAME > 0)
    found = answers(model, FRAME, target=Threshold(0.25, output="b"), class_names=list("abc"))
    assert found == (model.predict_proba(FRAME)[:, 1] > 0.25).tolist()
    with pytest.raises(ValueError, match=r"multilabel.*targets.Threshold\(0.5, output=0\)"):
        answers(model, FRAME)


@pytest.mark.parametrize("kind", ["mlp", "poisson", "two outputs", "skorch"])
def test_bands(kind):
    y, rows, output = FRAME["a"].abs().to_numpy()[:, None], FRAME, None
    if kind == "skorch":
        model, rows = NeuralNetRegressor(mlp(3, 8, 1), **QUIET).fit(X, np.log1p(y)), X
        model.set_params(predict_nonlinearity=torch.expm1)
    else:
        model = MLPRegressor(hidden_layer_sizes=(8,), learning_rate_init=0.03, random_state=0)
        if kind == "poisson" and "loss" not in model.get_params():
            pytest.skip("this release of scikit-learn has no Poisson loss")
        model.set_params(**({"loss": "poisson"} if kind == "poisson" else {}))
        output = 1 if kind == "two outputs" else None
        model.fit(FRAME, np.hstack([-y, y]) if output else y[:, 0])
    values = model.predict(rows).reshape(300, -1)[:, -1]
    target = Bands([1, 2.5], output=output)
    assert answers(model, rows, target=target) == np.digitize(values, [1, 2.5]).tolist()
    for other in (None, Threshold()):
        with pytest.raises(ValueError, match=r"regressor.*targets.Bands"):
            answers(model, rows, target=other)


def test_every_step_follows_the_target(tmp_path):
    network, values = centred(1)
    expected = np.digitize(values[:, 0], [-0.2, 0.3])
    extractor = PredicateExtractor(network, target=Bands([-0.2, 0.3]))
    grounder = DecisionTreeGrounder(max_clauses=4, synthetic_rows=600, effort=0, random_state=0)
    pipe = make_pipeline(extractor, DNFRuleLearner(random_state=0), grounder).fit(X)
    agreement = np.mean(pipe.predict(X) == expected)
    assert 0.7 < agreement < 1
    for twin in (pipe, pickle.loads(pickle.dumps(pipe)), clone(pipe).fit(X)):
        assert twin.score(X) == fidelity(twin, X) == twin.score(X, expected) == agreement
    assert grounder.evaluate(X).loc["refined rules", "fidelity"] == agreement
    assert sweep_layers(extractor, X, X)["baseline"][0] == np.bincount(expected).max() / 300
    page = write_report(pipe, X, tmp_path / "report.html").read_text()
    for name in ("(-inf, -0.2)", "[-0.2, 0.3)", "[0.3, inf)"):
        assert name in str(grounder.rules_)
        assert name in page


def test_a_value_on_an_edge_is_in_the_band_above():
    network = nn.Sequential(nn.Linear(1, 1, bias=False), nn.ReLU(), nn.Linear(1, 1, bias=False))
    for weight in network.parameters():
        nn.init.ones_(weight)
    found = answers(network, [[0.5], [1.0], [2.0]], target=Bands([1, 2]), class_names=list("lmh"))
    assert found == ["l", "m", "h"]


@pytest.mark.parametrize("ending", [None, nn.Sigmoid()])
def test_a_skorch_nets_own_threshold(ending):
    module = mlp(3, 8, 1).append(ending or nn.Identity())
    loss = nn.BCELoss if ending else nn.BCEWithLogitsLoss
    net = NeuralNetBinaryClassifier(module, criterion=loss, threshold=0.7, **QUIET)
    net.fit(X, (X[:, 0] + X[:, 0].roll(1) > 0).float())
    extractor = PredicateExtractor(net).fit(X)
    assert extractor.network_predictions(X).tolist() == net.predict(X).tolist()
    assert answers(net, target=Threshold(0.4)) == (net.predict_proba(X)[:, 1] > 0.4).tolist()
    net.set_params(threshold=0.2)
    with pytest.raises(ValueError, match="threshold has changed"):
        extractor.network_predictions(X)


def test_models_that_say_they_give_no_classes_are_refused():
    auto, tokenizer = transformers.AutoModelForSequenceClassification, word_tokenizer()
    for problem, line in (("multi_label_classification", "Threshold"), ("regression", "Bands")):
        model = hub_model(auto, "bert", intermediate_size=8, problem_type=problem, num_labels=2)
        with pytest.raises(ValueError, match=rf"target=neurologic\.targets\.{line}"):
            answers(model, TEXTS, tokenizer=tokenizer)
    net = NeuralNet(mlp(3, 8, 3), criterion=nn.BCEWithLogitsLoss, **QUIET).fit(X, (X > 0).float())
    logits = net.forward(X)
    with pytest.raises(ValueError, match="multilabel loss"):
        answers(net)
    assert answers(net, target=lambda output: output) == logits.argmax(1).tolist()
    assert answers(net, target=Threshold(output=1)) == (logits[:, 1] > 0).tolist()


def test_a_hub_model_that_does_not_say_which_it_is():
    tokenizer = word_tokenizer()
    model, target = tiny_bert(tokenizer, TEXTS), Threshold(output="up")
    with pytest.raises(ValueError, match="problem_type"):
        PredicateExtractor(model, tokenizer=tokenizer, target=target).fit(TEXTS, [True, False] * 20)
    model.config.problem_type = "single_label_classification"
    expected = [name == "up" for name in answers(model, TEXTS, tokenizer=tokenizer)]
    assert answers(model, TEXTS, tokenizer=tokenizer, target=target) == expected


def test_labels_from_a_function_meet_y_by_value_only():
    network, logits = centred(3)
    high = (logits[:, 2] > 0).numpy()
    words = PredicateExtractor(network, target=lambda z: np.where(z[:, 2] > 0, "high", "low"))
    with pytest.raises(ValueError, match="Use the same in both"):
        words.fit(X, high.astype(int))
    with pytest.raises(ValueError, match="do not match"):
        make_pipeline(words, DNFRuleLearner()).fit(X).score(X, high.astype(int))
    found = answers(network, target=lambda z: z[:, 2] > 0, class_names=["no", "yes"])
    assert found == np.where(high, "yes", "no").tolist()


class WithFeatures(nn.Module):
    def __init__(self, pack=tuple):
        super().__init__()
        self.body, self.pack = centred(3)[0], pack

    def forward(self, x):
        features = self.body[:2](x)
        return self.pack([features, self.body[2](features)])


@pytest.mark.filterwarnings("ignore:.*none of the classes")
def test_outputs_that_may_not_be_class_scores_are_refused():
    network, logits = centred(3)
    with pytest.raises(ValueError, match=r"do not sum to 1.*Threshold"):
        answers(network.append(nn.Sigmoid()))
    for pack in (tuple, lambda parts: dict(zip("ab", parts, strict=True))):
        with pytest.raises(ValueError, match=r"several things.*output\[1\]"):
            answers(WithFeatures(pack))
    with pytest.raises(ValueError, match="several things"):
        answers(WithFeatures(tuple), target=Threshold(output=1))
    with pytest.raises(ValueError, match="several things"):
        answers(WithFeatures(lambda parts: (parts[1], -parts[1])))
    # The second part feeds the head, so only the first can be the scores.
    assert answers(WithFeatures(lambda parts: parts[::-1])) == logits.argmax(1).tolist()
    with warnings.catch_warnings(action="error"):
        named = WithFeatures(lambda parts: dict(zip(["z", "logits"], parts, strict=True)))
        assert answers(WithFeatures(lambda z: (z[1], z[1].softmax(1)))) == answers(named)
        assert answers(named) == answers(centred(3)[0].append(nn.Softmax(1)))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda out: out[1], lambda z: z.argmax(1)),
        (lambda out: out[1].numpy()[:, 1:2], lambda z: z[:, 1] > 0),
        (lambda out: out[1].argmax(1, keepdim=True), lambda z: z.argmax(1)),
        (lambda out: out[1][:, 0] > 0.1, lambda z: z[:, 0] > 0.1),
        (lambda out: out[1][:, 0].sign(), lambda z: z[:, 0].sign()),
        (
            lambda out: ["a long name" if x > 0.5 else "no" for x in out[1][:, 0]],
            lambda z: np.where(z[:, 0] > 0.5, "a long name", "no"),
        ),
    ],
)
def test_a_function_gives_scores_or_labels(function, expected):
    extractor = PredicateExtractor(WithFeatures(), target=function, batch_size=1).fit(X)
    assert extractor.network_predictions(X).tolist() == expected(centred(3)[1]).tolist()


def test_a_functions_scores_get_the_models_names_only_in_the_models_order():
    tokenizer = word_tokenizer()
    model = tiny_bert(tokenizer, TEXTS)
    own = answers(model, TEXTS, tokenizer=tokenizer)
    assert answers(model, TEXTS, tokenizer=tokenizer, target=lambda out: 2 * out.logits) == own
    swapped = answers(model, TEXTS, tokenizer=tokenizer, target=lambda out: out.logits.flip(1))
    assert swapped == [int(name == "down") for name in own]


def test_repeated_names_are_told_apart():
    network, logits = centred(3)
    names, apart = ["crane", "stork", "crane"], np.array(["crane (0)", "stork", "crane (2)"])
    assert answers(network, class_names=names) == apart[logits.argmax(1)].tolist()
    with pytest.raises(ValueError, match=r"Pass one of \['crane \(0\)', 'crane \(2\)'\]"):
        answers(network, class_names=names, target=Groups({"a": "crane", "b": "stork"}))


def test_one_row_survives_squeeze():
    model = WithFeatures(lambda parts: parts[1].squeeze())
    extractor = PredicateExtractor(model, batch_size=299).fit(X)
    assert extractor.network_predictions(X).tolist() == centred(3)[1].argmax(1).tolist()


@pytest.mark.parametrize("kind", ["gpt2", "t5"])
def test_the_next_token(kind):
    tokenizer, choices, kept = word_tokenizer(), ["good", "long", "plot"], []
    if kind == "gpt2":
        model, start = hub_model(transformers.AutoModelForCausalLM, kind), {}
    else:
        settings = {"d_ff": 8, "d_kv": 4, "decoder_start_token_id": 2}
        model = hub_model(transformers.AutoModelForSeq2SeqLM, kind, **settings)
        start = {"decoder_input_ids": torch.tensor([[2]])}
    tokenizer.model_input_names = ["input_ids"]
    ids = tokenizer.convert_tokens_to_ids(choices)
    rows = (model(torch.tensor([row]), **start).logits[0, -1] for row in tokenizer(TEXTS).input_ids)
    logits = torch.stack(list(rows)).detach()
    model.lm_head.register_forward_hook(lambda *passed: passed[-1] - logits.mean(0))
    model.lm_head.register_forward_hook(lambda *passed: kept.append(passed[-1].shape[1]))
    extractor = PredicateExtractor(model, tokenizer=tokenizer, target=Tokens(choices), n_jobs=1)
    pipe = make_pipeline(extractor, DNFRuleLearner(), CausalTokenGrounder(templates=["exists"]))
    expected = np.array(choices)[(logits - logits.mean(0))[:, ids].argmax(1)]
    assert pipe.fit(TEXTS)[0].network_predictions(TEXTS).tolist() == expected.tolist()
    assert set(kept) == {1}  # the vocabulary is scored at one position only


def test_a_long_prompt_loses_its_start():
    model, target = hub_model(transformers.AutoModelForCausalLM, "gpt2"), Tokens(["good", "long"])
    extractor = PredicateExtractor(model, tokenizer=word_tokenizer(max_length=5), target=target)
    with pytest.warns(UserWarning, match="truncated"):
        found = extractor.fit(TEXTS, ["good", "long"] * 20).activations(["we saw the film today"])
    np.testing.assert_array_equal(found, extractor.activations(["the film today"]))


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        (["good", "awful"], r"splits into \['aw', '##ful'\]"),
        (["good", "xyz"], "not one known token"),
        (["good", "GOOD"], "the same token"),
    ],
)
def test_a_choice_that_is_not_one_token_is_refused(choices, message):
    model = hub_model(transformers.AutoModelForCausalLM, "gpt2")
    with pytest.raises(ValueError, match=message):
        answers(model, TEXTS, tokenizer=word_tokenizer(), target=Tokens(choices))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Threshold(25), "from 0 to 1"),
        (lambda: Threshold(), "has 3 outputs"),
        (lambda: Threshold(output=3), "no output 3"),
        (lambda: Threshold(output="toxic"), "Pass a position, or class_names"),
        (lambda: Bands([2, 1]), "increasing"),
        (lambda: Bands([0]), "Say which one"),
        (lambda: Groups({"all": [0, 1, 2]}), "two or more groups"),
        (lambda: Groups({"a": [0], "b": []}), "have no outputs"),
        (lambda: Tokens(" he"), "two or more strings"),
        (lambda: Tokens([" he", " she"]), "Pass tokenizer="),
        (lambda: lambda output: output[:, 0], "no label"),
        (lambda: lambda output: output[:1], "a label for each row"),
        (lambda: "toxic", "target must be a Threshold"),
    ],
)
def test_bad_targets(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        answers(centred(3)[0], target=make())


@pytest.mark.parametrize(
    ("n_outputs", "target"),
    [
        (1, None),
        (1, Threshold(0.2)),
        (1, Bands([-300, 0.5, 300])),
        (2, None),
        (2, Threshold(0.2)),
        (3, Threshold(0.2, output=1)),
        (3, Groups({"ends": [0, 2], "middle": [1]})),
        (3, torch.neg),
    ],
)
def test_margins_pick_the_predicted_class_and_do_not_saturate(n_outputs, target):
    network = mlp(1, 2, n_outputs)
    network[0].load_state_dict(identity_network()[0].state_dict())
    network[2].weight.data = torch.tensor([[1.0, -1], [-1, 1], [2, -2]])[:n_outputs]
    rows = np.linspace(-900, 900, 401)[:, None] ** 3 / 900**2
    answers = PredicateExtractor(network, target=target).fit(rows)._predicate_set.query(rows)
    assert (answers.classes.labels[answers.margins.argmax(1)] == answers.predictions).all()
    lead = answers.margins[:, 1] - answers.margins[:, 0]
    assert (np.diff(lead[:10]) != 0).all()
    assert len(np.unique(answers.probabilities[:10].round(12), axis=0)) == 1


def test_bands_print_as_intervals_and_compare_as_numbers():
    network, _ = centred(1)
    learner = DNFRuleLearner(random_state=0)
    pipe = make_pipeline(PredicateExtractor(network, target=Bands([0])), learner).fit(X)
    explained = learner.explain(pipe[0].transform(X))["prediction"]
    assert (explained == pipe.predict(X)).all()
    for labels in explained, learner.rules_.to_frame()["class"], pipe[0].predicates_["class"]:
        assert set(map(str, labels)) == {"(-inf, 0)", "[0, inf)"}
