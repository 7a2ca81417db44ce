import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from toys import a_and_b, mlp, planted_pipeline, uniform_table

from neurologic import (
    DecisionTreeGrounder,
    DNFRuleLearner,
    PredicateExtractor,
    balanced_fidelity,
    fidelity,
    majority_baseline,
    sweep_layers,
)

TRAIN, TEST = uniform_table(300), uniform_table(200, seed=1)


def too_small():
    grounder = DecisionTreeGrounder(max_clauses=2, max_length=1, synthetic_rows=0, effort=0)
    return planted_pipeline(a_and_b, grounder)


def test_scorers_and_the_stage_table():
    pipe = too_small().fit(TRAIN)
    network, predicted = a_and_b(TEST).astype(int), pipe[-1].rules_.predict(TEST)
    expected = (
        np.mean(network == predicted),
        balanced_accuracy_score(network, predicted),
        1 - network.mean(),
    )
    assert expected[0] < 1
    for estimator in (pipe, pipe[-1]):
        scorers = fidelity, balanced_fidelity, majority_baseline
        assert [scorer(estimator, TEST, 1 - network) for scorer in scorers] == pytest.approx(
            expected
        )
    assert pipe.score(TEST) == expected[0]
    assert pipe.score(TEST, 1 - network) == pytest.approx(1 - expected[0])
    assert pipe.score(TEST, sample_weight=1.0 * (network == predicted)) == 1

    stages = pipe[-1].evaluate(TEST, 1 - network)
    assert stages["fidelity"].to_dict() == pytest.approx(
        {
            "hidden rules": 1,
            "substituted rules": np.mean(pipe[-1].substituted_rules_.predict(TEST) == network),
            "refined rules": expected[0],
            "majority baseline": expected[2],
        }
    )
    assert stages.loc["refined rules", "accuracy"] == pytest.approx(1 - expected[0])


def test_scorers_work_in_cross_validation_and_after_any_last_step():
    scores = cross_validate(
        too_small(), TRAIN, scoring={"rules": fidelity, "guess": majority_baseline}, cv=2
    )
    assert (scores["test_rules"] > scores["test_guess"]).all()
    pipe = make_pipeline(too_small()[0], LogisticRegression()).fit(TRAIN, a_and_b(TRAIN))
    assert fidelity(pipe, TEST) == 1


def test_sweep_runs_the_network_once_and_equals_separate_fits():
    network, seen = mlp(5, 8, 6, 2), []
    with torch.no_grad():
        scores = network(torch.tensor(TRAIN.to_numpy()).float())
        network[-1].bias[1] -= (scores[:, 1] - scores[:, 0]).quantile(0.5)
    network.register_forward_hook(lambda _, args, __: seen.append(len(args[0])))
    y = (TEST["a"] > 0).astype(int)
    sweep = sweep_layers(PredicateExtractor(network), TRAIN, TEST, y_test=y, top_k=[1, 4])
    assert 0 <= sum(seen) - len(TRAIN) - len(TEST) < 30  # which the trials take
    assert list(zip(sweep["layer"], sweep["top_k"], strict=True)) == [
        (1, 1),
        (1, 4),
        (2, 1),
        (2, 4),
    ]
    for row in sweep.itertuples():
        extractor = PredicateExtractor(network, layer=row.layer, top_k=row.top_k)
        pipe = make_pipeline(extractor, DNFRuleLearner(random_state=0)).fit(TRAIN)
        assert (row.fidelity, row.accuracy) == (pipe.score(TEST), pipe.score(TEST, y))
        assert row.clauses == pipe[-1].rules_.n_clauses
    on_train = sweep_layers(extractor, TRAIN, TRAIN, layers=[2]).iloc[0]
    assert on_train["purity_1"] == pytest.approx(
        extractor.predicates_.groupby("class")["purity"].mean()[1]
    )


def test_top_rule_accuracy_of_one_perfect_clause_per_class():
    sweep = sweep_layers(planted_pipeline(a_and_b)[0], TRAIN, TEST, top_k=1)
    assert sweep[["purity", "top_rule_accuracy", "clauses"]].to_numpy().tolist() == [[2, 1, 2]]
