"""Scorecards: lines of one or two conditions, whose points add up."""
