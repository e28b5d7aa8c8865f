"""Turns termination signals into KeyboardInterrupt, so that the demo's folder is removed."""

import signal


class Interrupts:
    """Makes SIGINT, SIGTERM and SIGHUP raise KeyboardInterrupt, until the server takes over."""

    def __init__(self) -> None:
        """Installs the signal handlers."""
        self._received = False
        signal.signal(signal.SIGINT, self._interrupt)
        signal.signal(signal.SIGTERM, self._interrupt)
        if hasattr(signal, "SIGHUP"):  # the terminal was closed
            signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))

    def check(self) -> None:
        """Raises KeyboardInterrupt if a signal has come, since numba can swallow the first one."""
        if self._received:
            raise KeyboardInterrupt

    def _interrupt(self, *_: object) -> None:
        """Handles a signal: notes that it came, and raises KeyboardInterrupt."""
        self._received = True
        raise KeyboardInterrupt
