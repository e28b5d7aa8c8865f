"""Parses all rows of a wide or long file and arranges them as one table."""
