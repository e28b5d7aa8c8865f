"""Detects a file's header and the role of each column from its first rows."""
