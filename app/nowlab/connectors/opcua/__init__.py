"""Reads inputs from an OPC UA server, and writes estimates back to it."""
