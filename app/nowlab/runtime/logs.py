"""The log: one JSON object a line, on standard error."""

import json
import logging
import threading
from contextvars import ContextVar
from datetime import UTC, datetime

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

# Java clients offer "Upgrade: h2c" with every request, and lose nothing by the refusal.
_NOISE = "Unsupported upgrade request", "No supported WebSocket library"


class JsonLines(logging.Formatter):
    """Formats each log record as one line of JSON. `extra={"fields": {...}}` adds fields."""

    def format(self, record: logging.LogRecord) -> str:
        """Returns the record as one line of JSON, with the current request's id if there is one."""
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage().strip(),
            "request_id": request_id.get(),
            **getattr(record, "fields", {}),
            "exception": self.formatException(record.exc_info) if record.exc_info else None,
        }
        return json.dumps({name: value for name, value in line.items() if value is not None})


def configure(level: str) -> None:
    """Sets up logging as JSON lines on standard error, with nowlab's loggers at `level`.

    Libraries log only warnings, since their detail may contain plant data.
    """
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("nowlab").setLevel(level.upper())
    logging.getLogger("uvicorn.error").addFilter(lambda line: not str(line.msg).startswith(_NOISE))
    logging.captureWarnings(True)
    threading.excepthook = _log_failed_thread


def _log_failed_thread(failure: threading.ExceptHookArgs) -> None:
    logging.getLogger("nowlab").error("A thread failed.", exc_info=failure.exc_value)
