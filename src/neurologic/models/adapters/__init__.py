"""From each library's models and data sets to a ``Network`` and its rows."""
