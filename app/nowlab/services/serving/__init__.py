"""Answers /predict and /diagnose from cached models."""
