"""The only code that touches a user's model. ``Network`` is the interface."""
