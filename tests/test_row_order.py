"""A Series with the rows' index in another order is refused wherever one is taken."""

import pytest
from sklearn.base import clone
from toys import a_and_b, planted_pipeline, uniform_table

import neurologic as nl

X = uniform_table(200)
Y = a_and_b(X).astype(int)
SHUFFLED = Y.sample(frac=1, random_state=0)
CALLS = {
    "extractor": lambda pipe, y: clone(pipe[0]).fit(X, y),
    "learner": lambda pipe, y: clone(pipe[1]).fit(pipe[0].transform(X), y),
    "grounder": lambda pipe, y: clone(pipe[2]).fit(pipe[:2].transform(X), y),
    "learner's weights": lambda pipe, y: clone(pipe[1]).fit(pipe[0].transform(X), None, y + 1),
    "grounder's weights": lambda pipe, y: clone(pipe[2]).fit(pipe[:2].transform(X), None, y + 1),
    "score": lambda pipe, y: pipe.score(X, y),
    "score's weights": lambda pipe, y: pipe.score(X, sample_weight=y + 1),
    "evaluate": lambda pipe, y: nl.evaluate(pipe, X, y),
    "evaluate method": lambda pipe, y: pipe[-1].evaluate(X, y),
    "sweep": lambda pipe, y: nl.sweep_layers(pipe[0], X, X, y_test=y),
}


@pytest.fixture(scope="module")
def pipe():
    grounder = nl.DecisionTreeGrounder(synthetic_rows=100, effort=0.1, random_state=0)
    return planted_pipeline(a_and_b, grounder).fit(X)


@pytest.mark.parametrize("name", CALLS)
def test_a_shuffled_series_is_refused_and_the_advice_works(pipe, name):
    with pytest.raises(ValueError, match=r"another order\. Pass \w+\.loc\[X\.index\]"):
        CALLS[name](pipe, SHUFFLED)
    CALLS[name](pipe, SHUFFLED.loc[X.index])


def test_rows_without_an_index_are_matched_by_position(pipe):
    relabelled = Y.set_axis(SHUFFLED.index)
    assert pipe.score(X.to_numpy(), relabelled) == pipe.score(X, Y)
