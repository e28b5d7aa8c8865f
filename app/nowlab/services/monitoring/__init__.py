"""Read-only views for operators: overview, trends and history."""
