import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from torch.utils.data import TensorDataset
from toys import planted_pipeline, sentences, trigger_pipeline

from neurologic import DecisionTreeGrounder, SynthesisGrounder, write_report

SERIES = np.random.default_rng(0).normal(size=(900, 2, 20))
QUICK = {"effort": 0.1, "random_state": 0}


def peaks(rows):
    return np.asarray(rows)[:, 0].max(1) > 2


def describe(rows):
    rows = np.asarray(rows)
    return pd.DataFrame({"level": rows[:, 1].mean(1), "peak": rows[:, 0].max(1)})


@pytest.mark.parametrize("cls", [DecisionTreeGrounder, SynthesisGrounder])
@pytest.mark.parametrize(
    "convert", [np.array, lambda x: TensorDataset(torch.tensor(x), torch.ones(len(x)))]
)
def test_rules_are_over_the_description(cls, convert, tmp_path):
    train, test, seen = convert(SERIES[:600]), convert(SERIES[600:]), []
    pipe = planted_pipeline(peaks, cls(describe=describe, **QUICK))
    hook = pipe[0].model.register_forward_hook(lambda _, args, __: seen.append(len(args[0])))
    grounder = pipe.fit(train)[-1]
    hook.remove()
    assert grounder.n_synthetic_ == 0
    assert 600 <= sum(seen) < 650  # a few more show which columns of a table are read
    assert [clause.columns for clause in grounder.rules_.clauses] == [("peak",), ()]
    expected = grounder.rules_.predict(describe(SERIES[600:])).tolist()
    assert np.mean(expected == peaks(SERIES[600:])) > 0.99
    for twin in (pipe, grounder, pickle.loads(pickle.dumps(pipe)), clone(pipe).fit(train)):
        assert twin.predict(test).tolist() == expected
    assert grounder.explain(test)["values"][0] == {"peak": SERIES[600, 0].max()}
    assert "peak" in write_report(pipe, test, tmp_path / "report.html").read_text()


@pytest.mark.parametrize("is_fitted", [False, True])
def test_a_transformer_describes_texts(is_fitted):
    texts, counter = sentences(90), CountVectorizer()
    counter = counter.fit(["awful plot"]) if is_fitted else counter
    grounder = trigger_pipeline(DecisionTreeGrounder(describe=counter, **QUICK)).fit(texts)[-1]
    assert grounder.rules_.clauses[0].columns == ("awful",)
    assert len(grounder.rules_.columns) == (2 if is_fitted else 13)
    assert grounder.predict(["so awful", "fine"]).tolist() == ["bad", "fine"]
    assert hasattr(counter, "vocabulary_") == is_fitted


def test_a_series_stays_a_series():
    texts = pd.Series(sentences(60), index=np.arange(60)[::-1])
    grounder = DecisionTreeGrounder(describe=lambda rows: {"f": rows.str.count("wf")}, **QUICK)
    assert trigger_pipeline(grounder).fit(texts).score(texts) == 1
    assert grounder.explain(texts).index.equals(texts.index)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda rows: rows.str.len()[1:], "returned 59 rows for 60"),
        (lambda rows: rows.str.len().sort_values(), "another order"),
        (lambda rows: None, "must return a DataFrame"),
        ("length", "a function or a transformer"),
        (None, "Pass as describe"),
    ],
)
def test_a_wrong_description(wrong, message):
    with pytest.raises((TypeError, ValueError), match=message):
        trigger_pipeline(DecisionTreeGrounder(describe=wrong)).fit(pd.Series(sentences(60)))
