"""The exact search for each class's purest neurons."""

from neurologic.predicates.purity.search import Purest, purity_search

__all__ = ["Purest", "purity_search"]  # the pickles of version 0.2 look for them here
