"""Starts `nowlab` commands as forks of one process that has already imported and compiled.

They are real processes that run the real command, but a start takes a fraction of a second.
"""

import importlib
import json
import os
import signal
import subprocess
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import psutil

PRELOADED = "cli", "server.launch", "api.app", "server.worker", "files.reader"


class Forked:
    """As much of Popen as `Server` uses. The launcher reaps it, so its exit code is unknown."""

    def __init__(self, pid):
        self.pid = pid
        self.handle = psutil.Process(pid)

    def poll(self):
        return None if self.handle.is_running() else "ended"

    def terminate(self):
        self.handle.terminate()

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            self.handle.kill()
        self.wait()

    def wait(self, timeout=60):
        self.handle.wait(timeout)


class Launcher:
    def __enter__(self):
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            cwd=Path(__file__).parents[2],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def start(self, arguments, env, log, constants=None):
        """`constants` gives the process other values for some, by their dotted names."""
        order = json.dumps([arguments, env, str(log), constants or {}])
        print(order, file=self._process.stdin, flush=True)
        return Forked(int(self._process.stdout.readline()))


def _become(arguments, env, log, constants):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.environ.update(env)
    for name, value in constants.items():
        patch(name, value).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    output = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.dup2(output, 1)
    os.dup2(output, 2)
    sys.argv = ["nowlab", *arguments]
    try:
        sys.modules["nowlab.cli"].main()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


def _serve_forks():
    for name in [name for name in os.environ if name.startswith("NOWLAB_")]:
        del os.environ[name]
    for name in PRELOADED:
        importlib.import_module(f"nowlab.{name}")
    importlib.import_module("nowlab.wiring").compile_numerics()
    importlib.import_module("nowlab_storage.registry.artefacts").library_versions()
    importlib.import_module("tests.support.tunings").install()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        if pid := os.fork():
            print(pid, flush=True)
        else:
            _become(*json.loads(line))
    # Its owner has ended. This process leads its own group, which holds only its forks.
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    _serve_forks()
