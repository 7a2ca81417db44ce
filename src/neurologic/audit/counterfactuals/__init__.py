"""Small changes to a table's rows that change the network's prediction."""

from neurologic.audit.counterfactuals.finder import Counterfactuals, counterfactuals

__all__ = ["Counterfactuals", "counterfactuals"]
