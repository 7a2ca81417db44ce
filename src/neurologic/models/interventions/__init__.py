"""Changing a layer's activations, or masking words and regions of the input."""
