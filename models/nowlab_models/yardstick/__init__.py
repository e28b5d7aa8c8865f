"""The best that the lab alone can do, and whether a sensor does better."""
