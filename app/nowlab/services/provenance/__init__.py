"""Records what a version learned from, and compares that with what is stored now."""
