from functools import partial

import benchmark_kernel
import benchmark_tables
import numpy as np
import pandas as pd
import pytest
import table_networks
from harness import markdown, saved
from toys import uniform_table
from tweeteval_study import word_f1


def test_a_saved_step_runs_once(tmp_path):
    calls = []
    for _ in range(2):
        assert saved(tmp_path / "new" / "step.pickle", lambda x: calls.append(x) or 2 * x, 4) == 8
    assert calls == [4]


def test_markdown():
    frame = pd.DataFrame({"top_k": [1, 2], "share": [0.26, np.nan]})
    assert markdown(frame) == "| top k | share |\n|---|---|\n| 1 | 0.3 |\n| 2 |  |\n"


def test_the_kernel_benchmark_agrees_with_its_loop(device):
    assert benchmark_kernel.measure((200, 20, 3), device)["rows"] == "200"


def test_table_measures_on_a_network_trained_and_reloaded(tmp_path, monkeypatch):
    monkeypatch.setitem(table_networks.RECIPES, "xor", ((16,), "Tanh", 40, 16))
    table = uniform_table(300, "ab")
    table.assign(label=np.where(table["a"] > 0, "yes", "no")).to_csv(
        tmp_path / "t.csv", index=False
    )
    fold = table_networks.load_fold("xor", 0, tmp_path, tmp_path / "t.csv")
    assert (len(fold.X_train), len(fold.X_test)) == (240, 60)

    theirs = benchmark_tables.changes(partial(benchmark_tables.query, fold), fold.X_test)
    assert theirs[0].mean() > 0.3 > 0.1 > theirs[1].mean()  # the label follows the first column
    stump = benchmark_tables.measure(partial(benchmark_tables.cart, 2), fold, theirs)
    assert min(stump["confirmed"], stump["caught"]) > 80
    assert min(stump["fidelity"], stump["accuracy"]) > 90
    assert (stump["clauses"], stump["conditions"]) == (2, 1)
    assert stump["top_rule"] == pytest.approx(stump["balanced"])  # one clause to a class
    assert benchmark_tables.measure(benchmark_tables.majority, fold, theirs)["balanced"] == 50


def test_word_f1_by_substring_and_by_whole_word():
    texts, is_sad = ["So SAD.", "sadly not", "a crusade", "fine"], [True, True, False, False]
    assert word_f1(["sad"], texts, is_sad) == pytest.approx((4 / 5, 2 / 3))
