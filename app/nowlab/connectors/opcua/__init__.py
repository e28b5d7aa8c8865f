"""The OPC UA connector."""
