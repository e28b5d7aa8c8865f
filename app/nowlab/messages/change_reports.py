"""What a change of settings does, or would do."""

import json
from typing import Any, Literal

from pydantic import BaseModel, Field

from nowlab.messages.base import omitted_if_empty

ConsequenceCode = Literal[
    "retraining",
    "approval_lapses",
    "gains_released",
    "pin_ends",
    "no_history",
    "other_results",
    "results_renamed",
    "suspect_results",
    "other_samples",
    "unit_changed",
    "grade_without_spec",
    "unseen_grade",
    "keys_shut_out",
]


class SettingChange(BaseModel):
    setting: str = Field(description="Its path, such as `inputs.TI101.gain`.")
    old: Any = Field(description="Null for what is added.")
    new: Any = Field(description="Null for what is removed.")

    def __str__(self) -> str:
        """Returns the change as "setting: old -> new"."""
        old, new = (
            "none" if value is None else json.dumps(value, ensure_ascii=False)
            for value in (self.old, self.new)
        )
        return f"{self.setting}: {old} -> {new}"


class Consequence(BaseModel):
    code: ConsequenceCode
    message: str


class Changed(BaseModel):
    kind: Literal["sensor", "asset"]
    name: str
    created: bool
    changes: list[SettingChange] = Field(description="For a new one, from the defaults.")
    consequences: list[Consequence] = []


class Refusal(BaseModel):
    detail: str
    field: str | None


class ChangeReport(BaseModel):
    changed: list[Changed] = Field(
        description="Every sensor and asset that it touches. Empty if nothing changes."
    )
    refusal: Refusal | None = Field(None, description="Of a dry run: why it cannot be applied.")
    etag: str | None = omitted_if_empty(description="Of a dry run with changes: the state it saw.")
