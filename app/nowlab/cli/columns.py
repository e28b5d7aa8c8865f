"""Options that say what a file's columns mean, and what sensor to make of them."""

import csv
import json
import re
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field, FilePath, field_validator

from nowlab.cli.lab_file import LabOptions, own_reading
from nowlab.cli.options import Repeated, json_object
from nowlab.cli.output import warn
from nowlab.client import Client
from nowlab.conversion.tag_names import tag_key
from nowlab.errors import InvalidError
from nowlab.messages.base import Duration, Name, Time, parse_item
from nowlab.messages.files import FileQuery
from nowlab.messages.labels import ExclusionRequest
from nowlab.messages.previews import parsed_exclusion
from nowlab.messages.sensor_changes import changed_settings, named_target
from nowlab.messages.sensors import SensorSettings
from nowlab.messages.studies import Studies
from nowlab_models.data import DEFAULT_METHOD

if TYPE_CHECKING:
    from nowlab.backtest.case import CaseOptions


class _Roles(BaseModel):
    target: str | None = Field(
        None, description="The column of lab results; else the only one in --labels."
    )
    inputs: list[str] = Field([], description="Input columns, with commas; else all but the lab's.")
    labels: FilePath | None = Field(None, description="A separate file of lab results.")
    truth: str | None = Field(None, description="A column to score against; never an input.")
    lab_delay: Duration = Field(timedelta(0), description="How late results arrive, such as 4h.")
    method: str | None = Field(None, description=f"The method; else {DEFAULT_METHOD}.")
    formula: Repeated = Field(
        (), description="A calculated input, as ratio=reflux/feed. Repeatable."
    )
    category: Repeated = Field((), description="A text input, such as a grade. Repeatable.")
    analyser: Repeated = Field((), description="A column with an analyser's reading. Repeatable.")
    upstream: Repeated = Field(
        (),
        description="A related lab column, as t90 or t90=SETTINGS, to estimate first. Repeatable.",
    )
    running: str | None = Field(None, description="When the plant runs, as in 'feed > 10'.")
    throughput: str | None = Field(None, description="A flow that shortens dead times as it grows.")
    tank_inflow: str | None = Field(None, description="Into a tank that the lab samples, an hour.")
    tank_volume: str | None = Field(None, description="What it holds, as in '12 * LI1'.")
    lab_time_error: str | None = Field(None, description="How far off samples' times are, as 1h.")
    spec: Repeated = Field(
        (), description="Product limits: LOW:HIGH, or GRADE=LOW:HIGH for each grade."
    )
    exclude: Repeated = Field((), description="Leave out START/END, or START/END/TAG. Repeatable.")
    settings: str | None = Field(None, description="More sensor settings: JSON, or a JSON file.")

    @field_validator("inputs", mode="before")
    @classmethod
    def _split(cls, names: str) -> list[str]:
        """Splits the text of --inputs at its commas into column names."""
        return _split_names(names)


def _split_names(text: str) -> list[str]:
    """Splits a list of names at its commas. A name with a comma in it goes in double quotes."""
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True), [])]


class Columns(LabOptions, _Roles):
    def case_options(self, start: datetime | None = None) -> "CaseOptions":
        """Converts these options into a backtest's. Raises without --target or --labels."""
        from nowlab.backtest.case import CaseOptions

        if self.target is None and self.labels is None:
            raise InvalidError("Name the column of lab results with --target.")
        by_batch = self.overrides().get("batch") is not None
        return CaseOptions(
            self.target or "",
            self.inputs,
            self.labels,
            self.truth,
            self.lab_delay,
            start,
            by_batch,
            self.lab_reading(),
            self.overrides(),
            self.exclusions(),
            upstream=self._upstream_settings(),
        )

    def _upstream_settings(self) -> dict[str, dict[str, Any]]:
        """Parses each --upstream NAME or NAME=SETTINGS into that sensor's settings, by name."""
        parts = (text.partition("=") for text in self.upstream)
        return {name: json_object(own or None, "--upstream") for name, _, own in parts}

    def answers(self, target: str | None = None) -> dict[str, str]:
        """Maps the names of the lab column and the --truth column to "the target" and "the truth".

        `target` is the lab column's name if --target is not given.
        """
        named = {"the truth": self.truth, "the target": self.target or target}
        return {column: use for use, column in named.items() if column}

    def exclusions(self) -> list[ExclusionRequest]:
        """Parses each --exclude option into a period to exclude."""
        return list(map(parsed_exclusion, self.exclude))

    def lab_reading(self) -> FileQuery | None:
        """Returns the options for reading the lab file, or None if none were given.

        Raises if they were given without --labels.
        """
        own = own_reading(self)
        if own is not None and self.labels is None:
            raise InvalidError("The options for reading a lab file need that file, as --labels.")
        return own

    def warn_of_shared_dates(self, reading: FileQuery) -> None:
        """Warns if the history's --date-order also applies to the lab file.

        A lab's system often writes dates otherwise than the historian, and 03/04 fits both.
        """
        own = self.lab_reading() or FileQuery()
        if self.labels and reading.date_order and "date_order" not in own.model_fields_set:
            warn(
                f"The lab file's dates are read as {reading.date_order} too. "
                "If they are written otherwise, give --lab-date-order."
            )

    def completed_by(self, sensor: SensorSettings) -> "Columns":
        """Returns a copy of these options, filled in from an existing sensor's settings.

        If --inputs is given, the sensor's measured inputs that it does not name are left out.
        """
        if named := set(map(tag_key, self.inputs)):
            sent = [
                one
                for one in sensor.input_tags
                if one.formula or one.sensor or tag_key(one.name) in named
            ]
            sensor = sensor.model_copy(update={"inputs": sent})
        known = {
            "target": self.target or (sensor.target_tag.name if sensor.target_tag else None),
            "lab_delay": sensor.lab_delay,
            "settings": sensor.model_dump_json(exclude={"lab_delay", "timezone"}),
            **dict.fromkeys(("formula", "category", "analyser", "spec", "upstream"), ()),
        }
        return self.model_copy(update=known)

    def overrides(self) -> dict[str, Any]:
        """Returns the sensor settings of --settings, with those of the other options merged in."""
        given = json_object(self.settings, "--settings")
        for name in ("lab_delay", "timezone"):  # they also decide how the file is read
            if name in given:
                raise InvalidError(f"Give {name} as --{name.replace('_', '-')}, not in --settings.")
        plain = {"method": self.method, "running": self.running, "analysers": list(self.analyser)}
        given |= {name: value for name, value in plain.items() if value}
        tank = {"inflow": self.tank_inflow, "volume": self.tank_volume}
        sample_point = self.model_dump(include={"throughput", "lab_time_error"})
        sample_point["tank"] = {name: value for name, value in tank.items() if value}
        given |= {name: value for name, value in sample_point.items() if value}
        if self.formula or self.category or self.upstream:
            given["inputs"] = _with_inputs(given.get("inputs", {}), self._described_inputs())
        if self.spec:
            target = given.get("target") or {}
            named = target if isinstance(target, dict) else {"name": target}
            given["target"] = named | {"spec": _parse_spec(self.spec)}
        return given

    def _described_inputs(self) -> dict[str, dict[str, str]]:
        """Returns the settings of the inputs that --category, --upstream and --formula give."""
        described = {name: {"kind": "category"} for name in self.category}
        described |= {name: {"sensor": name} for name in self._upstream_settings()}
        for text in self.formula:
            if not (parts := re.fullmatch(r"([^=<>!]+)=([^=].*)", text, re.DOTALL)):
                raise InvalidError(
                    f"Write --formula as NAME=FORMULA, such as ratio=reflux/feed, not {text!r}."
                )
            described[parts[1].strip()] = {"formula": parts[2]}
        return described


def _with_inputs(given: Any, described: dict[str, dict[str, str]]) -> dict[str, Any]:
    """Returns the `inputs` of --settings (`given`), with the fields in `described` merged in.

    `described` has the input settings from --category, --upstream and --formula, by input name.
    """
    if not isinstance(given, dict) or not all(
        isinstance(one, dict | None) for one in given.values()
    ):
        raise InvalidError(
            "With a list of inputs in --settings, give formulas and categories there."
        )
    return given | {name: (given.get(name) or {}) | fields for name, fields in described.items()}


def _parse_spec(texts: Repeated) -> Any:
    """Parses the --spec options into limits, or limits for each grade.

    A side that is left blank is open.
    """
    parts = [text.rpartition("=") for text in texts]
    try:
        specs = {
            grade: [float(end) if end.strip() else None for end in ends.split(":")]
            for grade, _, ends in parts
        }
    except ValueError:
        specs = {}
    pairs = all(len(ends) == 2 for ends in specs.values())
    if not pairs or len(specs) < len(texts) or ("" in specs and len(specs) > 1):
        raise InvalidError("Write --spec once as 45:60 or :60, or for each grade as SUMMER=45:60.")
    return specs.get("", specs)


class ImportColumns(Columns):
    asset: Name | None = Field(None, description="The asset that a new sensor joins.")

    def overrides(self) -> dict[str, Any]:
        """Returns the sensor settings that the options give, including --asset."""
        return super().overrides() | ({"asset": self.asset} if self.asset else {})


class Start(BaseModel):
    start: Time | None = Field(
        None,
        description="Estimate from here on; else after 30% of the results. Earlier rows are loaded "
        "as history.",
    )


class Shortlisting(BaseModel):
    select: int | None = Field(None, description="Choose at most so many of the inputs.")
    force: Repeated = Field((), description="Inputs that --select must choose, with commas.")
    forbid: Repeated = Field((), description="Inputs that --select must not choose, with commas.")

    def studies(self, lab_rates: bool) -> Studies:
        """Returns the extra backtest analyses asked for: input selection and fewer lab results.

        They come from --select, --force and --forbid, and from --lab-rates.
        """
        force, forbid = (
            [name for text in texts for name in _split_names(text)]
            for texts in (self.force, self.forbid)
        )
        wishes = {"select": self.select, "force": force, "forbid": forbid}
        return parse_item(Studies, wishes | {"lab_rates": lab_rates})


def sensor_name(given: str | None, file: Path) -> str:
    """Returns the given sensor name, or else the file's name without its extension."""
    return given or file.stem


def existing(client: Client, sensor: str, columns: Columns) -> SensorSettings | None:
    """Fetches the sensor's settings, or returns None if the sensor does not exist.

    Raises if the options in `columns` contradict those settings.
    """
    found = client.find_sensor(sensor)
    if found is None:
        return None
    settings = found.settings()
    wanted = columns.overrides() | ({"lab_delay": columns.lab_delay} if columns.lab_delay else {})
    target, own = named_target(wanted) or columns.target, settings.target_tag
    if target and own and tag_key(target) != settings.target_key:
        hint = json.dumps({"target": own.name}, ensure_ascii=False)
        raise InvalidError(
            f"{sensor!r} exists with other settings: its target is {own.name!r}, not {target!r}. "
            f"If --target is the column with the results of {own.name!r}, add --settings '{hint}'."
        )
    if own and isinstance(wanted.get("target"), str):
        del wanted["target"]  # a bare name contradicts no unit or spec
    after = changed_settings(settings.model_dump(mode="json"), wanted)
    if (target and not own) or parse_item(SensorSettings, after) != settings:
        raise InvalidError(
            f"{sensor!r} exists with other settings. Change them with nowlab sensors set, or "
            "start again after nowlab sensors delete."
        )
    return settings
