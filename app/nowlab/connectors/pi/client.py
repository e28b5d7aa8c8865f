"""The calls of PI Web API that nowlab makes, with the errors that come inside a success."""

import ssl
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

import httpx
from pydantic_core import from_json

from nowlab.connectors.pi.settings import PiSettings
from nowlab.conversion.times import format_duration
from nowlab.services.sources.contract import SourceAwayError, SourceError, SourceTimeoutError
from nowlab_storage.clock import to_iso, to_micros

STREAMS_A_REQUEST = 25  # their ids must fit in a URL
LOOK_AGAIN_SECONDS = 60  # for a point that was not found

TimedValue = dict[str, Any]  # Timestamp, Value, Good, Questionable, Substituted and any Errors


class PiStream(NamedTuple):
    """A PI point, or an attribute of an AF element."""

    web_id: str
    steps: bool  # between two values it keeps the first, and does not follow a line
    is_text: bool


class PiClient:
    def __init__(self, settings: PiSettings, tls: ssl.SSLContext) -> None:
        self._settings, self._server = settings, settings.server
        password = settings.password.get_secret_value() if settings.password else ""
        token = settings.token.get_secret_value().strip() if settings.token else ""
        self._secrets = [one for one in (password, token) if one]
        # The server's defence against forged requests refuses a POST without the first.
        headers = {"X-Requested-With": "nowlab", "Cache-Control": "no-cache"}
        self._http = httpx.Client(
            base_url=settings.url,
            auth=(settings.username, password) if settings.username else None,
            headers=headers | ({"Authorization": f"Bearer {token}"} if token else {}),
            verify=tls,
            timeout=settings.timeout.total_seconds(),
        )
        self._streams: dict[str, PiStream] = {}
        self._missing: dict[str, tuple[str, float]] = {}  # why, and until when that is believed

    def servers(self) -> list[str]:
        """Returns the names of the Data Archives that the server knows."""
        return [one["Name"] for one in self._call("GET", "dataservers", {})["Items"]]

    def find(self, addresses: Collection[str]) -> tuple[dict[str, PiStream], dict[str, str]]:
        """Looks up addresses, and returns the streams found and why the rest were not, by address.

        An address is a point's name or a whole path; one with | is an AF attribute. Streams are
        cached until a call fails, and misses for LOOK_AGAIN_SECONDS.
        """
        present, streams = time.monotonic(), self._streams
        missing = {one: found for one, found in self._missing.items() if found[1] > present}
        unknown = sorted(set(addresses) - streams.keys() - missing.keys())
        for kind in ("points", "attributes"):
            own = [one for one in unknown if ("|" in one) == (kind == "attributes")]
            for some in _request_sized_chunks(own):
                paths = {self._path(address): address for address in some}
                answer = self._call("GET", f"{kind}/multiple", {"path": list(paths)})
                items = {str(item["Identifier"]).lower(): item for item in answer["Items"]}
                for path, address in paths.items():
                    item = items.get(path.lower(), {})
                    if found := item.get("Object"):
                        streams[address] = _parse_stream(found)
                    else:
                        why = error_in(item) or "The server does not know it."
                        missing[address] = why, present + LOOK_AGAIN_SECONDS
        self._missing = missing
        return (
            {one: streams[one] for one in addresses if one in streams},
            {one: missing[one][0] for one in addresses if one not in streams},
        )

    def recorded(
        self, web_ids: Collection[str], start: int, end: int
    ) -> Iterator[tuple[str, list[TimedValue]]]:
        """Yields (web id, page of archived values) for each stream, from `start` to `end`.

        The nearest value beyond each end is included. The server cuts an answer at `maxCount` and
        does not say so, so a full page is followed up from its last value, and pages overlap.
        """
        for some in _request_sized_chunks(sorted(web_ids)):
            pending = [(some, to_iso(start))]
            while pending:
                asked, since = pending.pop()
                count = self._settings.max_count // len(asked)
                query = {"webId": asked, "startTime": since, "endTime": to_iso(end)}
                query |= {"boundaryType": "Outside", "maxCount": str(count)}
                answer = self._call("GET", "streamsets/recorded", query)
                streams = {stream.get("WebId"): stream for stream in answer["Items"]}
                for web_id in asked:
                    stream = streams.get(web_id, {"Errors": ["The answer leaves it out."]})
                    values = stream.get("Items") or []
                    if why := error_in(stream):
                        values = [*values, {"Timestamp": since, "Good": False, "Errors": [why]}]
                    elif len(values) >= count:
                        pending += _follow_up_request(web_id, values, since, end)
                    yield web_id, values

    def write(self, values: Sequence[tuple[PiStream, TimedValue]]) -> list[str | None]:
        """Writes each value to its stream. Returns, for each, why it was refused, or None."""
        body = [{"WebId": stream.web_id, "Value": value} for stream, value in values]
        answer = self._call("POST", "streamsets/value", {}, body)
        if answer is None:
            return [None] * len(values)
        items = answer["Items"] if isinstance(answer, dict) else answer
        if len(items) != len(values):
            raise SourceError("The server took only some of the values, and did not say which.")
        return [
            None
            if 200 <= item.get("Substatus", 0) < 300
            else error_in(item) or item.get("Message") or f"Status {item.get('Substatus')}."
            for item in items
        ]

    def _path(self, address: str) -> str:
        """Returns the full PI path of a point's address.

        If the settings name no Data Archive, it looks up the only one, or raises SourceError.
        """
        if address.startswith("\\\\"):
            return address
        if self._server is None:
            names = self.servers()
            if len(names) != 1:
                known = ", ".join(names) or "none"
                raise SourceError(f"Name the Data Archive with the key server. It lists {known}.")
            self._server = names[0]
        return f"\\\\{self._server}\\{address}"

    def _call(self, verb: str, path: str, query: dict[str, Any], body: Any = None) -> Any:
        """Sends a request to PI Web API, and returns the JSON, or None for a fully accepted write.

        Any failure raises a SourceError. An error answer also empties the cache of streams.
        """
        try:
            response = self._http.request(verb, path, params=query, json=body)
        except httpx.ReadTimeout:
            limit = format_duration(self._settings.timeout)
            raise SourceTimeoutError(f"The server did not answer within {limit}.") from None
        except httpx.HTTPError as error:
            raise SourceAwayError(
                self._without_secrets(f"It cannot be reached: {error!s}")
            ) from None
        status, answer = response.status_code, None
        with suppress(ValueError):
            answer = from_json(response.content)
        why = error_in(answer)
        if response.is_success and not why:
            if verb == "POST" and status != httpx.codes.MULTI_STATUS:
                return None
            if (isinstance(answer, dict) and "Items" in answer) or (body and answer):
                return answer
            why = "That is not PI Web API's answer. Check url."
        if status in (401, 403):
            why = f"{why or ''} Check the user, and that Basic or Bearer authentication is on."
        self._streams = {}  # a point may have been deleted, or made again
        kind = SourceAwayError if status in (502, 503) else SourceError
        raise kind(self._without_secrets(f"{verb} {path} got {status}. {(why or '').strip()}"))

    def _without_secrets(self, message: str) -> str:
        """Returns the message with the password and token masked, cut to 400 characters."""
        for secret in self._secrets:
            message = message.replace(secret, "***")
        return message.strip()[:400]


def error_in(part: Any) -> str | None:
    """Returns the error text in a piece of PI's JSON answer, whatever its shape, or else None."""
    if not isinstance(part, dict):
        return None
    for key in ("WebException", "Exception"):
        if inner := part.get(key):
            return error_in(inner) or str(inner)
    errors = (
        one.get("Message") if isinstance(one, dict) else one for one in part.get("Errors") or ()
    )
    return " ".join(" ".join(one) if isinstance(one, list) else str(one) for one in errors) or None


def _follow_up_request(
    web_id: str, values: list[TimedValue], since: str, end: int
) -> list[tuple[list[str], str]]:
    """Returns the follow-up request after a full page of values, as [(web ids, start time)].

    The list is empty if the page reached `end`. Raises SourceError if the page made no progress.
    """
    last = values[-1]["Timestamp"]
    if instant(last) >= end:
        return []
    if instant(last) <= instant(since):
        raise SourceError(f"A point has too many values at {since}. Raise max_count.")
    return [([web_id], last)]


def instant(timestamp: str) -> int:
    """Converts an ISO 8601 timestamp to UTC microseconds."""
    return to_micros(datetime.fromisoformat(timestamp))


def _parse_stream(found: dict[str, Any]) -> PiStream:
    """Builds a PiStream from PI's JSON for a point or attribute. Non-float types count as steps."""
    kind = found.get("PointType") or found.get("Type")
    steps = bool(found.get("Step")) or kind not in (
        "Float16",
        "Float32",
        "Float64",
        "Single",
        "Double",
    )
    return PiStream(found["WebId"], steps, kind == "String")


def _request_sized_chunks(names: list[str]) -> Iterator[list[str]]:
    """Splits the names into chunks that each fit in one request."""
    return (names[at : at + STREAMS_A_REQUEST] for at in range(0, len(names), STREAMS_A_REQUEST))
