"""A throwaway MariaDB server on loopback."""

import getpass
import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pymysql

from tests.support.programs import require
from tests.support.server import free_port, wait_until


class MariaDb:
    def __init__(self):
        self._program = shutil.which("mariadbd", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
        require(self._program, "install the MariaDB server")
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="nowlab-mariadb-"))
        self._process = None

    def __enter__(self):
        (self.folder / "data" / "plant").mkdir(parents=True)
        self.start()
        self._process.terminate()  # new files survive a kill only after one clean stop
        self._process.wait()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        """With no accounts, it needs no system tables, which take long to make."""
        options = {
            "datadir": self.folder / "data",
            "socket": self.folder / "socket",
            "log-error": self.folder / "server.log",
            "user": getpass.getuser(),
            "bind-address": "127.0.0.1",
            "port": self.port,
            "innodb-log-file-size": "16M",
        }
        named = (f"--{name}={value}" for name, value in options.items())
        command = [self._program, "--no-defaults", "--skip-grant-tables", *named]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        wait_until(self._answers, what="MariaDB")

    def stop(self):
        self._process.kill()
        self._process.wait()

    @property
    def pid(self):
        return self._process.pid

    def url(self, name="plant"):
        return f"mariadb://nowlab@127.0.0.1:{self.port}/{name}"

    def _answers(self):
        assert self._process.poll() is None, (self.folder / "server.log").read_text()
        with suppress(pymysql.OperationalError):
            pymysql.connect(host="127.0.0.1", port=self.port, user="nowlab").close()
            return True
        return False
