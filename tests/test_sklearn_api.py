import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks
from toys import a_and_b, planted_pipeline, sentences, trigger_pipeline, uniform_table

import neurologic
from neurologic import (
    CausalTokenGrounder,
    DecisionTreeGrounder,
    DNFRuleLearner,
    LexiconGrounder,
    PredicateExtractor,
    ScorecardGrounder,
    SynthesisGrounder,
)

QUICK = {"synthetic_rows": 0, "effort": 0, "random_state": 0}
TABLE = uniform_table(150)

# The checks feed random floats. The learner takes only booleans, and a grounder only a carried
# truth table, so they meet the checks in a pipeline, behind an extractor of ready activations.
PIPELINE_EXCEPTIONS = {
    "check_dont_overwrite_parameters": "scikit-learn's Pipeline changes its own steps in fit",
    "check_estimators_overwrite_params": "scikit-learn's Pipeline changes its own steps in fit",
}


def expected_failures(estimator):
    return PIPELINE_EXCEPTIONS if hasattr(estimator, "steps") else {}


@pytest.mark.filterwarnings("ignore:.*only a constant")
@estimator_checks.parametrize_with_checks(
    [
        PredicateExtractor(),
        make_pipeline(PredicateExtractor(), DNFRuleLearner(random_state=0)),
        *(
            make_pipeline(PredicateExtractor(top_k=2), DNFRuleLearner(random_state=0), grounder)
            for grounder in (
                DecisionTreeGrounder(**QUICK),
                SynthesisGrounder(max_clauses=4, **QUICK),
            )
        ),
    ],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "cls",
    [
        DNFRuleLearner,
        DecisionTreeGrounder,
        SynthesisGrounder,
        ScorecardGrounder,
        CausalTokenGrounder,
        LexiconGrounder,
    ],
)
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_set_params,
        estimator_checks.check_estimators_unfitted,
        estimator_checks.check_mixin_order,
    ],
)
def test_checks_that_need_no_fit(cls, check):
    check(cls.__name__, cls())


@pytest.fixture(params=["tree", "synthesis", "words", "lexicon"])
def case(request):
    if request.param in ("words", "lexicon"):
        texts, causal = sentences(48), CausalTokenGrounder(templates=["exists"])
        pipe = trigger_pipeline(
            causal if request.param == "words" else LexiconGrounder(random_state=0)
        )
        return pipe, texts, np.array(["bad" if "awful" in text else "fine" for text in texts])
    cls = DecisionTreeGrounder if request.param == "tree" else SynthesisGrounder
    return planted_pipeline(a_and_b, cls(max_clauses=2, **QUICK)), TABLE, a_and_b(TABLE).astype(int)


def test_slices_pickles_and_copies(case):
    pipe, X, y = case
    pipe.fit(X)
    for twin in (
        pipe,
        pickle.loads(pickle.dumps(pipe)),
        copy.deepcopy(pipe),
        clone(pipe).fit(X, y),
    ):
        assert twin.score(X) == twin[:-1].score(X) == twin[-1].score(X) == twin.score(X, y) == 1
        assert twin[-1].predict(X).tolist() == twin[-1].rules_.predict(X).tolist() == list(y)


@pytest.mark.parametrize("with_labels", [False, True])
def test_grid_search(case, with_labels):
    pipe, X, y = case
    search = GridSearchCV(pipe, {"predicateextractor__top_k": [1, 2]}, cv=2, error_score="raise")
    assert search.fit(X, y if with_labels else None).best_score_ > 0.9
    assert search.best_estimator_[0].model is pipe[0].model


def test_set_output_and_feature_names(case):
    pipe, X, _ = case
    twin = clone(pipe[:-1].set_output(transform="pandas"))
    assert pipe.fit(X).score(X) == 1
    assert list(twin.fit_transform(X).columns) == list(twin.get_feature_names_out())
    assert list(twin.get_feature_names_out()) == list(twin[0].predicates_["name"])


def test_memory(case, tmp_path, monkeypatch):
    pipe, X, _ = case
    first = pipe.set_params(memory=str(tmp_path)).fit(X)[-1].rules_
    monkeypatch.setattr("neurologic.predicates.extractor.forward_pass", None)  # a refit would fail
    assert clone(pipe).fit(X)[-1].rules_ == first


def test_metadata_routing(case):
    pipe, X, y = case
    with sklearn.config_context(enable_metadata_routing=True):
        pipe[-1].set_score_request(sample_weight=True)
        weights, labels = np.arange(len(y)), np.roll(y, 1)
        expected = np.average(labels == y, weights=weights)
        assert expected != pytest.approx(np.mean(labels == y))
        assert pipe.fit(X).score(X, labels, sample_weight=weights) == pytest.approx(expected)


def test_clone_shares_what_is_borrowed():
    model = MLPClassifier((3,), solver="lbfgs", random_state=0).fit(TABLE, a_and_b(TABLE))
    extractor = PredicateExtractor(model, class_names=["no", "yes"]).fit(TABLE)
    twin = clone(extractor)
    assert twin.model is model
    assert twin.class_names is not extractor.class_names
    with pytest.raises(NotFittedError):
        twin.transform(TABLE)


def test_any_estimator_can_follow():
    pipe = planted_pipeline(a_and_b, LogisticRegression())
    assert pipe.fit(TABLE, a_and_b(TABLE)).score(TABLE, a_and_b(TABLE)) == 1


def test_public_names_resolve_and_import_is_light():
    assert all(getattr(neurologic, name).__name__.endswith(name) for name in neurologic.__all__)
    code = "import sys, neurologic; assert not {'torch', 'sklearn', 'pandas'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
