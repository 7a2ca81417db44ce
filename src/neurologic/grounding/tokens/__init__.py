"""Word rules from masking each word of the training texts."""

from neurologic.grounding.tokens.grounder import CausalTokenGrounder

__all__ = ["CausalTokenGrounder"]
