"""Logic rules that tell what a neural network has learned."""
