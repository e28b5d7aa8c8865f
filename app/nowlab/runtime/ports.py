"""The port that the service listens on. The health check uses this, so it imports nothing."""

DEFAULT_PORT = 8000


def own_port(given: object) -> object:
    """Returns the given port, or DEFAULT_PORT if `given` is an address like tcp://10.0.0.1:80.

    Kubernetes and Docker's links put such an address in NOWLAB_PORT if a neighbour is called
    nowlab.
    """
    return DEFAULT_PORT if str(given).startswith(("tcp://", "udp://", "sctp://")) else given
