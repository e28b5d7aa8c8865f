"""End-of-batch quality, for any regression method."""
