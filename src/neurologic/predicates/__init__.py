"""From activations to predicates: the purity kernel, the extractor and the truth table."""
