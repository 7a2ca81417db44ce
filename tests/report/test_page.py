"""The report, read as its reader would: each finding is there when it is true, and only then."""

import io
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from playwright.sync_api import sync_playwright
from scipy import sparse
from sklearn.pipeline import make_pipeline
from torch.utils.data import TensorDataset
from toys import Adding, Parsed, a_and_b, identity_network, mlp, planted_pipeline, uniform_table

import neurologic as nl
from neurologic import write_report
from neurologic.logic import Clause, Column, Compare

MARKUP = "<script>document.title='ran'</script><img src=x>{{ 7 * 7 }}\" onload=\"x"
TRAIN, TEST = uniform_table(1500, "abc"), uniform_table(1500, "abc", seed=1)


def quick(**options):
    return nl.DecisionTreeGrounder(synthetic_rows=0, effort=0.1, random_state=0, **options)


def chain(model, *steps, **options):
    learner = nl.DNFRuleLearner(random_state=0)
    return make_pipeline(nl.PredicateExtractor(model, **options), learner, *steps)


@pytest.fixture
def read(tmp_path):
    def read(pipe, X, section=None, **options):
        page = write_report(pipe, X, tmp_path / "report.html", **options).read_text("utf-8")
        if section is not None:
            page = re.search(rf'<section id="{section}">.*?</section>', page, re.DOTALL)[0]
        return " ".join(Parsed(page.partition("</style>")[2] or page).text.split())

    return read


def test_right_rules_raise_no_worry(read):
    pipe = planted_pipeline(a_and_b, quick()).fit(TRAIN)
    assert "The checks below found nothing" in read(pipe, TEST, "findings")
    text = read(pipe, TEST)
    for fact in ("Sequential with 10 parameters", "Layer '1', of 2 neurons", "fitted on 1,500"):
        assert fact in text
    assert f"neurologic {nl.__version__}" in text
    assert "0 for the fit" in text


def test_a_column_that_the_rules_name_is_not_called_omitted(read):
    pipe = planted_pipeline(a_and_b, quick()).fit(TRAIN)
    only_a = Clause((Compare(Column("a"), ">", 0),), 1), Clause((), 0)
    rules = nl.RuleSet((Clause((Compare(Column("b"), ">", 5),), 0), *only_a))
    assert "omit" not in read(pipe, TEST, "findings", rules=rules)
    assert "omit" in read(pipe, TEST, "findings", rules=nl.RuleSet(only_a))


def test_labels_that_do_not_line_up_and_rows_of_one_class(read):
    pipe = planted_pipeline(a_and_b, quick()).fit(TRAIN)
    y = a_and_b(TEST).to_numpy(int)
    assert "than chance" not in read(pipe, TEST, "model", y=y)
    assert "than chance" in read(pipe, TEST, "model", y=y[::-1])
    assert "than chance" in read(pipe, TEST, "model", y=1 - y)
    one_class = read(pipe, TEST[y == 0], "model")
    assert "all the checked rows one class" in one_class
    assert "could not be checked" not in one_class


def test_an_omitted_column_a_weak_group_and_where_they_fail(read):
    def rule(rows):
        return rows["a"] > np.where(rows["sex"] == "f", 0.5, 0)

    train, test = (X.assign(sex=np.where(X["c"] > 0.6, "f", "m"), c=0) for X in (TRAIN, TEST))
    pipe = planted_pipeline(rule, quick(max_clauses=2, max_length=1)).fit(train)
    worries, agrees = read(pipe, test, "findings"), pipe.predict(test) == rule(test)
    effect = nl.column_effects(pipe, test, random_state=0)["network"]["sex"]
    assert f"this fraction of the network's: sex ({effect:.1%})." in worries
    assert f"{agrees[test['sex'] == 'f'].mean():.1%} where sex is f" in worries
    assert "The rules match the model less often for one group" in worries
    assert "not clearly better than a plain surrogate" in worries
    where = read(pipe, test, "failures", y=1 * (test["a"] > 0))
    assert f"on {(~agrees).sum()} of 1,500 rows" in where
    assert re.search(r"sex is (not 'm'|'f')", where)
    assert "a <= 0.5" in where
    assert "true label" in where
    assert "No input or neuron was changed" in read(pipe, test, "model", effects=False)


def test_the_model_has_findings_of_its_own_when_the_rules_are_right(read):
    def rule(rows):
        return rows["a"] > np.where(rows["sex"] == "f", 0.5, 0)

    train, test = (X.assign(sex=np.where(X["c"] > 0.6, "f", "m"), c=0) for X in (TRAIN, TEST))
    pipe, y = planted_pipeline(rule, quick()).fit(train), 1 * (test["a"] > 0)
    text, women = read(pipe, test, "model", y=y, by="sex"), test["a"][test["sex"] == "f"]
    assert f"It predicts \u201c1\u201d for {(women > 0.5).mean():.1%} (" in text
    assert f"it is right for {(women[women > 0] > 0.5).mean():.1%} (" in text
    assert f"the rates are {(women > 0).mean():.1%} and" in text
    assert "Changing only sex changes predictions" in text
    assert "100% of all errors: sex is 'f' and 0 < a <= 0.5" in text
    text = read(pipe, test, "model", y=1 * rule(test), by="b")
    assert "No slice with more errors" in text
    assert "No gap between the groups" in text
    assert "too small to judge" in read(pipe, test[:60], "model", by="sex", effects=False)
    assert "pass y" in read(pipe, test, "model", effects=False)


def test_the_header_says_which_class_a_threshold_is_for(read):
    target = nl.targets.Threshold(0.3)
    pipe = planted_pipeline(a_and_b, target=target, class_names=["deny", "lend"]).fit(TRAIN)
    assert "\u201clend\u201d if its probability is above 0.3" in read(pipe, TEST, effects=False)


def test_a_stand_in_is_overstated(read):
    def rule(rows):  # a matters only far from b
        return (rows["b"] > 0) | (rows["a"] > rows["b"] + 1.8)

    train, test = (X.assign(b=X["a"]) for X in (TRAIN, TEST))
    pipe = planted_pipeline(rule, quick()).fit(train)
    assert pipe[-1].rules_.used_columns == ["a"]
    assert re.search(r"overstate one column.*: a \(\d\d\.\d% against 0\.\d%\)", read(pipe, test))


def test_failures_at_random_earn_no_group_and_no_description(read):
    def noisy(rows):
        return (rows["a"] > 0) != (np.sin(1e6 * rows["b"]) > 0.95)

    kinds = {f"k{n}": np.random.default_rng(n).integers(8, size=1500) for n in range(20)}
    pipe = planted_pipeline(noisy, quick(max_clauses=2)).fit(TRAIN)
    text = read(pipe, TEST.assign(**kinds), effects=False)
    assert "less often for" not in text
    assert "No short description was found" in text


def test_rules_no_better_than_a_constant(read):
    with pytest.warns(UserWarning, match="only a constant"):
        pipe = planted_pipeline(a_and_b, quick(max_clauses=1)).fit(TRAIN)
    worries = read(pipe, TEST, "findings")
    for worry in ("do not beat a constant", "rough approximation", "is low for 1 (0%)"):
        assert worry in worries


def test_neurons_that_only_show_the_decision(read):
    model = mlp(1, 4, 2)
    model[0].weight.data, model[0].bias.data = (
        torch.tensor([[-1.0], [1], [-1], [1]]),
        torch.zeros(4),
    )
    model[2].bias.data = torch.tensor([1e-6, 0])
    model[2].weight.data = torch.eye(2, 4).roll(2, 1)  # it reads only the copies
    worries = read(chain(model, top_k=1).fit(TRAIN[["a"]]), TEST[["a"]], "findings")
    assert "not the network's mechanism" in worries
    assert "changes 0.0% of the network's predictions" in worries
    model[2].bias.data[0] = 0.9  # so that patching seldom changes a prediction
    text = read(chain(model, top_k=4).fit(TRAIN[["a"]]), TEST[["a"]])
    assert "this test says nothing" in text
    assert "not the network's mechanism" not in text


def test_a_word_that_only_goes_with_a_class(read):
    model, texts = Adding({"awful": 5.0}, start=-2.0), ["so awful indeed", "so fine", "so so"] * 30
    pipe = chain(model, nl.LexiconGrounder(vocabulary=["indeed"]), preprocessor=model.count)
    assert "hardly affect the network" in (worries := read(pipe.fit(texts), texts, "findings"))
    assert "points: indeed" in worries
    asked = read(pipe, texts, "effects", words={"fine": "awful"})
    assert "fine replaced by awful 1 30 +83.3" in asked
    found = read(pipe, ["so fine", "so so"] * 30, "model", words=["awful", "fine"])
    assert "\u201cawful\u201d changes predictions. When it is inserted, 100.0% (" in found
    assert "fine" not in found


def test_a_network_that_refuses_edited_rows_still_gets_a_report(read):
    def strict(rows):
        if (rows["b"] != rows["a"]).any():
            raise ValueError("a and b differ")
        return rows["a"] > 0

    X = TRAIN.assign(b=TRAIN["a"])[:40]
    worries = read(planted_pipeline(strict, quick()).fit(X), X, "model")
    assert "columns could not be checked. The attempt ended in a ValueError" in worries
    assert "a and b differ" not in worries


def resaved(X):
    return pd.read_csv(io.StringIO(X.to_csv(index=False)))


WHOLE = (TRAIN[:300] * 1000).round().clip(lower=-300).astype(int)
MIXED = WHOLE.assign(kind=pd.Categorical(np.resize(["x", None, "7"], 300)), b=WHOLE["b"] / 7)
SAME_ROWS = {
    "shuffled": (MIXED, MIXED.sample(frac=0.5, random_state=0).iloc[:, ::-1]),
    "through a file": (MIXED, resaved(MIXED)),
    "as records": (MIXED, MIXED.iloc[:, ::-1].to_dict("records")),
    "as floats": (WHOLE, torch.tensor(WHOLE.to_numpy("f4"))),
    "as sparse": (WHOLE, sparse.csr_array(WHOLE.to_numpy())),
}


@pytest.mark.parametrize(("fitted", "again"), SAME_ROWS.values(), ids=SAME_ROWS)
def test_training_rows_are_never_called_held_out(read, fitted, again):
    pipe = planted_pipeline(lambda rows: rows["a"] > 0, quick()).fit(fitted)
    text = read(pipe, again)
    assert "100% of the rows are identical to ones used in the fit" in text
    assert "held-out" not in text.lower()
    assert "300 held-out rows" in read(pipe, fitted.assign(c=fitted["c"] + 5000))


def test_rows_are_held_out_only_from_every_step(read):
    pipe = planted_pipeline(a_and_b, quick()).fit(TRAIN)
    pipe[-1].fit(pipe[:-1].transform(TEST[:750]))
    assert "held-out" not in read(pipe, TRAIN)
    assert "of which 750 equal a training row" in read(pipe, TEST)
    assert "750 held-out rows" in read(pipe, TEST[750:])


def test_rows_that_cannot_be_recognised_are_not_called_held_out(read):
    rows = TensorDataset(torch.tensor(TRAIN[["a"]].to_numpy()))
    text = read(chain(identity_network()).fit(rows), rows)
    assert "not known whether" in text
    assert "held-out" not in text


def test_every_kind_of_pipeline_gets_a_report(read):
    y, images = a_and_b(TRAIN), np.random.default_rng(0).normal(size=(90, 2, 3))
    pipe, bare = planted_pipeline(a_and_b, quick()).fit(TRAIN), TRAIN > 0
    many = np.arange(1500) % 30
    cases = [
        (pipe[-1], TEST, None),
        (pipe[-1], pipe[:-1].transform(TEST), None),
        (pipe[1], pipe[0].transform(TRAIN)[:], 1 * y),
        (nl.DNFRuleLearner().fit(bare, y), bare, y),
        (chain(None, top_k=1).fit(TRAIN, y), TRAIN, y),
        (chain(None).fit(np.eye(30)[many], many), np.eye(30)[many], np.roll(many, 1)),
        (planted_pipeline(lambda rows: rows[:, 0, 0] > 0).fit(images), images, None),
        (pipe, TEST[:1], None),
    ]
    for fitted, X, labels in cases:
        assert f"on {fitted.score(X, labels):.1%} of {len(X):,} " in read(fitted, X, y=labels)


def test_report_in_a_browser(tmp_path, out_of_reach):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        out_of_reach("no chromium on PATH")

    def disc(rows):
        return rows[MARKUP] ** 2 + rows["b"] ** 2 < 0.6

    train, test = (X.rename(columns={"a": MARKUP}).assign(c=MARKUP) for X in (TRAIN, TEST))
    pipe = planted_pipeline(disc, quick(max_clauses=2), class_names=[MARKUP, "inside"]).fit(train)
    path = write_report(pipe, test, tmp_path / "r.html", title=MARKUP, by="c", max_rows=1000)
    wrong = (pipe.predict(test) == "inside") != disc(test)
    with sync_playwright() as playwright:
        browser, requests, colours = playwright.chromium.launch(executable_path=chromium), [], []
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert requests == [path.as_uri()]
        assert page.locator("script, img, [onload]").count() == 0
        assert page.title() == page.inner_text("h1") == MARKUP
        assert page.locator("#rules tbody").bounding_box()["y"] < 800
        assert f"{1 - wrong.mean():.1%}" in page.inner_text("tr:has-text('refined rules')")
        counts = page.locator("td.fraction").all_inner_texts()
        assert counts == [
            f"{n:,}" for n in pd.crosstab(disc(test), pipe.predict(test)).to_numpy().flat
        ]
        quoted = page.locator(".disagreements tbody td:first-child").all_text_contents()
        assert sorted(map(int, quoted)) == np.flatnonzero(wrong).tolist() != []
        for link in page.locator("a").all():
            assert page.locator(link.get_attribute("href")).count() == 1
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            colours.append(page.eval_on_selector("code", "e => getComputedStyle(e).color"))
        for width in (800, 1000, 1100, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            ends = page.eval_on_selector_all(
                ".track", "all => all.map(e => e.getBoundingClientRect().right)"
            )
            box = page.locator("#agreement").bounding_box()
            assert max(ends) <= box["x"] + box["width"]
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert colours == ["rgb(0, 0, 0)", "rgb(255, 255, 255)"]
