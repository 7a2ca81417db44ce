"""HTML for notebooks and the report: one Jinja environment, its macros and its CSS."""
