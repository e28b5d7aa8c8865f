"""Gives each request an id, counts it, and logs it. Plain ASGI, since every request pays for it."""

import itertools
import logging
import re
import secrets
import time
from http import HTTPMethod

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nowlab.api import problems
from nowlab.api.request_metrics import RequestMetrics
from nowlab.runtime import logs

log = logging.getLogger("nowlab.requests")

SLOW_SECONDS = 1.0
_METHODS = frozenset(HTTPMethod)
_SANE_ID = re.compile(rb"(?!.*nl_)[\w.:-]{1,128}")  # nl_ starts a key


class Observer:
    """ASGI middleware that gives each request an id, counts the request and logs it."""

    def __init__(self, app: ASGIApp, request_metrics: RequestMetrics) -> None:
        self._app = app
        self._request_metrics = request_metrics
        prefix = secrets.token_hex(6).encode()
        self._ids = (b"%s-%d" % (prefix, number) for number in itertools.count(1))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serves one request, adds an X-Request-ID to the response, and counts and logs it.

        An unhandled error is answered with a 500 problem document, and raised again.
        """
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status = time.perf_counter(), 0
        request_id = _given_id(scope) or next(self._ids)
        # It stays set, so that it is also on the line in which the server reports a failure.
        logs.request_id.set(request_id.decode())

        async def stamped(message: Message) -> None:
            """Sends an ASGI message. At the response's start, adds the id and notes the status."""
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", request_id)]
            await send(message)

        try:
            await self._app(scope, receive, stamped)
        except Exception:
            if not status:
                await problems.failure()(scope, receive, stamped)
            raise
        finally:
            self._record(scope, status or 500, time.perf_counter() - started)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        """Counts a request and logs it: at INFO if it failed or was slow, else at DEBUG.

        It uses the route's template, not the URL, so no key is logged and labels stay few.
        """
        method = scope["method"] if scope["method"] in _METHODS else "other"
        route = getattr(scope.get("route"), "path", "other")
        self._request_metrics.record(method, route, status, seconds)
        notable = (status >= 400 or seconds >= SLOW_SECONDS) and not route.startswith("/health/")
        level = logging.INFO if notable else logging.DEBUG
        if log.isEnabledFor(level):
            fields = {
                "method": method,
                "route": route,
                "status": status,
                "ms": round(seconds * 1000, 2),
                "caller": getattr(scope.get("caller"), "name", None),
                "client": (scope.get("client") or [None])[0],
            }
            log.log(level, "%s %s %s", method, route, status, extra={"fields": fields})


def _given_id(scope: Scope) -> bytes | None:
    """Returns the caller's X-Request-ID, or None if it is absent, malformed or may hold a key."""
    headers: dict[bytes, bytes] = dict(scope["headers"])
    given = headers.get(b"x-request-id")
    if given is None or not _SANE_ID.fullmatch(given):
        return None
    key = headers.get(b"authorization", b"").rpartition(b" ")[2]
    return None if key and key in given else given
