"""Assets and their samples."""
