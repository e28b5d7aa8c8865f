"""What a `SoftSensor` is told before it sees data, checked as far as can be without them."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from datetime import timedelta
from difflib import get_close_matches
from numbers import Real
from typing import Any

import polars as pl
from pydantic import BaseModel

from nowlab.backtest.options import CaseOptions
from nowlab.conversion.frames import column_called
from nowlab.conversion.times import format_duration
from nowlab.errors import InvalidError
from nowlab.files.table import ReadOptions, Table
from nowlab.messages.base import parse_item
from nowlab.messages.files import FileQuery
from nowlab.messages.labels import ExclusionRequest
from nowlab.messages.sensors import SensorSettings
from nowlab.messages.tags import TargetSettings
from nowlab.services.configuration.sensors import check_settings
from nowlab.services.ingest.file_selection import options_for, without_composites
from nowlab_models.registry import METHODS

_DURATIONS = ("lab_delay", "lab_time_error", "hold", "scan")
_OF_TIMES: dict[str, Any] = dict.fromkeys(["time_column", "date_order", "elapsed"])


@dataclass(frozen=True)
class Keywords:
    """The parsed arguments of a `SoftSensor`: settings, reading options and exclusions."""

    settings: dict[str, Any]  # those that were given, as `changed_settings` takes them
    outline: SensorSettings  # the same with the defaults, and perhaps a stand-in for the inputs
    column: str  # of the lab results, or of a classifier's classes
    reading: FileQuery
    lab_reading: FileQuery | None
    exclusions: tuple[ExclusionRequest, ...]
    # How the history's times were read. A later frame may be too short to show it, or have others.
    time_column: str | None = None
    date_order: str | None = None
    elapsed: str | None = None
    upstream: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # settings, by name

    @staticmethod
    def of(
        given: Mapping[str, Any],
        reading: Mapping[str, Any] | None,
        lab_reading: Mapping[str, Any] | None,
        exclude: Iterable[Mapping[str, Any] | Sequence[Any]],
        upstream: Mapping[str, Mapping[str, Any]],
    ) -> "Keywords":
        """Checks and parses the arguments of `SoftSensor`, and returns them as Keywords.

        `given` has the sensor's settings, and `upstream` those of each sensor that feeds it, by
        name.
        """
        settings = _settings(given, ("reading", "lab_reading", "exclude", "upstream"))
        own = _reading(reading or {})
        if own.timezone and settings.setdefault("timezone", own.timezone) != own.timezone:
            raise InvalidError("timezone and reading name two time zones. Give only timezone.")
        outline = CaseOptions("", settings=settings).outline()
        check_settings(outline)
        settings |= outline.model_dump(include=settings.keys() & {"method", "params"})  # respelled
        column = _target_name(settings.get("target"))
        if METHODS[outline.method].classifies:
            settings.pop("target", None)
        elif not column:
            raise InvalidError('Name the column of lab results, as in target="lab".', "target")
        lab = None if lab_reading is None else _reading(lab_reading)
        theirs = {str(name): _settings(one, ()) for name, one in upstream.items()}
        periods = tuple(map(_exclusion, exclude))
        return Keywords(settings, outline, column, own, lab, periods, upstream=theirs)

    @property
    def classifies(self) -> bool:
        """Returns whether the sensor's method diagnoses faults, and so estimates no value."""
        return METHODS[self.outline.method].classifies

    def with_times_of(self, history: Table) -> "Keywords":
        """Returns a copy with the history table's time column, date order and elapsed column."""
        return replace(self, **{name: getattr(history, name) for name in _OF_TIMES})

    def with_settings(self, settings: SensorSettings) -> "Keywords":
        """Returns a copy with `settings`, as completed from the data, in place of its own."""
        return replace(self, settings=settings.model_dump(mode="json"), outline=settings)

    def for_lab_frame(self) -> "Keywords":
        """Returns a copy for reading a lab frame that comes alone, with no frame of samples.

        `lab_reading` overrides the reading options. The history's time settings are cleared.
        """
        own = self.lab_reading.model_dump(exclude_unset=True) if self.lab_reading else {}
        settings = self.settings | {"timezone": own.get("timezone") or self.outline.timezone}
        reading = self.reading.model_copy(update=own)
        return replace(self, settings=settings, reading=reading, **_OF_TIMES)

    def like_history(self, frame: pl.DataFrame, options: ReadOptions) -> ReadOptions:
        """Returns `options`, adjusted to read a later frame's times as the history's were read.

        Roles of columns that the frame lacks are dropped.
        """
        column = column_called(frame, self.time_column)
        settled = {
            "time_column": options.time_column or column,
            "date_order": options.date_order or self.date_order,
        }
        if elapsed := column_called(frame, self.elapsed):
            settled["roles"] = f"{elapsed}=elapsed;{options.roles or ''}"
        return with_present_roles(frame, options.model_copy(update=settled))

    def case_options(self, results: pl.DataFrame | None = None, **more: Any) -> CaseOptions:
        """Returns these keywords as a backtest's options, with `results` as its lab frame."""
        changes = dict(self.settings)
        if not isinstance(changes.get("target"), dict):  # a bare name would drop the column's unit
            changes.pop("target", None)
        return CaseOptions(
            self.column,
            labels=results,
            lab_delay=self.outline.lab_delay,
            by_batch=self.outline.batch is not None,
            lab_reading=self.lab_reading,
            settings=changes,
            exclusions=self.exclusions,
            upstream=self.upstream,
            **more,
        )

    def read_options(self, frame: pl.DataFrame) -> ReadOptions:
        """Returns the options for reading a frame. The zone is as given, or the frame's, or UTC."""
        zone = self.settings.get("timezone") or zone_of(frame) or "UTC"
        options = self.reading.model_copy(update={"timezone": zone})
        return options if self.outline.batch is None else without_composites(options)


def with_present_roles(frame: pl.DataFrame, options: ReadOptions) -> ReadOptions:
    """Returns the reading options without the roles of columns that the frame lacks."""
    if not options.roles:
        return options
    return options.model_copy(update={"roles": options_for(frame, options).roles})


def zone_of(frame: pl.DataFrame) -> str | None:
    """Returns the time zone of the frame's first datetime column that has a zone, or None."""
    zones = (kind.time_zone for kind in frame.dtypes if isinstance(kind, pl.Datetime))
    return next(filter(None, zones), None)


def _settings(given: Mapping[str, Any], others: Sequence[str]) -> dict[str, Any]:
    """Returns the given settings as JSON values, without those that are None.

    Raises for a name that is no setting and not among `others`.
    """
    _require_known(given, SensorSettings, "setting", others)
    return {name: _plain(name, one) for name, one in given.items() if one is not None}


def _require_known(
    given: Iterable[str], kind: type[BaseModel], what: str, others: Sequence[str] = ()
) -> None:
    """Raises, suggesting a close match, if a name is no field of `kind` and not in `others`."""
    known = [*kind.model_fields, *others]
    for name in (name for name in given if name not in known):
        if kind is not FileQuery and name in FileQuery.model_fields:
            raise InvalidError(f"{name} is an option for reading a frame.", name)
        close = get_close_matches(name, known, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"There are: {', '.join(known)}."
        raise InvalidError(f"There is no {what} {name!r}. {hint}")


def _reading(options: Mapping[str, Any]) -> FileQuery:
    """Checks and parses a dict of options for reading a frame."""
    _require_known(options, FileQuery, "reading option")
    return parse_item(FileQuery, dict(options))


def _plain(name: str, value: Any) -> Any:
    """Returns a copy of one setting's value in JSON form, with durations and tag names as text.

    Inputs and analysers may be one name or any iterable, and a column's name may be a number.
    """
    if name in _DURATIONS and isinstance(value, Real):
        return str(value)  # which is refused for want of a unit; JSON's seconds would mislead here
    if name in _DURATIONS and isinstance(value, timedelta):
        return format_duration(value)
    if name == "target":
        return _tag(value)
    if name == "inputs" and isinstance(value, Mapping):
        return {str(tag): deepcopy(fields) for tag, fields in value.items()}
    if name in ("inputs", "analysers"):
        listed = isinstance(value, Iterable) and not isinstance(value, str)
        return list(map(_tag, value if listed else [value]))
    return deepcopy(value)


def _tag(tag: Any) -> str | dict[str, Any]:
    """Returns a dict copy of a tag given as a model or mapping, and any other tag as a string."""
    if isinstance(tag, BaseModel):
        return tag.model_dump(mode="json")
    return deepcopy(dict(tag)) if isinstance(tag, Mapping) else str(tag)


def _target_name(target: str | dict[str, Any] | None) -> str:
    """Returns the target's name, from a bare name or a dict of its settings, or "" for None."""
    if isinstance(target, dict):
        try:
            return parse_item(TargetSettings, target).name
        except InvalidError as error:
            raise InvalidError(f"In target: {error.detail}", "target") from None
    return target or ""


def _exclusion(period: Mapping[str, Any] | Sequence[Any]) -> ExclusionRequest:
    """Parses a period to exclude, given as (start, end), (start, end, tag) or a dict."""
    if isinstance(period, str) or not isinstance(period, Mapping | Sequence):
        raise InvalidError("exclude is a list of (start, end) or (start, end, tag).", "exclude")
    if isinstance(period, Sequence):
        period = dict(zip(ExclusionRequest.model_fields, period, strict=False))
    return parse_item(ExclusionRequest, dict(period))
