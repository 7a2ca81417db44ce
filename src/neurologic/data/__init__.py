"""The user's rows, in whatever container they come. Nothing here needs torch."""
