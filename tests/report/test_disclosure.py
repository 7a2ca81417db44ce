"""A report can be handed over: it shows only what its first screen says."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from toys import Parsed, planted_pipeline, sentences, trigger_pipeline, uniform_table

import neurologic as nl
from neurologic.audit.context import AuditContext
from neurologic.audit.failures import failure_rules

SECRETS = r"@mail|Jane|40000\d{5}|oncology|maternity|0\.77777|person\d"


def patients(seed, count=600):
    X, numbers = uniform_table(count, "ab", seed), np.arange(count) + count * seed
    X["sex"] = np.resize(["f", "m", "m"], count)
    X["email"] = [f"p{n}@mail.example" for n in numbers]
    X["note"] = [f"Jane called about bill {n}" for n in numbers]
    X["account"] = 4_000_000_000 + 37 * numbers
    # These two mark where simple rules fail, so a search of all the columns would name them.
    X["ward"] = np.where((X["a"] > 0) != (X["a"] + X["b"] > 0), "oncology", "maternity")
    X["dose"] = np.where(X["ward"] == "oncology", 0.77777, 0)
    return X.set_axis([f"person{n}" for n in numbers])


TRAIN, TEST = patients(0), patients(1)


def diagonal(rows):
    return rows["a"] + rows["b"] > 0.1 * (rows["sex"] == "f")


def reading_identifiers(rows):
    odd = (rows["note"].str.len() + rows["email"].str.len() + rows["account"]) % 50 == 0
    return diagonal(rows) | odd


def rough(**options):
    return nl.DecisionTreeGrounder(max_clauses=2, max_length=1, synthetic_rows=200, **options)


def after_a_selection():
    select = make_column_transformer(
        ("passthrough", ["a", "b", "sex"]), verbose_feature_names_out=False
    )
    return make_pipeline(
        select.set_output(transform="pandas"), *planted_pipeline(diagonal, rough(random_state=0))
    )


def as_they_are(rows):
    return rows.assign(twice=2 * rows["dose"])


PIPELINES = {
    "grounder": lambda: planted_pipeline(diagonal, rough(random_state=0)),
    "learner": lambda: planted_pipeline(diagonal),
    "earlier step": after_a_selection,
    "describe": lambda: planted_pipeline(diagonal, rough(describe=as_they_are, random_state=0)),
    "identifiers are read": lambda: planted_pipeline(reading_identifiers, rough(random_state=0)),
    "by a learner too": lambda: planted_pipeline(reading_identifiers),
}

pytestmark = pytest.mark.filterwarnings("ignore:No rule will use some columns")


@pytest.fixture
def page_of(tmp_path):
    def page_of(pipe, X, **options):
        return nl.write_report(pipe, X, tmp_path / "report.html", **options).read_text("utf-8")

    return page_of


@pytest.mark.parametrize("kind", PIPELINES)
def test_only_the_columns_that_are_read_and_name_nobody_are_shown(kind, page_of):
    pipe = PIPELINES[kind]().fit(TRAIN)
    page = page_of(pipe, TEST, effects=kind == "grounder")
    assert re.findall(SECRETS, page) == []
    assert "in at most 3 of their 8 columns" in page.partition("</header>")[0]
    assert "<td>m</td>" in page
    assert "twice &" not in page
    assert re.findall(SECRETS, page_of(pipe, TEST[:4], effects=False)) == []


def test_rows_are_known_by_position(page_of):
    pipe = PIPELINES["grounder"]().fit(TRAIN)
    page = page_of(pipe, TEST.set_axis(TEST["account"]), effects=False, max_rows=600)
    quoted = re.findall(r'<td class="quiet">(\d+)</td>\s*<td><b>', page)
    assert sorted(map(int, quoted)) == np.flatnonzero(pipe.predict(TEST) != diagonal(TEST)).tolist()


def test_clauses_are_numbered_as_in_explain(page_of):
    pipe = PIPELINES["grounder"]().fit(TRAIN)
    page = page_of(pipe, TEST, effects=False)
    quoted = re.findall(r'<td class="quiet">(\d+)</td>\s*<td><b>.*?clause (\d+)', page, re.DOTALL)
    rows, clauses = np.array(quoted, dtype=int).T
    assert clauses.tolist() == pipe[-1].explain(TEST)["clause"].iloc[rows].tolist()
    rules = page.partition('<section id="rules">')[2].partition("</section>")[0]
    assert re.findall(r'<td class="quiet">(\d+)', rules) == ["0", "1"]
    assert re.findall(r"<tr>\s*<td>(\d+)", pipe[-1]._repr_html_()) == ["0", "1"]


def test_a_slice_of_failures_numbers_its_clause_as_explain_does():
    pipe = make_pipeline(nl.PredicateExtractor(top_k=2), nl.DNFRuleLearner(random_state=0))
    X = uniform_table(600, "ab")
    pipe.fit(X, (X["a"] > 0) & (X["b"] > 0))
    wrong = pipe[-1].explain(pipe[0].transform(X))["clause"].to_numpy() == 0
    context = AuditContext.of(pipe, X, "write_report")
    (worst,) = failure_rules(context, None, wrong, np.random.default_rng(0)).to_dict("records")
    assert worst["where"] in ("clause 0 decides", "clause 1 does not decide")


def test_a_column_that_is_asked_for_is_shown_as_groups(page_of):
    page = page_of(PIPELINES["grounder"]().fit(TRAIN), TEST, by="ward", effects=False)
    assert set(re.findall(SECRETS, page)) == {"oncology", "maternity"}
    assert "names the groups that were asked for" in page


def test_a_rare_text_in_a_category_is_not_quoted(page_of):
    train, test = (X[["a", "b", "sex"]].copy() for X in (TRAIN, TEST))
    test.iloc[:2] = [[0.9, 0.9, "ask Jane"], [-0.9, -0.9, "or Jane"]]
    page = page_of(planted_pipeline(diagonal).fit(train), test, effects=False)
    assert "(rare value)" in page
    assert "Jane" not in page


def test_a_table_of_which_nothing_may_be_quoted(page_of):
    pipe = planted_pipeline(lambda rows: rows["account"] % 2 == 0).fit(TRAIN[["account", "email"]])
    page = page_of(pipe, TEST[["account", "email"]], effects=False)
    assert "0 of their 2 columns" in page
    assert re.findall(SECRETS, page) == []


def test_an_error_is_not_quoted(page_of):
    def strict(rows):
        if len(wrong := rows[(rows["ward"] == "oncology") != (rows["dose"] > 0)]):
            raise ValueError(f"Check {wrong['email'].iloc[0]}")
        return diagonal(rows)

    page = page_of(planted_pipeline(strict).fit(TRAIN), TEST[:40])
    assert "ended in a ValueError" in page
    assert re.findall(SECRETS, page) == []


def test_max_rows_0_quotes_no_row_of_a_table(page_of):
    pipe = PIPELINES["grounder"]().fit(TRAIN)
    values = {f"{value:.5g}" for value in TEST["b"]}
    for max_rows in (0, 1):
        page = page_of(pipe, TEST, max_rows=max_rows, effects=False)
        assert bool(values & set(Parsed(page).text.split())) == bool(max_rows)
        assert ("This page quotes no row" in page) != bool(max_rows)


def test_max_rows_0_quotes_no_text(page_of):
    texts = sentences(30)
    pipe = trigger_pipeline(nl.CausalTokenGrounder(templates=["exists"])).fit(texts)
    signed = pd.Series([f"{text} Jane" for text in [*texts, "awfulful"]]).add_prefix("person")
    assert set(re.findall(SECRETS, page_of(pipe, signed, effects=False))) == {"Jane"}
    assert re.findall(SECRETS, page_of(pipe, signed, max_rows=0)) == []


def test_max_rows_0_shows_no_image(page_of):
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU(), torch.nn.AdaptiveAvgPool2d(1)
    model = torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(4, 2))
    images = torch.rand(16, 3, 12, 12) * torch.rand(16, 3, 1, 1)
    model[-1].bias.data -= model(images).mean(0).data
    steps = nl.PredicateExtractor(model, top_k=1), nl.DNFRuleLearner(random_state=0)
    pipe = make_pipeline(*steps, nl.CausalRegionGrounder(max_pictures=2)).fit(images)
    page = page_of(pipe, images, effects=False)
    assert "<img" in page
    assert "crops of training images" in page
    assert "<img" not in page_of(pipe, images, effects=False, max_rows=0)
    assert "<img" not in page_of(pipe[:-1], images, effects=False, max_rows=0)
