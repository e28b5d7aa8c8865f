"""Tells the retry of a request that makes something from another request for the same name."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import to_json
from sqlalchemy import Connection

from nowlab.errors import InvalidError
from nowlab_storage.admin import attempts
from nowlab_storage.admin.attempts import StoredAttempt


@dataclass(frozen=True)
class Attempt:
    """One request, by its idempotency key. Without a key it has no outcome and records none."""

    key: str | None = None
    request: str = ""

    @staticmethod
    def of(actor: str, key: str | None, *request: object) -> "Attempt":
        """Builds an Attempt from hashes of the actor's idempotency key and the request's parts.

        A Path among the parts is hashed by its file's content. With no key, the Attempt is empty.
        """
        if key is None:
            return Attempt()
        parts = [_file_digest(one) if isinstance(one, Path) else one for one in request]
        return Attempt(_digest([actor, key]), _digest(parts))

    def outcome(self, connection: Connection) -> dict[str, Any] | None:
        """Returns the stored outcome of an earlier try of this request, or None if it is new.

        Raises InvalidError if the idempotency key was used for a different request.
        """
        stored = attempts.find(connection, self.key) if self.key else None
        if stored and stored.request != self.request:
            message = "This Idempotency-Key came with another request. Take a new one for each."
            raise InvalidError(message, "Idempotency-Key")
        return stored.outcome if stored else None

    def record(self, connection: Connection, **outcome: Any) -> None:
        """Stores what the request made, for a retry to find. Call it in the same transaction."""
        if self.key:
            attempts.put(connection, StoredAttempt(self.key, self.request, outcome))


def _digest(parts: list[Any]) -> str:
    return hashlib.sha256(to_json(parts)).hexdigest()


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
