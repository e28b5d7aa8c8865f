"""Reads from a historian or a LIMS that is polled: live, after an outage, and on request."""
