"""What screening found in a history, and the remedies."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from nowlab.conversion.formulas import parse_formula
from nowlab.conversion.tag_names import tag_key
from nowlab.limits import MAX_BATCH, MAX_TAGS
from nowlab.messages.base import Message, SignedDuration, Word, omitted_if_empty
from nowlab.messages.files import ROLES_MEANING
from nowlab.messages.labels import ExclusionRequest, Label
from nowlab.messages.tags import FormulaText
from nowlab_models.screening.findings import Kind


class Remedy(Message):
    """Ordinary changes. `running` and `inputs` are settings, as `nowlab sensors set` takes them."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"running": "FI102 > 12"}]})

    running: FormulaText | None = omitted_if_empty()
    inputs: dict[Word, dict[str, Any] | None] | None = omitted_if_empty(
        max_length=2 * MAX_TAGS, description="Null removes an input, and a formula adds one."
    )
    exclude: list[ExclusionRequest] = omitted_if_empty([], max_length=MAX_BATCH)
    result_shift: SignedDuration | None = omitted_if_empty(
        description="For a file: the option of that name, for reading it."
    )
    labels: list[Label] = omitted_if_empty(
        [], max_length=MAX_BATCH, description="For a sensor: corrections of its results' times."
    )

    @property
    def settings(self) -> dict[str, Any]:
        """Returns the remedy's changes to a sensor's settings: `running` and `inputs`."""
        return self.model_dump(include={"running", "inputs"})

    @staticmethod
    def joined(remedies: Iterable["Remedy"]) -> "Remedy":
        """Merges several remedies into one, with their `running` conditions joined by `and`.

        It drops the exclusions of a tag that is removed as an input and that no formula reads.
        """
        every = list(remedies)
        conditions = list(dict.fromkeys(one.running for one in every if one.running))
        running = " and ".join(f"({one})" if conditions[1:] else one for one in conditions)
        inputs = {name: own for one in every for name, own in (one.inputs or {}).items()}
        formulas = [running, *((own or {}).get("formula") for own in inputs.values())]
        read = [one.name for text in formulas if text for one in parse_formula(text).mentions]
        gone = {tag_key(name) for name in inputs if inputs[name] is None} - set(map(tag_key, read))
        return Remedy(
            running=running or None,
            inputs=inputs or None,
            exclude=[
                at for one in every for at in one.exclude if tag_key(at.tag or "") not in gone
            ],
            result_shift=next((one.result_shift for one in every if one.result_shift), None),
            labels=[label for one in every for label in one.labels],
        )


class ScreeningFinding(BaseModel):
    kind: Kind
    start: datetime | None
    end: datetime | None = Field(description="Included.")
    tags: list[str]
    message: str
    remedy: Remedy


class TagTrace(BaseModel):
    name: str
    unit: str
    low: list[float | None] = Field(description="Its least reading in each bucket.")
    high: list[float | None]
    delay: float | None = Field(description="Seconds: where it says most about the lab's results.")
    delayed: list[float | None] = Field(description="Its reading so long before each of `paired`.")


class ScreeningPlots(BaseModel):
    """The whole history in a bounded size. Times are seconds since 1970."""

    times: list[float] = Field(description="Of each bucket's first sample.")
    samples_a_bucket: int = Field(description="At most. Buckets are finer at a finding's ends.")
    tags: list[TagTrace]
    unit: str
    result_times: list[float]
    results: list[float]
    paired: list[float] = Field(description="The results that the tags are set against.")


class ScreeningView(BaseModel):
    findings: list[ScreeningFinding] = Field(description="The gravest first.")
    notes: list[str] = Field(description="On how the history was read, and what was not looked at.")
    roles: dict[str, str] = omitted_if_empty({}, description=ROLES_MEANING)
    target: str
    timezone: str
    samples: int
    results: int
    plots: ScreeningPlots | None = omitted_if_empty()

    @property
    def remedy(self) -> Remedy:
        """Returns the remedies of all the findings, merged into one remedy."""
        return Remedy.joined(one.remedy for one in self.findings)

    @property
    def headline(self) -> str:
        """Returns a sentence that counts the findings, the samples and the lab results."""
        count = len(self.findings)
        found = f"{count} finding{'s' * (count > 1)}" if count else "No finding"
        return f"{found} in {self.samples} samples and {self.results} lab results."


class ScreeningReport(BaseModel):
    screening: ScreeningView
    report: str = Field(description="The same as one HTML page.")


class ScreeningQuery(Message):
    format: Literal["json", "html", "events"] = Field(
        "json", description="`html` is one page with plots. `events` is as for `/files/screening`."
    )
