"""Word rules from querying the network on every word that it knows."""

from neurologic.grounding.lexicon.grounder import LexiconGrounder

__all__ = ["LexiconGrounder"]
