"""A PI Web API server on loopback, written from AVEVA's reference for the calls that nowlab makes.

It is no real PI: it has no compression, and each point's last value stands for its snapshot.
"""

import json
import threading
from base64 import b64encode
from bisect import bisect_left, bisect_right, insort
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from operator import itemgetter
from urllib.parse import parse_qs, urlsplit

ARCHIVE, USER, PASSWORD = "PISRV1", "nowlab", "tr0ub4dor"
MAX_RETURNED_ITEMS = 150_000
SYSTEM_STATES = {"I/O Timeout": 246, "Shutdown": 254, "Bad": 307}

_time = itemgetter(0)


def stamp(seconds):
    text = datetime.fromtimestamp(seconds, UTC).isoformat()[:-6]
    return text + ("0Z" if "." in text else "Z")  # fractions have seven digits


def system_state(name):
    return {"Name": name, "Value": SYSTEM_STATES[name], "IsSystem": True}


class PiPoint:
    def __init__(self, number, name, kind, step):
        self.web_id, self.name, self.kind, self.step = f"F1DP{number}", name, kind, step
        self.values = []  # (seconds, timed value), in order
        self.read_error = self.write_error = None

    def add(self, seconds, value, **flags):
        good = not (isinstance(value, dict) and (value.get("IsSystem") or "Errors" in value))
        timed = {"Timestamp": stamp(seconds), "Value": value, "UnitsAbbreviation": "", "Good": good}
        timed |= {"Questionable": False, "Substituted": False, "Annotated": False} | flags
        insort(self.values, (seconds, timed), key=_time)

    @property
    def snapshot(self):
        return self.values[-1][1] if self.values else {}

    def recorded(self, start, end, boundary):
        first, last = (
            bisect_left(self.values, start, key=_time),
            bisect_right(self.values, end, key=_time),
        )
        if boundary == "Outside":
            first, last = max(first - 1, 0), last + 1
        return [timed for _, timed in self.values[first:last]]


class PiServer:
    def __init__(self):
        self.points, self.requests, self.archives = {}, [], [ARCHIVE]
        self.web_exception = False  # it breaks off each answer, after its status of 200
        self._http, self._port = None, 0

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._http = ThreadingHTTPServer(("127.0.0.1", self._port), _Handler)
        self._http.pi, self._port = self, self._http.server_port
        self.url = f"http://127.0.0.1:{self._port}/piwebapi"
        threading.Thread(target=self._http.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        self._http.shutdown()
        self._http.server_close()

    def point(self, name, kind="Float32", step=False):
        path = name if name.startswith("\\\\") else f"\\\\{ARCHIVE}\\{name}"
        self.points[path.lower()] = made = PiPoint(
            len(self.requests) * 1000 + len(self.points), name, kind, step
        )
        return made

    def answer(self, verb, path, query, body):
        self.requests.append((verb, path, query))
        by_id = {one.web_id: one for one in self.points.values()}
        match verb, path:
            case "GET", "dataservers":
                return 200, {"Items": [{"WebId": "F1DS", "Name": name} for name in self.archives]}
            case "GET", "points/multiple" | "attributes/multiple":
                items = [self._look_up(one, path.startswith("points")) for one in query["path"]]
                return 207 if any(one["Exception"] for one in items) else 200, {"Items": items}
            case "GET", "streamsets/recorded" if by_id.keys() >= set(query["webId"]):
                return self._recorded([by_id[one] for one in query["webId"]], query)
            case "POST", "streamsets/value":
                statuses = [_update(by_id[one["WebId"]], one["Value"]) for one in body]
                failed = any(one["Substatus"] >= 400 for one in statuses)
                return (207, {"Items": statuses}) if failed else (202, None)
        return 404, {"Errors": ["The specified object was not found."]}

    def _look_up(self, path, is_point):
        item = {"Identifier": path, "IdentifierType": "Path", "Object": None, "Exception": None}
        if (point := self.points.get(path.lower())) is None or is_point == ("|" in path):
            return item | {"Exception": {"Errors": [f"PI Point not found '{path}'."]}}
        found = {"WebId": point.web_id, "Name": point.name, "Path": path, "Step": point.step}
        return item | {"Object": found | {"PointType" if is_point else "Type": point.kind}}

    def _recorded(self, points, query):
        count = int(query.get("maxCount", [1000])[0])
        if count * len(points) > MAX_RETURNED_ITEMS:
            return 400, {"Errors": ["Parameter 'maxCount' is greater than the maximum allowed."]}
        start, end = (
            datetime.fromisoformat(query[key][0]).timestamp() for key in ("startTime", "endTime")
        )
        items = []
        for point in points:
            values = point.recorded(start, end, query.get("boundaryType", ["Inside"])[0])[:count]
            if point.read_error:
                error = {"FieldName": "Value", "Message": [point.read_error]}
                values = [
                    {"Timestamp": stamp(end), "Value": None, "Good": False, "Errors": [error]}
                ]
            items.append({"WebId": point.web_id, "Name": point.name, "Items": values})
        if self.web_exception:
            broken = {"Errors": ["Error occurred during writing of the output stream."]}
            return 200, {"Items": items[:1], "WebException": broken | {"StatusCode": 500}}
        return 200, {"Items": items}


def _update(point, timed):
    value = timed["Value"]
    if point.write_error:
        return {"Substatus": 409, "Message": point.write_error}
    if isinstance(value, str) and point.kind != "String":
        if value not in SYSTEM_STATES:
            return {"Substatus": 400, "Message": "The value cannot be converted."}
        value = system_state(value)
    seconds = datetime.fromisoformat(timed["Timestamp"]).timestamp()
    others = [one for one in point.values if one[0] != seconds]
    replaced, point.values = len(others) < len(point.values), others
    point.add(seconds, value, Questionable=timed.get("Questionable", False), Substituted=replaced)
    return {"Substatus": 202, "Message": None}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, size = urlsplit(self.path), int(self.headers.get("Content-Length", 0))
        body = json.loads(self.rfile.read(size)) if size else None
        login = "Basic " + b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        if self.headers.get("Authorization") != login:
            status, answer = 401, {"Message": "Authorization has been denied for this request."}
        elif self.command == "POST" and "X-Requested-With" not in self.headers:
            status, answer = 403, {"Errors": ["The request lacks the header X-Requested-With."]}
        else:
            path = url.path.removeprefix("/piwebapi/")
            status, answer = self.server.pi.answer(self.command, path, parse_qs(url.query), body)
        content = b"" if answer is None else json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json; charset=utf-8")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        """Keeps the tests' output clean."""
