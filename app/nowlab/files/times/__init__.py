"""Parses cells as dates and times, and converts them to UTC."""
