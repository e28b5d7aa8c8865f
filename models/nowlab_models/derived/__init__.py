"""Calculated inputs, categories and a `running` formula, as plain inputs for any method."""
