"""The client's calls for keys, connectors and the audit log."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from pydantic_core import to_json

from nowlab.client.transport import Transport
from nowlab.messages.access import AuditList, AuditView, KeyList, KeyView, NewKey, Role
from nowlab.messages.connectors import ConnectorList, ConnectorView


class AdminCalls(Transport):
    def audit(self, sensor: str | None = None, **query: Any) -> list[AuditView]:
        """Returns the newest entries of the audit log, of one sensor or of all.

        `query` may hold `before` (an entry's id) and `limit`.
        """
        return self._call(AuditList, "GET", "/audit", sensor=sensor, **query).entries

    def create_key(
        self,
        name: str,
        role: Role,
        sensors: Sequence[str] | None = None,
        idempotency_key: str | None = None,
    ) -> NewKey:
        """Makes an API key with a role, perhaps limited to `sensors`, and returns its secret."""
        body = to_json({"name": name, "role": role, "sensors": sensors})
        response = self._send("POST", "/keys", body, idempotency_key=idempotency_key)
        return NewKey.model_validate_json(response.content)

    def list_keys(self) -> list[KeyView]:
        return self._call(KeyList, "GET", "/keys").keys

    def revoke_key(self, name: str) -> None:
        self._send("DELETE", f"/keys/{quote(name, safe='')}")

    def list_connectors(self) -> list[ConnectorView]:
        return self._call(ConnectorList, "GET", "/connectors").connectors

    def forget_connector(self, name: str) -> None:
        """Removes a connector that is no longer configured from the list of connectors."""
        self._send("DELETE", "/connectors", None, {"name": name})
