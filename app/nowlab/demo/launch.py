"""Runs the service and its simulated plant together, in a temporary folder."""

import os
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from nowlab import wiring
from nowlab.demo.ports import HOST, choose_port, is_listening
from nowlab.demo.simulator import Simulator
from nowlab.runtime.scratch import scratch_folder
from nowlab.server.launch import serve
from nowlab.services.access import Keyring
from nowlab.services.context import ServiceContext
from nowlab.settings import Settings


class Demo:
    """The service together with the simulated plant that feeds it."""

    def __init__(self, settings: Settings, context: ServiceContext) -> None:
        """Makes the simulator, and stores a new random admin key in the database."""
        self.settings = settings
        self.key = f"nl_{secrets.token_urlsafe(32)}"
        self.feed = Simulator(context)
        Keyring(context.database).set_up_admin(self.key)

    def serve(self, wanted_port: int | None, announce: Callable[[str], None]) -> None:
        """Runs the service, and the simulator in a thread, until the process is told to end.

        `announce` gets the console's address once the service listens.
        """
        port, stop = choose_port(wanted_port), threading.Event()

        def feed_once_up() -> None:
            """Waits for the server to listen, announces its address, and runs the simulator."""
            while not is_listening(port):
                if stop.wait(0.1):
                    return
            self.feed.catch_up()
            self.feed.go_live()
            announce(f"http://{HOST}:{port}/")
            self.feed.run(stop)

        feeder = threading.Thread(target=feed_once_up)
        feeder.start()
        try:
            serve(self.settings.model_copy(update={"port": port}))
        finally:
            stop.set()
            feeder.join()


@contextmanager
def scratch_demo() -> Iterator[Demo]:
    """Yields a demo whose data lie in a temporary folder.

    It first removes all NOWLAB_ variables from this process's environment.
    """
    # Settings meant for a real installation, above all its database, must not reach the demo.
    for name in [name for name in os.environ if name.upper().startswith("NOWLAB_")]:
        del os.environ[name]
    wiring.limit_threads()
    with scratch_folder() as folder:
        settings = Settings(data_dir=Path(folder), host=HOST, log_level="warning")
        with closing(wiring.open_database(settings)) as database:
            yield Demo(settings, ServiceContext(database))
