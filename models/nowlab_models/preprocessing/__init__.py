"""Turns raw samples into model inputs: validation, imputation and lags."""
