"""Rules as JSON files, as Python and as SQL."""
