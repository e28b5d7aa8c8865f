"""Parses cells as numbers or as categorical text."""
