"""A typed client for the API."""

from nowlab.client.calls import Client
from nowlab.client.transport import DEFAULT_URL, ServiceError

__all__ = ["DEFAULT_URL", "Client", "ServiceError"]
