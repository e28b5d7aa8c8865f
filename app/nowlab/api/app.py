"""Puts the API together."""

import gc
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import metadata
from typing import Any

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from nowlab.api import problems
from nowlab.api.admission import ByteBudget
from nowlab.api.bodies import BUDGET_BYTES
from nowlab.api.context import Service
from nowlab.api.observer import Observer
from nowlab.api.readiness import WriteProbe
from nowlab.api.request_metrics import RequestMetrics
from nowlab.api.routes import (
    access,
    assets,
    connectors,
    console,
    control,
    docs,
    fetches,
    gateways,
    health,
    history,
    imports,
    labels,
    metrics,
    misdated,
    models,
    reports,
    samples,
    screening,
    sensors,
    site,
)
from nowlab.messages.base import Problem
from nowlab.services.serving.model_cache import preload
from nowlab.services.training.rebuilding import rebuild_serving_versions
from nowlab.settings import Settings
from nowlab.wiring import compile_numerics
from nowlab_storage.db.database import Database, StorageUnavailableError

_DESCRIPTION = """Estimates a lab value now, from process sensors.

Press **Authorize** and enter a key. To try the examples, first make the sensor `debutanizer`
with `PUT /sensors/{sensor}`. Before `/diagnose`, also send the example of `/labels` with
`"fault": "normal"` in place of its `value`.

Admins may call every route; `x-roles` names who else may.
"""
_ROUTES = (
    samples,
    screening,
    gateways,
    labels,
    sensors,
    assets,
    imports,
    fetches,
    site,
    history,
    misdated,
    reports,
    models,
    control,
    access,
    health,
    metrics,
    connectors,
    console,
    docs,
)


def create_app(database: Database, settings: Settings) -> FastAPI:
    """Builds the FastAPI app of one API process. Once started, it loads models in a thread."""
    service, request_metrics = Service(database, settings), RequestMetrics(settings.metrics_dir)

    def warm_up(stop: threading.Event) -> None:
        """Compiles the numerics, rebuilds and loads the serving models, and marks the app ready.

        While the database is unavailable, it tries again each second until `stop` is set.
        """
        compile_numerics()
        _spare_from_collection()
        while not stop.is_set():
            try:
                rebuild_serving_versions(database)
                preload(service.context, stop)
            except StorageUnavailableError:
                stop.wait(1)
            else:
                _spare_from_collection()
                service.warmed_up.set()
                return

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        """Starts the threads for warm-up and shared metrics, and closes the service at shutdown."""
        stop = threading.Event()
        threading.Thread(target=warm_up, args=[stop], daemon=True).start()
        threading.Thread(target=request_metrics.share_until, args=[stop], daemon=True).start()
        yield
        stop.set()
        service.close()

    app: FastAPI = FastAPIOffline(
        title="nowlab",
        version=metadata.version("nowlab"),
        description=_DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        static_url=f"/{docs.STATIC}",
        servers=[{"url": "."}],  # where the document lies, which may be under a proxy's sub-path
        lifespan=lifespan,
    )
    app.state.service = service
    app.state.request_metrics = request_metrics
    app.state.body_budget = ByteBudget(BUDGET_BYTES)
    app.state.write_probe = WriteProbe(database)
    app.add_middleware(Observer, request_metrics=request_metrics)
    problems.install(app)
    for module in _ROUTES:
        # `include_router` would analyse every route's signature and build its validators again.
        app.router.routes.extend(module.router.routes)
    _complete_openapi(app)
    return app


def _spare_from_collection() -> None:
    """Collects garbage once, and then freezes all live objects so that later collections skip them.

    Reference counting still frees them. A full collection stops every request, for as long as it
    takes to visit each object. Most are the libraries' and the loaded models', which leave no
    cycles behind.
    """
    gc.collect()
    gc.freeze()


def _complete_openapi(app: FastAPI) -> None:
    """Adds the bearer key and the Problem schema to the OpenAPI document.

    FastAPI cannot find them, since no route's signature names either.
    """
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        """Returns FastAPI's OpenAPI document, with the bearer key and the Problem schema added."""
        document = generate()
        components = document["components"]
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        problem = Problem.model_json_schema(ref_template="#/components/schemas/{model}")
        components["schemas"] |= problem.pop("$defs") | {"Problem": problem}
        return document

    app.openapi = openapi  # type: ignore[method-assign]
