"""Rules over a table's columns and formulas."""
