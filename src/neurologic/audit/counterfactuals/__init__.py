"""Small changes to a table's rows that change the network's prediction."""

# Stored results name their class by this path.
from neurologic.audit.counterfactuals.finder import Counterfactuals as Counterfactuals
