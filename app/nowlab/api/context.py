"""The parts of an API process that routes share, and how a route gets them from its request."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

from fastapi import Request, Response
from pydantic import BaseModel

from nowlab.api.admission import Capacity, RateLimit
from nowlab.limits import LIVE_BATCH
from nowlab.services.access import Caller, Keyring
from nowlab.services.context import ServiceContext
from nowlab.settings import Settings
from nowlab_storage.db.database import Database

Result = TypeVar("Result")

LIVE_THREADS = 16  # so many requests can share a commit
POSTGRES_LIVE_THREADS = 8  # the connections that its pool keeps open
READING_THREADS = 2  # for what stores nothing, and so need not queue behind a held lock
BULK_THREADS = 2
MAX_UPLOADS = 4


class Service:
    """The parts that all requests of an API process share: database, keys, limits and threads."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self.settings = settings
        self.context = ServiceContext(database)
        self.keyring = Keyring(database)
        self.rate_limit = RateLimit(settings.rate_limit)
        self.requests = Capacity(settings.max_in_flight, "requests")
        self.uploads = Capacity(MAX_UPLOADS, "files")
        self.warmed_up = threading.Event()
        live_threads = LIVE_THREADS if database.is_sqlite else POSTGRES_LIVE_THREADS
        self._live = ThreadPoolExecutor(live_threads, "live")
        self._reading = ThreadPoolExecutor(READING_THREADS, "reading")
        self._bulk = ThreadPoolExecutor(BULK_THREADS, "bulk")
        self._files = ThreadPoolExecutor(1, "files")  # one at a time bounds memory

    async def run(self, work: Callable[[], Result], items: int = 1, stores: bool = True) -> Result:
        """Runs `work` in a thread pool and returns its result. Its log lines keep the request id.

        `items` is the size of the batch, and `stores` says whether the work writes. Large batches
        and work that only reads have a pool each, apart from that of live samples.
        """
        pool = self._bulk if items > LIVE_BATCH else self._live if stores else self._reading
        return await asyncio.get_running_loop().run_in_executor(pool, copy_context().run, work)

    async def run_on_file(self, work: Callable[[], Result]) -> Result:
        """Runs `work` in the one thread for files and whole histories, and returns its result."""
        return await asyncio.get_running_loop().run_in_executor(
            self._files, copy_context().run, work
        )

    def close(self) -> None:
        """Shuts down the thread pools, cancelling queued work, and closes the database."""
        for pool in (self._live, self._reading, self._bulk, self._files):
            pool.shutdown(cancel_futures=True)
        self.context.database.close()


def service_of(request: Request) -> Service:
    """Returns the shared Service of the API process that handles the request."""
    service: Service = request.app.state.service
    return service


def context_of(request: Request) -> ServiceContext:
    """Returns the ServiceContext, with the database and caches, that the use cases take."""
    return service_of(request).context


def caller_of(request: Request) -> Caller:
    """Returns the caller that the route's guard identified from the request's API key."""
    caller: Caller = request.scope["caller"]
    return caller


def as_json(message: BaseModel) -> Response:
    """Returns the message as a JSON response, without FastAPI's second, slow validation."""
    return Response(message.model_dump_json(), media_type="application/json")
