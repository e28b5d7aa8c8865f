"""Every error leaves as an RFC 9457 problem document."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from nowlab import errors
from nowlab.api import conditions
from nowlab.messages.base import AllRejectedError, Problem, describe
from nowlab_storage.db.database import StorageUnavailableError

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
_RETRY = {"Retry-After": "1"}
_REFUSALS: dict[type[errors.RefusalError], tuple[int, dict[str, str]]] = {
    errors.UnauthorizedError: (401, {"WWW-Authenticate": "Bearer"}),
    errors.ForbiddenError: (403, {}),
    errors.NotFoundError: (404, {}),
    errors.ConflictError: (409, {}),
    errors.TooLargeError: (413, {}),
    errors.InvalidError: (422, {}),
    errors.TooFrequentError: (429, _RETRY),
    errors.UnsupportedError: (501, {}),
    errors.OverloadedError: (503, _RETRY),
}


def install(app: FastAPI) -> None:
    """Registers the handlers that turn the app's expected errors into problem documents."""
    expected = errors.RefusalError, RequestValidationError, HTTPException, ClientDisconnect
    for kind in (*expected, StorageUnavailableError):
        app.add_exception_handler(kind, _render)


def problem(
    status: int, detail: str, headers: Mapping[str, str] | None = None, **more: object
) -> Response:
    """Returns an error response whose body is an RFC 9457 problem document, with `more` fields."""
    fields = {"title": HTTPStatus(status).phrase, "status": status, "detail": detail, **more}
    return Response(Problem.model_validate(fields).model_dump_json(), status, headers, MEDIA_TYPE)


def failure() -> Response:
    """Returns the 500 answer for an unexpected error."""
    return problem(500, "The service failed. Its log has the cause, under this X-Request-ID.")


async def _render(request: Request, error: Exception) -> Response:
    """Returns the problem response for an error that a route raised.

    A change based on an outdated ETag gets 412, not 409, if the ETag came in a header.
    """
    if isinstance(error, errors.OvertakenError) and conditions.HEADERS & set(request.headers):
        return problem(412, error.detail, field=error.field)
    return response_to(error)


def response_to(error: Exception) -> Response:
    """Returns the problem response, with the fitting HTTP status, for an expected error.

    An error of any other kind is logged and answered as an unavailable database.
    """
    if isinstance(error, RequestValidationError):
        found = [{**one, "loc": one["loc"][1:]} for one in error.errors()[:5]]
        error = describe(found, error.body)
    if isinstance(error, errors.RefusalError):
        status, headers = next(how for kind, how in _REFUSALS.items() if isinstance(error, kind))
        rejected = error.rejected if isinstance(error, AllRejectedError) else []
        return problem(status, error.detail, headers, field=error.field, errors=rejected)
    if isinstance(error, HTTPException):
        return problem(error.status_code, f"{error.detail}. /docs lists the routes.", error.headers)
    if isinstance(error, ClientDisconnect):
        return problem(400, "The connection closed before the body had arrived.")
    log.warning("The database is unavailable: %s", error)
    return problem(503, "The database is unavailable. Send the request again.", _RETRY)
