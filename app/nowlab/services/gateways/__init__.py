"""Turns single-tag events from gateways and connectors into samples and estimates."""
