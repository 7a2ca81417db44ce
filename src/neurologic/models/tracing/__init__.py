"""Small experiments that find a model's layers, axes, pooling and outputs."""
