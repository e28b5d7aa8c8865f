"""API processes and workers that a launcher starts."""

import subprocess
from contextlib import contextmanager

import psutil

from tests.support.server import Server, wait_until


class Replica(Server):
    """`nowlab serve` without a worker of its own."""

    def __init__(self, launcher, folder, *options, **details):
        super().__init__(folder, "--job-workers", "0", *options, **details)
        self._launcher = launcher

    def start(self, wait=True):
        arguments = ["serve", *self.options]
        self.process = self._launcher.start(arguments, self.env, self.folder / "server.log")
        if wait:
            wait_until(self.ready, 240, "the server")
        return self


class Worker:
    def __init__(self, launcher, log, database_url, constants=None, **env):
        self._launcher = launcher
        self._constants = constants
        self._env = {"NOWLAB_DATABASE_URL": database_url, **env}
        self.log_file = log

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self.process = self._launcher.start(["worker"], self._env, self.log_file, self._constants)
        return self

    def kill(self):
        self.process.kill()


@contextmanager
def writes_refused(pids, owner=None):
    """The kernel fails every write of these processes to any file. Their owner must ask for it."""

    def limit(size):
        for pid in pids:
            command = ["prlimit", f"--pid={pid}", f"--fsize={size}:"]
            done = subprocess.run(command, user=owner, capture_output=True, text=True)
            assert done.returncode == 0 or not psutil.pid_exists(pid), done.stderr

    limit(0)
    try:
        yield
    finally:
        limit("unlimited")
