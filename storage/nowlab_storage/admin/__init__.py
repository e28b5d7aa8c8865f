"""Keys, the audit log, metrics, backup and restore."""
