"""`nowlab serve`: the API, with job workers beside it."""

import errno
import multiprocessing
import os
import shutil
import signal
import socket
import ssl
import sys
import threading
from contextlib import ExitStack, closing
from functools import partial
from typing import TYPE_CHECKING

import uvicorn

from nowlab.errors import InvalidError
from nowlab.runtime.allocator import use_one_arena
from nowlab.runtime.scratch import remove_abandoned_folders, scratch_folder
from nowlab.runtime.switching import switch_threads_often
from nowlab.server.children import SHUTDOWN_SECONDS, kept_alive
from nowlab.server.connections import KEEP_ALIVE_SECONDS, LimitedProtocol, raise_open_file_limit
from nowlab.settings import Settings
from nowlab.wiring import configure_logging, connect, limit_threads, stopping_if_unreadable

if TYPE_CHECKING:
    from fastapi import FastAPI


def check_listener(settings: Settings) -> None:
    """Raises if the port or the certificate is unusable, before anything is started or changed."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        socket.create_server((settings.host, settings.port), family=family).close()
    except OSError as error:
        where = f"Port {settings.port} of {settings.host}"
        if error.errno == errno.EADDRINUSE:
            message = f"{where} is in use. Stop what listens there, or give another --port."
        else:
            message = f"{where} cannot be opened: {error.strerror}. Check --host and --port."
        raise InvalidError(message) from error
    if settings.tls is not None:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(settings.tls, password="")
        except OSError as error:
            raise InvalidError(
                f"--tls needs one PEM file with a certificate and its unencrypted key; "
                f"{settings.tls} gives: {error}"
            ) from error


def serve(settings: Settings) -> None:
    """Runs the API, with job workers and connectors as child processes, until told to end.

    The database must be migrated already.
    """
    use_one_arena()
    # uvicorn raises the signal again once it has shut down; exit in a way that runs cleanup.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    commands = [["worker"]] * settings.job_workers
    if settings.connectors is not None:
        commands.append(["connect", str(settings.connectors)])
    raise_open_file_limit()
    with ExitStack() as cleanup:
        if settings.workers > 1:
            folder = cleanup.enter_context(scratch_folder())
            settings = settings.model_copy(update={"metrics_dir": folder})
        os.environ.update(settings.environment())
        configure_logging()
        end = partial(signal.raise_signal, signal.SIGTERM)
        database = cleanup.enter_context(closing(connect(settings)))
        cleanup.enter_context(stopping_if_unreadable(database, end))
        cleanup.enter_context(kept_alive(commands))
        uvicorn.run(
            "nowlab.server.launch:api_process",
            factory=True,
            host=settings.host,
            port=settings.port,
            workers=settings.workers,
            http=LimitedProtocol,
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
            timeout_worker_healthcheck=30,
        )


def api_process() -> "FastAPI":
    """Sets up an API process, and returns its app.

    It does not touch the database, so a process that restarts in an outage still answers 503.
    """
    use_one_arena()  # also if it is a process of its own
    switch_threads_often()
    settings = Settings()
    configure_logging()
    threading.Thread(target=_end_with_parent, args=[settings], daemon=True).start()
    from nowlab.api.app import create_app  # a parent of several processes never needs it

    limit_threads()
    remove_abandoned_folders()
    return create_app(connect(settings), settings)


def _end_with_parent(settings: Settings) -> None:
    """Waits for the parent process to die, then removes the metrics folder and ends this process.

    It returns at once unless this is one of several API processes.
    """
    parent = multiprocessing.parent_process()
    if parent is not None and settings.metrics_dir is not None:
        parent.join()
        shutil.rmtree(settings.metrics_dir, ignore_errors=True)
        os.kill(os.getpid(), signal.SIGTERM)
