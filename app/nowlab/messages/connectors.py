"""How the connectors are doing, and what they tell people of."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

RECEIVER = "notify"  # the kind of connector that sends notifications
# In the order in which a message lists them, so that a cause comes before its effects.
TroubleKind = Literal["connector", "worker", "off_spec", "fault", "bad", "suspect", "shadow"]


class ConnectorView(BaseModel):
    name: str
    kind: str = Field(description="Its table in the connectors' file, such as `opcua`.")
    state: Literal["starting", "running", "failing", "stopped", "gone"] = Field(
        description="`failing`: it keeps trying. `gone`: its process fell silent without stopping."
    )
    since: datetime = Field(description="When it came into that state.")
    replica: str = Field(description="The host and process that last reported for it.")
    last_error: str | None = Field(description="It stays after the trouble is over.")
    last_error_at: datetime | None
    counts: dict[str, int] = Field(description="Totals, over all replicas and restarts.")


class ConnectorList(BaseModel):
    connectors: list[ConnectorView]
