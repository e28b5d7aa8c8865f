"""Converts between what users write or read (times, names, formulas, frames) and plain values."""
