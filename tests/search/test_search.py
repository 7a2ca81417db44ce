"""The clause search, against brute force on tables small enough to try everything."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest

from neurologic import RuleSet
from neurologic.logic import Clause, Column, Compare, IsMissing, OneOf
from neurologic.logic.rows import Rows
from neurologic.search.cuts import Choice, Cuts, size_of
from neurologic.search.features import Features
from neurologic.search.local_search import Search
from neurologic.search.refinement import Refinement
from neurologic.search.splits import tree_leaves

PENALTY = 1e-6
SEEDS = pytest.mark.parametrize("seed", range(12))


def cuts_on(frame, seed=0, penalty=PENALTY):
    numeric = list(frame.select_dtypes("number"))
    categorical = [name for name in frame if name not in numeric]
    rng = np.random.default_rng(seed)
    return Cuts(Rows(frame), [*map(Column, numeric)], categorical, penalty, rng)


def every_condition(frame):
    for name, column in frame.items():
        values = sorted(column.dropna().unique().tolist())
        gaps = [False, True] if column.isna().any() else [False]
        if column.isna().any():
            yield from (IsMissing(name), ~IsMissing(name))
        if column.dtype.kind in "if":
            for value, operator, or_missing in product(values[:-1], ("<=", ">"), gaps):
                yield Compare(Column(name), operator, value, or_missing)
        else:
            for count, or_missing in product(range(1, len(values) + 1), gaps):
                yield from (OneOf(name, some, or_missing) for some in combinations(values, count))


def best_gain(conditions, rows, indices, gain):
    """Covering every row, or none, needs no condition."""
    return max(
        [0, gain.sum(), *(gain @ condition.holds(rows)[indices] for condition in conditions)]
    )


def chosen(cuts, indices, gain):
    choice = Choice(indices, gain, gain.sum(), cuts.penalty)
    cuts.improve(choice, try_sums=False)
    return [choice.atom.condition] if choice.atom else []


def small_table(rng, n_rows, levels=4):
    frame = pd.DataFrame(rng.integers(levels, size=(n_rows, 2)), columns=["a", "b"])
    frame["b"] = frame["b"].mask(rng.random(n_rows) < 0.2)
    return frame.assign(c=rng.choice(["x", "y", "z"], n_rows))


def as_rule_set(rules):
    return RuleSet([Clause(tuple(atom.condition for atom in r.atoms), r.label) for r in rules])


COLUMNS = {
    "distinct": lambda rng, n: rng.standard_cauchy(n),
    "tied": lambda rng, n: rng.integers(5, size=n),
    "mostly zero": lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.2),
    "with gaps": lambda rng, n: np.where(rng.random(n) < 0.3, np.nan, rng.normal(size=n)),
    "infinite": lambda rng, n: rng.choice([-1.0, 0.5, 2.0, np.inf], n),
    "category": lambda rng, n: rng.choice(list("uvwxyz"), n),
    "category with gaps": lambda rng, n: rng.choice(np.array([*"xyz", None]), n),
}


@SEEDS
@pytest.mark.parametrize("kind", COLUMNS)
def test_the_cut_on_one_column_is_the_best_there_is(kind, seed):
    rng = np.random.default_rng(seed)
    n_rows = [7, 64, 65, 700][seed % 4]
    frame = pd.DataFrame({"x": COLUMNS[kind](rng, n_rows)})
    cuts, indices = cuts_on(frame), np.flatnonzero(rng.random(n_rows) < 0.7)
    gain = rng.normal(size=len(indices))
    proposed = chosen(cuts, indices, gain)
    expected = best_gain(every_condition(frame), cuts.rows, indices, gain)
    assert best_gain(proposed, cuts.rows, indices, gain) == pytest.approx(expected)


@SEEDS
def test_the_best_column_is_chosen(seed):
    rng = np.random.default_rng(seed)
    frame = small_table(rng, 300, levels=9)
    cuts, indices, gain = cuts_on(frame), np.arange(300), rng.normal(size=300)
    proposed = chosen(cuts, indices, gain)
    expected = best_gain(every_condition(frame), cuts.rows, indices, gain)
    assert best_gain(proposed, cuts.rows, indices, gain) == pytest.approx(expected)


def test_a_corner_is_the_pair_that_gains_only_together():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 6)), columns=list("abcdef"))
    cuts, gain = cuts_on(frame), np.where((frame.b > 0) ^ (frame.e > 0), 1.0, -1.0)
    corner = Clause(tuple(atom.condition for atom in cuts.corner(np.arange(900), gain)), 1)
    assert sorted(corner.columns) == ["b", "e"]
    assert gain[corner.holds(cuts.rows)].mean() > 0.8


@SEEDS
def test_the_search_scores_a_list_as_the_rule_set_runs_it(seed):
    rng = np.random.default_rng(seed)
    frame = small_table(rng, n_rows := 60 + seed)
    codes, weights = np.arange(n_rows) % 3, rng.dirichlet(np.ones(n_rows))
    search, pool = (
        Search(cuts_on(frame, penalty=0.01), codes, weights, 2),
        [*every_condition(frame)],
    )
    clauses = [[pool[i] for i in rng.choice(len(pool), 2)] for _ in range(4)] + [[]]
    rules = [search.rule([*map(search.cuts.atom, c)], int(rng.integers(3))) for c in clauses]
    predicted = as_rule_set(rules).predict(frame)
    size = sum(size_of(condition) for clause in clauses for condition in clause)
    assert search.predict(rules).tolist() == predicted.tolist()
    assert search.score(rules) == pytest.approx(
        weights @ (predicted == codes) - 0.01 * size, abs=2e-4
    )


@SEEDS
def test_no_change_of_one_condition_improves_a_tuned_list(seed):
    rng = np.random.default_rng(seed)
    frame = small_table(rng, 200)
    codes, weights = rng.integers(3, size=200), rng.dirichlet(np.ones(200))
    search = Search(cuts_on(frame, seed), codes, weights, 3)
    grown = search.extend(search.constant(), 5)
    tuned = search.tune(grown, sweeps=50)
    assert search.score(search.constant()) < search.score(grown) <= search.score(tuned) + 1e-12

    reached = weights @ (as_rule_set(tuned).predict(frame) == codes)
    atoms = [*map(search.cuts.atom, every_condition(frame))]
    for index, rule in enumerate(tuned[:-1]):
        for position, atom in product(range(min(len(rule.atoms) + 1, 3)), atoms):
            changed = [*rule.atoms[:position], atom, *rule.atoms[position + 1 :]]
            other = [*tuned[:index], search.rule(changed, rule.label), *tuned[index + 1 :]]
            assert search.agreement(other) <= reached + 10 * PENALTY


@SEEDS
def test_refinement_finds_the_best_clause_of_two_conditions(seed):
    rng = np.random.default_rng(seed)
    frame = small_table(rng, 120)
    codes = ((frame.a + frame.b.fillna(1) + rng.normal(size=120) > 3) ^ (frame.c == "x")).to_numpy()
    cuts, weights = cuts_on(frame, seed), rng.dirichlet(np.full(120, 5))
    masks = [condition.holds(cuts.rows) for condition in every_condition(frame)]
    shares = [weights @ ((one & other) == codes) for one, other in product(masks, masks)]
    optimum = max(max(shares), 1 - min(shares))
    search = Refinement(cuts, np.array([False, True]), codes.astype(int), weights, 2, effort=5)
    found = RuleSet(search.at_size(2))
    assert weights @ (found.predict(frame) == codes) == pytest.approx(optimum, abs=1e-4)


def impurity(leaves, rows, holds):
    parts = [holds[leaf.holds(rows)] for leaf in leaves]
    return sum(len(part) * part.var() for part in parts if len(part))


@SEEDS
def test_a_predicates_tree_takes_the_purest_split_at_each_step(seed):
    rng = np.random.default_rng(seed)
    frame = small_table(rng, 300, levels=9)
    frame["c"] = frame["c"].mask(rng.random(300) < 0.1)
    rows, holds = Rows(frame), rng.random(300) < 0.4
    features = Features(rows, [Column("a"), Column("b")], ["c"])
    pool = [
        one
        for one in every_condition(frame)
        if not isinstance(one, OneOf) or (len(one.values) == 1 and not one.or_missing)
    ]
    for n_leaves in range(1, 5):
        leaves = tree_leaves(features, holds, n_leaves)
        options = (
            [*(other for other in leaves if other is not leaf)]
            + [Clause((*leaf.conditions, side), True) for side in (one, ~one)]
            for leaf, one in product(leaves, pool)
        )
        best = min(impurity(option, rows, holds) for option in options)
        grown = tree_leaves(features, holds, n_leaves + 1)
        assert impurity(grown, rows, holds) == pytest.approx(best)
