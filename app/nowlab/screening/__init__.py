"""Looks over a file's or a sensor's history before anything is modelled on it."""
