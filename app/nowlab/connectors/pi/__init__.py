"""Reads values from a PI Web API server, and writes estimates to it."""
