"""Sensors that read a spectrum, on simulated instruments and on milk."""
