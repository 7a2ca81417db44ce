"""The only code that touches a model: reading its layers, masking its input, and workers."""
