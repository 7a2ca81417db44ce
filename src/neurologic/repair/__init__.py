"""Taking a concept out of a model, and checking the result."""
