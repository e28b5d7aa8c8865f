"""Looks over a whole history for what a sensor should not learn from. `run.screen` does it all."""
