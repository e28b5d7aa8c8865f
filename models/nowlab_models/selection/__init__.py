"""Chooses a few of a sensor's inputs, with a model that is quick to fit."""
