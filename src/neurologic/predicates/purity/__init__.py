"""The exact search for each class's purest neurons."""

from neurologic.predicates.purity.search import Purest, purity_search

__all__ = ["Purest", "purity_search"]
