"""The only code that touches a model: layers, hooks, pooling, batching and masking."""
