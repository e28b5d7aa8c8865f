"""A container's health check: exits with 0 if the service beside it is ready.

It runs every few seconds, so it imports nothing heavy.
"""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPException, HTTPSConnection

from nowlab.runtime.ports import DEFAULT_PORT, own_port

LOOPBACK = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}  # by where it listens
TIMEOUT_SECONDS = 8


def is_ready() -> bool:
    """Returns whether the service at NOWLAB_HOST and NOWLAB_PORT answers /health/ready with 200."""
    host = LOOPBACK.get(given := os.environ.get("NOWLAB_HOST", ""), given)
    port = int(str(own_port(os.environ.get("NOWLAB_PORT") or DEFAULT_PORT)))
    connection = HTTPConnection(host, port, TIMEOUT_SECONDS)
    if os.environ.get("NOWLAB_TLS"):
        # The certificate names the public host, and nothing secret is sent.
        unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
        connection = HTTPSConnection(host, port, timeout=TIMEOUT_SECONDS, context=unverified)
    try:
        connection.request("GET", "/health/ready")
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False


if __name__ == "__main__":
    sys.exit(not is_ready())
