"""Keys, and the record of what their holders changed."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from nowlab.messages.base import Message, Name, omitted_if_empty

Role = Literal["gateway", "lab", "viewer", "admin"]


class KeyRequest(Message):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"name": "unit-3-gateway", "role": "gateway"}]}
    )

    name: Name
    role: Role
    sensors: list[Name] | None = Field(
        None, min_length=1, max_length=10_000, description="Every sensor, if left out."
    )


class Identity(BaseModel):
    name: str
    role: Role
    sensors: list[str] | None


class CallerView(Identity):
    unmade: list[str] = omitted_if_empty([], description="Those of its sensors that do not exist.")
    shared: list[str] = omitted_if_empty(
        [], description="Those whose asset has other sensors, so that it cannot change either."
    )


class KeyView(Identity):
    created_at: datetime
    revoked_at: datetime | None


class NewKey(KeyView):
    key: str = Field(description="Shown only now.")


class KeyList(BaseModel):
    keys: list[KeyView]


class AuditView(BaseModel):
    id: int
    time: datetime
    actor: str
    action: str
    sensor: str | None
    detail: dict[str, Any]


class AuditList(BaseModel):
    entries: list[AuditView] = Field(description="Newest first.")
