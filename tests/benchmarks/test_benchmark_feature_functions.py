import benchmark_feature_functions as benchmark
import pandas as pd


def test_the_report_matches_counted_scores():
    labels = ["positive", "positive", "negative", "negative"]
    answers = {"CNN": ["positive"] * 3 + ["negative"], "CNN-F": labels}
    rows = {"label": labels, "has_but": [True, False, True, False], "data": "cr"}
    predictions = pd.concat(
        pd.DataFrame({**rows, "method": method, "prediction": answers[method], "run": run})
        for method in answers
        for run in range(2)
    )
    overall, on_but = benchmark.report(benchmark.score_runs(predictions)).split("A-but-B")
    assert "| CNN | 66.7 ± 0.0 (88.1) | 100.0 ± 0.0 (88.1) | 80.0 ± 0.0 (88.0) | 75.0" in overall
    assert overall.strip().endswith("+25.0 ± 0.0 |")
    assert on_but.strip().endswith("+50.0 ± 0.0 |")
    # t(0.975, 2) = 4.303, and the standard error is 1 / sqrt(3).
    assert benchmark.mean_and_interval(pd.Series([1, 2, 3])) == "2.0 ± 2.5"
