"""Rules over predicates, and the measures of any rules."""
