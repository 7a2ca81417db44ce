from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from sklearn.exceptions import NotFittedError
from sklearn.tree import DecisionTreeClassifier
from toys import a_and_b, planted_pipeline, uniform_table

from neurologic import DNFRuleLearner, RuleSet
from neurologic.rules.trees import prunings

METHODS = ["tree", "vote", "patterns", "positive"]
CUBE = pd.DataFrame(product([False, True], repeat=5), columns=list("pqrst"))


def clauses_for(rules, label):
    return {frozenset(map(str, c.conditions)) for c in rules.clauses[:-1] if c.label == label}


def test_tree_recovers_a_planted_dnf():
    table = pd.concat([CUBE] * 8)
    y = (table.p & table.q) | (table.r & ~table.s)
    rules = DNFRuleLearner(random_state=0).fit(table, y).rules_
    assert rules.predict(table).tolist() == y.tolist()
    assert rules.n_clauses <= 4
    assert "t" not in {name for clause in rules.clauses for name in clause.columns}


def test_vote_recovers_a_majority():
    table = pd.concat([CUBE] * 4)
    y = np.where(table.sum(axis=1) >= 3, "yes", "no")
    rules = DNFRuleLearner(method="vote", random_state=0).fit(table, y).rules_
    assert rules.n_clauses == 2
    assert "3 of [yes]" in str(rules)
    assert "where [yes] is p, q, r, s, t" in str(rules)
    assert rules.predict(table).tolist() == y.tolist()


def test_patterns_lists_each_distinct_vector():
    table = pd.DataFrame({"p": [1, 1, 1, 0, 0], "q": [1, 1, 0, 0, 1]})
    rules = DNFRuleLearner(method="patterns").fit(table, list("aaabb")).rules_
    assert clauses_for(rules, "a") == {frozenset(["p", "q"]), frozenset(["p", "not q"])}
    assert clauses_for(rules, "b") == {frozenset(["not p", "q"]), frozenset(["not p", "not q"])}


def test_positive_keeps_minimal_sets_of_true_predicates():
    own = [[1, 1, 0, 0], [1, 1, 1, 0], [0, 1, 1, 1], [0, 0, 0, 1]]
    table = pd.DataFrame(own + [[0, 0, 0, 0]] * 4, columns=list("pqrs"))
    rules = DNFRuleLearner(method="positive", min_length=2).fit(table, list("aaaabbbb")).rules_
    assert clauses_for(rules, "a") == {frozenset("pq"), frozenset("qrs")}
    assert rules.clauses[-1].label == "b"


def noisy_case(seed, n_classes):
    rng = np.random.default_rng(seed)
    y = np.arange(90) % n_classes
    return rng.random((90, 8)) < rng.random((n_classes, 8))[y], y


@pytest.mark.filterwarnings("ignore:.*only a constant")
@given(
    st.sampled_from(METHODS),
    st.integers(0, 99),
    st.integers(2, 4),
    st.integers(1, 8),
    st.integers(1, 3),
)
def test_caps_hold(method, seed, n_classes, max_clauses, max_length):
    caps = {"max_clauses": max_clauses, "max_length": max_length, "min_length": 1}
    rules = (
        DNFRuleLearner(method=method, random_state=0, **caps)
        .fit(*noisy_case(seed, n_classes))
        .rules_
    )
    assert rules.n_clauses <= max_clauses
    assert rules.to_frame()["length"].max() <= max_length


@pytest.mark.parametrize("method", ["tree", "vote"])
@pytest.mark.parametrize("seed", range(4))
def test_nothing_is_redundant_and_the_figures_are_true(method, seed):
    X, y = noisy_case(seed, 3)
    rules = DNFRuleLearner(method=method, max_clauses=9, random_state=0).fit(X, y).rules_
    predicted, deciding = rules.predict(X), rules.decide(X)
    for index, clause in enumerate(rules.clauses):
        assert clause.coverage == np.mean(deciding == index)
        assert clause.precision == pytest.approx(np.mean(y[deciding == index] == clause.label))
    for index, clause in enumerate(rules.clauses[:-1]):
        before, after = rules.clauses[:index], rules.clauses[index + 1 :]
        variants = [before + after]
        for gone in clause.conditions:
            kept = tuple(one for one in clause.conditions if one != gone)
            variants.append((*before, replace(clause, conditions=kept), *(after if kept else ())))
        for variant in variants:
            assert (RuleSet(variant, rules.columns).predict(X) != predicted).any()


def test_pruning_is_optimal_at_each_size():
    tree = DecisionTreeClassifier(max_leaf_nodes=9, random_state=0).fit(*noisy_case(0, 3)).tree_
    errors = tree.n_node_samples * (1 - tree.value[:, 0].max(1))

    def subtrees(node):
        yield (node,)
        if tree.children_left[node] >= 0:
            sides = subtrees(tree.children_left[node]), subtrees(tree.children_right[node])
            yield from (left + right for left, right in product(*sides))

    for size, leaves in enumerate(prunings(tree), 1):
        fewest = min(errors[list(one)].sum() for one in subtrees(0) if len(one) == size)
        assert (len(leaves), errors[list(leaves)].sum()) == (size, pytest.approx(fewest))


def test_a_constant_warns():
    with pytest.warns(UserWarning, match="only a constant"):
        DNFRuleLearner().fit(np.zeros((6, 2)), [0, 0, 0, 0, 1, 1])


def test_bad_input():
    y = CUBE["p"]
    with pytest.raises(NotFittedError):
        DNFRuleLearner().predict(CUBE)
    with pytest.raises(ValueError, match="Did you mean 'vote'"):
        DNFRuleLearner(method="votes").fit(CUBE, y)
    with pytest.raises(ValueError, match="only true and false"):
        DNFRuleLearner().fit(CUBE * 0.5, y)
    with pytest.raises(ValueError, match="requires y"):
        DNFRuleLearner().fit(CUBE)
    with pytest.raises(ValueError, match="only one class"):
        DNFRuleLearner().fit(CUBE, y | True)
    learner = DNFRuleLearner().fit(CUBE, y)
    assert learner.predict(CUBE[list("tsrqp")]).tolist() == y.tolist()
    with pytest.raises(ValueError, match="lacks the columns"):
        learner.predict(CUBE[list("qrst")])


def test_a_table_from_other_predicates_is_refused():
    frame = uniform_table(100)
    pipe = planted_pipeline(a_and_b).fit(frame)
    pipe[0].fit(frame[:50])
    with pytest.raises(ValueError, match="Refit the DNFRuleLearner"):
        pipe.predict(frame)
