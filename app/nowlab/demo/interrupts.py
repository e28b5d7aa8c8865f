"""Turns termination signals into KeyboardInterrupt, so that the demo's folder is removed."""

import signal


class Interrupts:
    """Until the server takes over the signals, each one acts as Ctrl-C."""

    def __init__(self) -> None:
        self._received = False
        signal.signal(signal.SIGINT, self._interrupt)
        signal.signal(signal.SIGTERM, self._interrupt)
        if hasattr(signal, "SIGHUP"):  # the terminal was closed
            signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))

    def check(self) -> None:
        """Raises again if a signal came: numba's compiler can swallow the first exception."""
        if self._received:
            raise KeyboardInterrupt

    def _interrupt(self, *_: object) -> None:
        self._received = True
        raise KeyboardInterrupt
