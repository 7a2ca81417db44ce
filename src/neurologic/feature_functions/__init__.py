"""Injecting prior knowledge: functions that rewrite inputs, their gain, and a CNN to use them."""
