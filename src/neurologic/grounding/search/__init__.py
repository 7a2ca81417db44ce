"""The search for a short list of clauses that agrees with a target."""
