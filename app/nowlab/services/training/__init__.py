"""Training jobs, and the choice of the version that serves."""
