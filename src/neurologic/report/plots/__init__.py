"""Matplotlib plots. Each takes an optional ``ax``, and returns the axes."""
