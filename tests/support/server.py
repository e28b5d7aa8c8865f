"""A real `nowlab serve` process on loopback."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from nowlab.client import Client

ADMIN_KEY = "admin-key-for-tests"
NOWLAB = [sys.executable, "-m", "nowlab"]


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, seconds=120, what="the condition", pause=0.05):
    """Returns the first true value. The limit only ends a test that would hang."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited in vain for {what}")
        time.sleep(pause)
    return value


def clean_environment(**variables):
    return {k: v for k, v in os.environ.items() if not k.startswith("NOWLAB_")} | variables


class Server:
    def __init__(self, folder, *options, database_url=None, env=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.data_dir = self.folder / "data"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.options = ["--data-dir", str(self.data_dir), "--port", str(self.port), *options]
        self.env = clean_environment(NOWLAB_ADMIN_KEY=ADMIN_KEY) | (env or {})
        if database_url:
            self.env["NOWLAB_DATABASE_URL"] = str(database_url)
        self.client = Client(self.url, ADMIN_KEY)
        self.http = httpx.Client(
            base_url=self.url, headers={"Authorization": f"Bearer {ADMIN_KEY}"}, timeout=120
        )
        self.process = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        self.stop()
        self.client.close()
        self.http.close()

    @property
    def log(self):
        return (self.folder / "server.log").read_text()

    def start(self, wait=True):
        with (self.folder / "server.log").open("a") as log:
            self.process = subprocess.Popen(
                [*NOWLAB, "serve", *self.options], env=self.env, stdout=log, stderr=log
            )
        if wait:
            wait_until(self.ready, 240, "the server")
        return self

    def ready(self):
        assert self.process.poll() is None, self.log
        with suppress(httpx.TransportError):
            return self.http.get("/health/ready").status_code == 200
        return False

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def stop(self):
        if self.process.poll() is None:
            self.process.terminate()
            try:
                self.process.wait(60)
            except subprocess.TimeoutExpired:
                self.kill()
                raise

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            for process in [psutil.Process(self.process.pid), *self.children()]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()

    def run(self, *arguments):
        """Run a command against this server."""
        return run_command(*arguments, NOWLAB_URL=self.url, NOWLAB_KEY=ADMIN_KEY)


def run_command(*arguments, **variables):
    return subprocess.run(
        [*NOWLAB, *map(str, arguments)],
        env=clean_environment(**variables),
        capture_output=True,
        text=True,
        check=False,
    )
