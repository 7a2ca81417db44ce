"""Concepts: directions in a layer. Finding them, choosing their predicates, and naming them."""
