"""What the token grounder and the lexicon grounder share."""
