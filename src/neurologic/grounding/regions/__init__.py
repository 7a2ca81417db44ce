"""The image regions that each predicate responds to, tested by occlusion."""

from neurologic.grounding.regions.grounder import CausalRegionGrounder

__all__ = ["CausalRegionGrounder"]
