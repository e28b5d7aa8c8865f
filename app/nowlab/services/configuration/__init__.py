"""Makes, changes and deletes sensors and assets."""
