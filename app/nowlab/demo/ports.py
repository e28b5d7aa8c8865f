"""Finds a port for the demo."""

import socket
from contextlib import suppress

from nowlab.errors import InvalidError

HOST = "127.0.0.1"
USUAL_PORT = 8000


def choose_port(wanted: int | None) -> int:
    """Returns the wanted port, or raises InvalidError if that port is taken.

    With None, it returns USUAL_PORT if that is free, and else any free port.
    """
    for port in [USUAL_PORT, 0] if wanted is None else [wanted]:
        with suppress(OSError), socket.create_server((HOST, port)) as listener:
            return int(listener.getsockname()[1])
    raise InvalidError(f"Port {wanted} is not free. Give another, or leave --port out.")


def is_listening(port: int) -> bool:
    with suppress(OSError), socket.create_connection((HOST, port), timeout=1):
        return True
    return False
