"""Serves the console's files. They hold no data, so they need no key."""

import base64
import hashlib
from pathlib import Path

from fastapi import APIRouter, Request, Response

from nowlab.errors import NotFoundError
from nowlab.reports.markup import STYLE

router = APIRouter(include_in_schema=False)

STATIC = Path(__file__).with_name("static")
# Not from `mimetypes`: some systems call .js plain text, and browsers then refuse the module.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".txt": "text/plain",
}
# A report is shown in a frame, which inherits this policy and so needs its style allowed.
_REPORT_STYLE = base64.b64encode(hashlib.sha256(STYLE.encode()).digest()).decode()
_POLICY = (
    f"default-src 'none'; script-src 'self'; style-src 'self' 'sha256-{_REPORT_STYLE}'; "
    "img-src 'self'; connect-src 'self'; frame-src blob:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # after an upgrade, old modules must not meet new ones
}
# A request picks from this list, so its path never reaches the file system.
_FILES = {
    path.relative_to(STATIC).as_posix(): path
    for path in STATIC.rglob("*")
    if path.suffix in _MEDIA_TYPES
}


@router.get("/")
def index(request: Request) -> Response:
    """Serves the console's start page."""
    return static_file(request, "index.html")


@router.get("/console/{name:path}")
def static_file(request: Request, name: str) -> Response:
    """Serves one of the console's files, or 304 if the browser's copy has the same ETag."""
    path = _FILES.get(name)
    if path is None:
        raise NotFoundError("The console has no such file.")
    content = path.read_bytes()
    headers = _HEADERS | {"ETag": f'"{hashlib.sha256(content).hexdigest()[:32]}"'}
    if request.headers.get("if-none-match") == headers["ETag"]:
        return Response(None, 304, headers)
    return Response(content, 200, headers, _MEDIA_TYPES[path.suffix])
