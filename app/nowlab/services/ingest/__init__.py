"""Samples on their way in: requests, file imports and retention."""
