"""Spectra, as a few plain inputs for any method."""
