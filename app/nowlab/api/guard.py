"""Checks a request's key, role and sensor before its route runs."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute

from nowlab.api.admission import Room
from nowlab.api.bodies import read_json
from nowlab.api.context import service_of
from nowlab.api.problems import MEDIA_TYPE
from nowlab.errors import ForbiddenError, UnauthorizedError
from nowlab.messages.access import Role
from nowlab.services.access import Caller
from nowlab_storage.db.lock_waits import hurried

_PROBLEM = {"content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}}
PROBLEMS: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "Refused; the problem names the cause", **_PROBLEM},
    "503": {"description": "Overloaded, or the database is away; send it again", **_PROBLEM},
}


def allow(*roles: Role, **more: Any) -> dict[str, Any]:
    """Returns the `openapi_extra` that lets these roles, and admins, call a route."""
    return {"x-roles": [*roles, "admin"], "security": [{"key": []}], **more}


ADMINS = allow()
GATEWAYS = allow("gateway")
LABS = allow("lab")
READERS = allow("viewer", "lab")
EVERY_ROLE = allow("viewer", "lab", "gateway")


class GuardedRoute(APIRoute):
    """A route that checks the caller's key, role and sensors, and the load, before it runs.

    A route that names no roles is for admins.
    A key that is limited to some sensors is checked against `sensor` in the path, the query
    and a body that declares it. A route that reaches sensors in any other way checks them itself.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """Wraps the route's handler in the checks of key, role and load."""
        handle = super().get_route_handler()
        roles = (self.openapi_extra or ADMINS)["x-roles"]
        body_type = self.body_field.field_info.annotation if self.body_field else None
        body_names_sensor = "sensor" in getattr(body_type, "model_fields", ())

        async def guarded(request: Request) -> Response:
            """Checks load, key, rate limit, role and sensors, and then runs the route's handler.

            It also reads any JSON body, and records the caller in the request's scope.
            """
            service = service_of(request)
            hurried.set(True)  # for this request's task, and the threads that work for it
            with service.requests.place(), Room(request.app.state.body_budget) as room:
                request.scope["room"] = room
                request.scope["caller"] = caller = await _identify(request)
                service.rate_limit.spend(caller.name)
                if caller.role not in roles:
                    raise ForbiddenError(f"This needs a key with the role {' or '.join(roles)}.")
                if self.body_field is not None:
                    request = await read_json(request)
                if caller.sensors is not None:
                    body = await request.json() if body_names_sensor else None
                    _check_sensors(caller, request, body)
                return await handle(request)

        return guarded


def guarded_router(tag: str) -> APIRouter:
    """Returns a router whose routes check the caller's key and role, under this OpenAPI tag."""
    return APIRouter(tags=[tag], route_class=GuardedRoute, responses=PROBLEMS)


async def _identify(request: Request) -> Caller:
    """Returns the caller whose key the request carries. Raises UnauthorizedError."""
    scheme, _, key = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not (key := key.strip()):
        raise UnauthorizedError(
            "Send a key in the header Authorization: Bearer KEY.", "Authorization"
        )
    keyring = service_of(request).keyring
    return keyring.recall(key) or await asyncio.to_thread(keyring.identify, key)


def _check_sensors(caller: Caller, request: Request, body: Any) -> None:
    """Raises if the path, query or body names a sensor that the caller's key does not cover."""
    named = [request.path_params.get("sensor"), *request.query_params.getlist("sensor")]
    if isinstance(body, dict):
        named.append(body.get("sensor"))
    for name in named:
        if isinstance(name, str):
            caller.require_sensor(name)
