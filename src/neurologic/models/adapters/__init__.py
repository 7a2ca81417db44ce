"""Adapters that turn each library's models into a ``Network``, and its data sets into rows."""
