"""The port that the service listens on. The health check uses this, so it imports nothing."""

DEFAULT_PORT = 8000


def own_port(given: object) -> object:
    """Returns the default in place of an address such as tcp://10.0.0.1:80.

    Kubernetes and Docker's links put one in NOWLAB_PORT if a neighbour is called nowlab.
    """
    return DEFAULT_PORT if str(given).startswith(("tcp://", "udp://", "sctp://")) else given
