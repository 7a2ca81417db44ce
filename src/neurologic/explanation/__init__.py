"""``explain``: from a model and some rows to audited rules, in one call."""
