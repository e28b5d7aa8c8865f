"""Model versions, their artefacts, and which of them serve."""
