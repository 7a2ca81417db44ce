from itertools import pairwise

import matplotlib
import numpy as np
import pytest
from matplotlib.container import BarContainer
from matplotlib.figure import Figure
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from toys import (
    Parsed,
    identity_network,
    mlp,
    planted_pipeline,
    sentences,
    trigger_pipeline,
    uniform_table,
)

import neurologic as nl
from neurologic import (
    CausalTokenGrounder,
    DecisionTreeGrounder,
    LexiconGrounder,
    PredicateExtractor,
    a_but_b,
    drop_words,
    feature_function_gain,
    report,
    sweep_layers,
    write_report,
)
from neurologic.targets import Bands

matplotlib.use("agg")
MARKUP = "<script>document.title='ran'</script><img src=x> $\\bad{$"
TRAIN, TEST = (uniform_table(300, [MARKUP, "b"], seed) for seed in (0, 1))
TEXTS = [f"{text} {MARKUP}" for text in sentences(30)]


def disc(rows):
    return rows[MARKUP] ** 2 + rows["b"] ** 2 < 0.6


@pytest.fixture(scope="module")
def table_pipe():
    grounder = DecisionTreeGrounder(synthetic_rows=0, effort=0, random_state=0)
    return planted_pipeline(disc, grounder, class_names=[MARKUP, "inside"]).fit(TRAIN)


@pytest.fixture(scope="module")
def text_pipe():
    pipe = trigger_pipeline(CausalTokenGrounder(templates=["exists"]))
    return pipe.set_params(predicateextractor__class_names=["fine", MARKUP]).fit(TEXTS)


def test_notebook_views_keep_user_text_as_text(table_pipe, text_pipe):
    explained = text_pipe[-1].explain(TEXTS[:2])
    asked = nl.top_examples(text_pipe, TEXTS), nl.counterfactuals(table_pipe, TEST[:9])
    for shown in (*table_pipe, *text_pipe, table_pipe[-1].rules_, explained, *asked):
        parsed = Parsed(shown._repr_html_())
        assert not parsed.tags & {"script", "img"}
        assert MARKUP in parsed.text
    assert 'underline">awful</mark>' in explained._repr_html_()
    assert "Not fitted" in DecisionTreeGrounder()._repr_mimebundle_()["text/html"]


def test_text_report_quotes_the_disagreements(text_pipe, tmp_path):
    held_out = [*TEXTS, f"lawful awfulx {MARKUP} #awful", "awfulful"]
    parsed = Parsed(write_report(text_pipe, held_out, tmp_path / "r.html").read_text("utf-8"))
    assert not parsed.tags & {"script", "img"}
    assert "1 of 32 texts" in parsed.text
    assert "awfulful" in parsed.text


@pytest.mark.parametrize("form", ["sets", "points"])
def test_a_lexicon_in_the_report_the_notebook_and_its_plot(form, tmp_path):
    texts = [f"{text} {MARKUP}" for text in sentences(90)]
    pipe = trigger_pipeline(LexiconGrounder(form=form, random_state=0))
    last = pipe.set_params(predicateextractor__class_names=["fine", MARKUP]).fit(texts)[-1]
    page = write_report(pipe, TEXTS, tmp_path / "r.html").read_text("utf-8")
    for markup in (page, last._repr_html_(), last.explain(TEXTS)._repr_html_()):
        parsed = Parsed(markup)
        assert not parsed.tags & {"script", "img"}
        assert MARKUP in parsed.text
        assert "awful" in parsed.text
    assert "bag-of-words baseline" in page
    curve = drawn(report.plot_size_curve, last).lines[0]
    assert curve.get_xdata().tolist() == last.size_curve_["words"].tolist()


def test_plots_mark_words_that_rest_on_too_little():
    grounder = CausalTokenGrounder(templates=["exists"], min_count=1)
    trigger_pipeline(grounder).fit(sentences(6))
    for plot in (report.plot_top_words, report.plot_positions):
        ax = drawn(plot, grounder, "bad")
        assert [label.get_text() for label in ax.get_yticklabels()] == ["awful? (2/2)"]
        assert "fewer than 3" in ax.get_xlabel().replace("\n", " ")


def drawn(plot, *args, **options):
    ax = Figure().subplots()
    assert plot(*args, ax=ax, **options) is ax
    ax.figure.draw_without_rendering()  # fails if a label is read as mathematics
    return ax


def test_table_plots(table_pipe):
    sweep = sweep_layers(table_pipe[0], TRAIN, TEST, y_test=1 * (TEST["b"] > 0), top_k=[1, 2])
    assert drawn(report.plot_layers, sweep).lines[0].get_ydata().tolist() == [1]
    assert (
        drawn(report.plot_top_k, sweep).lines[0].get_ydata().tolist() == sweep["accuracy"].tolist()
    )
    assert drawn(report.plot_neuron, table_pipe[0], TEST).lines[0].get_xdata()[0] == 0.5
    curve = drawn(report.plot_size_curve, table_pipe[-1]).lines[0]
    assert curve.get_ydata().tolist() == table_pipe[-1].size_curve_["fidelity"].tolist()


def widths(ax):
    bars = (one for one in ax.containers if isinstance(one, BarContainer))
    return [[bar.get_width() for bar in one] for one in bars]


def test_plots_of_the_audit(table_pipe, text_pipe):
    stages = nl.evaluate(table_pipe, TEST)
    assert widths(drawn(report.plot_fidelity, stages)) == [stages["fidelity"].tolist()]
    groups = nl.evaluate(table_pipe, TEST, by=TEST["b"] > 0)
    own = groups.xs("refined rules", level="stage")
    assert widths(drawn(report.plot_fidelity, groups))[0] == own["fidelity"].tolist()
    assert widths(drawn(report.plot_fidelity, own)) == [own["fidelity"].tolist()]
    columns = nl.column_effects(table_pipe, TEST).sort_values("network", ascending=False)
    assert widths(drawn(report.plot_column_effects, columns))[1] == columns["rules"].tolist()
    assert widths(drawn(report.plot_neuron_effects, nl.neuron_effects(text_pipe, TEXTS)))[0] == [
        1,
        1,
    ]
    words = nl.word_effects(text_pipe, TEXTS, ["awful", "film"])
    assert widths(drawn(report.plot_word_effects, words)) == [words["shift"][1::2].tolist()]
    recurring = nl.stability(table_pipe, TRAIN, n_fits=2)
    assert widths(drawn(report.plot_stability, recurring, 1)) == [[1]]
    with pytest.raises(TypeError, match="column_effects returns"):
        report.plot_column_effects(table_pipe)


def test_text_plots(text_pipe):
    ax = drawn(report.plot_top_words, text_pipe[-1], MARKUP)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["awful (10/10)"]
    assert drawn(report.plot_positions, text_pipe[-1], MARKUP).images[0].get_array().min() == 1
    model = make_pipeline(CountVectorizer(), MultinomialNB())
    texts = ["good", "bad", "bad but good", "good but bad"] * 25
    gains = feature_function_gain(model, [a_but_b], texts, [1, 0] * 50)
    assert drawn(report.plot_gain, gains).lines[0].get_xdata().tolist() == [25]
    assert report.plot_gain(gains).get_xlabel().startswith("gain")


@pytest.mark.parametrize("rows", [[-1, -1, 0.001, 9], [-9, -9, 1, 1], [-1, 1e-6, 1e-6, 1e-6]])
def test_each_class_is_drawn_on_its_own_side_of_the_threshold(rows):
    rows = np.array(rows)[:, None]
    extractor = PredicateExtractor(identity_network()).fit(rows)
    ax = drawn(report.plot_neuron, extractor, rows, predicate="n0_1")
    threshold = ax.lines[0].get_xdata()[0]
    below, above = ([bar for bar in bars if bar.get_height()] for bars in ax.containers)
    slack = 1e-6 * below[0].get_width()
    assert all(bar.get_x() + bar.get_width() <= threshold + slack for bar in below)
    assert all(bar.get_x() >= threshold - slack for bar in above)
    assert [sum(bar.get_height() for bar in bars) for bars in (below, above)] == [1, 1]


def test_long_labels_are_whole_and_apart():
    functions = [drop_words(*[f"{letter}word{n}" for n in range(9)]) for letter in "abc"]
    model = make_pipeline(CountVectorizer(), MultinomialNB())
    gains = feature_function_gain(model, functions, ["good", "bad"] * 10, [1, 0] * 10, cv=2)
    ax = report.plot_gain(gains)
    ax.figure.draw_without_rendering()
    labels = ax.get_yticklabels()
    boxes = [label.get_window_extent() for label in labels]
    assert [label.get_text().split() for label in labels] == list(map(str.split, gains.index[1:]))
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert not any(one.overlaps(other) for one, other in pairwise(boxes))


def test_misplaced_arguments_are_named(table_pipe):
    with pytest.raises(TypeError, match=r"pass that step, such as pipe\[0\]"):
        report.plot_neuron(table_pipe, TEST)
    with pytest.raises(TypeError, match="Pass labels as y="):
        write_report(table_pipe, TEST, disc(TEST))


def test_bands_print_as_intervals(tmp_path):
    network = mlp(1, 1, 1)
    for weight, value in zip(network.parameters(), [1.0, 0.0, 1.0, 0.0], strict=True):
        weight.data.fill_(value)
    X, names = 3 * uniform_table(200, "x") + 3, ["(-inf, 2)", "[2, 4)", "[4, inf)"]
    extractor = PredicateExtractor(network, target=Bands([2, 4]))
    grounder = DecisionTreeGrounder(synthetic_rows=0, effort=0, random_state=0)
    pipe = make_pipeline(extractor, nl.DNFRuleLearner(random_state=0), grounder).fit(X)

    y = np.digitize(X["x"], [2, 4])
    page = write_report(pipe, X, tmp_path / "r.html", y=y).read_text("utf-8")
    assert all(f"rules: {name}" in page and f">{name}</td>" in page for name in names)
    assert "<td>[4, inf)</td>" in nl.top_examples(pipe, X)._repr_html_()
    legend = drawn(report.plot_neuron, extractor, X).get_legend().get_texts()
    assert [text.get_text() for text in legend[:3]] == [f"class {name}" for name in names]
    effects = nl.neuron_effects(pipe, X, random_state=0)
    ticks = drawn(report.plot_neuron_effects, effects).get_yticklabels()
    assert {tick.get_text() for tick in ticks} == set(names)
