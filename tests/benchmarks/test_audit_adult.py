import audit_adult
import numpy as np
import pandas as pd


def test_the_audit_finds_the_column_that_short_rules_omit(tmp_path, capsys, monkeypatch):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({name: rng.choice(["x", "y"], 2000) for name in ("sex", "race")})
    X["hours"] = rng.integers(80, size=2000)
    y = pd.Series(np.where(X["hours"] > np.where(X["sex"] == "x", 35, 50), ">50K", "<=50K"))
    monkeypatch.setattr(audit_adult, "FIXED", ["sex", "race"])
    encoder = audit_adult.Encoder(X)
    pipe = audit_adult.explainer(audit_adult.train(encoder, X, y), encoder)
    short = {"max_clauses": 2, "max_length": 1, "synthetic_rows": 0, "effort": 0}
    pipe[-1].set_params(**short)
    audit_adult.audit(pipe, X[:1000], X[1000:], y[:1000], y[1000:], tmp_path / "report.html")
    assert "confirms a change for 100%" in capsys.readouterr().out
    assert "this fraction of the network&#39;s: sex (" in (tmp_path / "report.html").read_text()
