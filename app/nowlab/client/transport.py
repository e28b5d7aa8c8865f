"""Sends requests to the service, and turns its answers into messages or errors."""

import json
import os
import ssl
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar

import httpx
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json, to_jsonable_python

from nowlab.messages.base import Problem
from nowlab.runtime.tls_failures import tls_failure

Answer = TypeVar("Answer", bound=BaseModel)
Progress = Callable[[int, int], None]  # samples done, samples in all

DEFAULT_URL = "http://127.0.0.1:8000"


class ServiceError(Exception):
    """The service refused a request."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.detail)
        self.problem = problem


def if_found(get: Callable[[str], Answer], name: str) -> Answer | None:
    """Returns `get(name)`, or None if the service answers 404."""
    try:
        return get(name)
    except ServiceError as error:
        if error.problem.status == 404:
            return None
        raise


def key_from_environment() -> str | None:
    """Returns the API key in NOWLAB_KEY, else in NOWLAB_ADMIN_KEY, else None."""
    return os.environ.get("NOWLAB_KEY") or os.environ.get("NOWLAB_ADMIN_KEY")


@contextmanager
def _explaining_tls() -> Iterator[None]:
    """Adds the cause and the remedy to a connection error that a refused certificate caused."""
    try:
        yield
    except httpx.ConnectError as error:
        if refusal := tls_failure(error, "ca_file"):
            raise httpx.ConnectError(refusal, request=error.request) from error
        raise


class Transport:
    """The HTTP connection to the service, on which the client's calls are built."""

    def __init__(
        self,
        url: str = DEFAULT_URL,
        key: str = "",
        timeout: float = 120,
        ca_file: Path | str | None = None,
    ) -> None:
        self._http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {key}".strip()},
            timeout=timeout,
            verify=ssl.create_default_context(cafile=ca_file) if ca_file else True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def _call(
        self, answer: type[Answer], verb: str, path: str, body: object = None, /, **query: Any
    ) -> Answer:
        """Sends `body` as JSON with `query` in the URL, and parses the response as `answer`."""
        # numpy's numbers and arrays have tolist().
        content = None if body is None else to_json(body, fallback=lambda numbers: numbers.tolist())
        return answer.model_validate_json(self._send(verb, path, content, query).content)

    @_explaining_tls()
    def _follow(
        self,
        answer: type[Answer],
        path: str,
        content: Iterable[bytes] | None,
        query: Mapping[str, Any],
        progress: Progress | None,
        idempotency_key: str | None = None,
        verb: str = "POST",
    ) -> Answer:
        """Sends a request whose response streams events, and returns the `done` event's result.

        Each progress event is passed to `progress`. A `problem` event raises ServiceError.
        """
        last = None
        with self._http.stream(
            verb, path, content=content, params=_params(query), headers=_headers(idempotency_key)
        ) as response:
            _require_success(response)
            for event in map(json.loads, _lines(response)):
                if event["event"] == "progress" and progress:
                    progress(event["done"], event["total"])
                last = event if event["event"] in ("done", "problem") else last
        if last is None:
            raise httpx.RemoteProtocolError("the answer ended before the work did")
        if last["event"] == "problem":
            raise ServiceError(Problem.model_validate(last))
        return answer.model_validate(last)

    @_explaining_tls()
    def _send(
        self,
        verb: str,
        path: str,
        content: bytes | Iterable[bytes] | None = None,
        query: Mapping[str, Any] | None = None,
        patient: bool = False,
        idempotency_key: str | None = None,
    ) -> httpx.Response:
        """Sends a request and returns the response. Raises ServiceError if the service refuses.

        With `patient`, the wait for the response has no time limit.
        """
        timeout = httpx.Timeout(30, read=None) if patient else self._http.timeout
        params = _params(query or {})
        response = self._http.request(
            verb,
            path,
            content=content,
            params=params,
            timeout=timeout,
            headers=_headers(idempotency_key),
        )
        _require_success(response)
        return response


def _params(query: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the query's values in their JSON form, without those that are None."""
    return {name: to_jsonable_python(value) for name, value in query.items() if value is not None}


def _headers(idempotency_key: str | None) -> dict[str, str]:
    """Returns the Idempotency-Key header, or no headers if there is no such key."""
    return {} if idempotency_key is None else {"Idempotency-Key": idempotency_key}


def _require_success(response: httpx.Response) -> None:
    """Raises ServiceError, with the response's problem document, unless the status is 2xx."""
    if response.is_success:
        return
    try:
        problem = Problem.model_validate_json(response.read())
    except ValidationError:  # a proxy's own error page
        detail = f"{response.url} answered {response.status_code} {response.reason_phrase}."
        problem = Problem(title=response.reason_phrase, status=response.status_code, detail=detail)
    raise ServiceError(problem)


def _lines(response: httpx.Response) -> Iterator[bytes]:
    """Yields the body's lines. httpx's `iter_lines` would also split inside JSON strings."""
    rest = b""
    for piece in response.iter_bytes():
        *complete, rest = (rest + piece).split(b"\n")
        yield from complete
