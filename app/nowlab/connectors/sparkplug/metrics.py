"""The metrics of one edge node or device, as its birth declared them and its data changed them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from nowlab.connectors.sparkplug.clock_lags import ClockLags
from nowlab.connectors.sparkplug.messages import MILLISECOND, require_few
from nowlab.connectors.sparkplug.schema import Proto
from nowlab.connectors.sparkplug.values import has_no_number, is_usable, number_of, text_of
from nowlab.errors import InvalidError, TooLargeError
from nowlab_storage.clock import MAX_SKEW

MAX_NAME = 1024  # with the names of the templates around it
_SET_BACK = (
    "sends live values that are over a minute older than the last. Its clock is behind, or it "
    "does not mark stored values as historical. They give no reading until their lag is steady."
)


@dataclass(slots=True)
class MetricState:
    datatype: int
    value: float = math.nan
    time: int = 0  # the newest of its live values', by the sender's clock
    no_number: bool = False
    text: str | None = None


class PastValue(NamedTuple):
    id: str
    time: int
    value: float
    text: str | None = None


class _Report(NamedTuple):
    """A metric of a payload, with what it inherits from the template instances around it."""

    id: str
    metric: Proto
    time: int
    historical: bool
    usable: bool


class MetricSet:
    """The current state of each metric of one edge node or device.

    A metric's id is GROUP/NODE/DEVICE/NAME, and a template's member adds /NAME to that.
    """

    def __init__(self, path: str, lags: ClockLags) -> None:
        self.states: dict[str, MetricState] = {}
        self._path, self._lags = path, lags
        self._aliases: dict[int, str | None] = {}  # None: several metrics have it
        self._members: dict[str, list[str]] = {}  # of each template instance

    def declare(self, birth: Proto, clock: float) -> list[PastValue]:
        """Registers the metrics of a birth with their values, and returns any historical values."""
        return self._apply(self._reports(birth, born=True), clock)[0]

    def update(self, data: Proto, clock: float) -> tuple[list[PastValue], set[str]]:
        """Applies a data message, and returns (historical values, texts of faults found).

        A rebirth may mend the faults. Raises RefusalError if a metric cannot be identified.
        """
        return self._apply(self._reports(data, born=False), clock)

    def _reports(self, payload: Proto, born: bool) -> list[_Report]:
        """Returns a flat list of a payload's metrics, template members included.

        If the payload is a birth (`born`), each metric is also registered.
        """
        time = payload.timestamp * MILLISECOND
        around = _Report(self._path, metric=None, time=time, historical=False, usable=True)
        reports: list[_Report] = []
        for report in self._flatten(payload, around, born):
            reports.append(report)
            require_few(len(reports))
        return reports

    def _flatten(self, holder: Proto, around: _Report, born: bool) -> Iterator[_Report]:
        """Yields a report for each metric of a payload or template instance, and for its members.

        `around` is the parent's report, which passes on its path, time and flags. If the payload is
        a birth (`born`), each metric is also registered.
        """
        for metric in holder.metrics:
            report = _Report(
                (self._declare if born else self._identify)(metric, around.id),
                metric,
                metric.timestamp * MILLISECOND or around.time,
                metric.is_historical or around.historical,
                around.usable and is_usable(metric),
            )
            yield report
            if metric.HasField("template_value") and not metric.template_value.is_definition:
                yield from self._flatten(metric.template_value, report, born)

    def _declare(self, metric: Proto, path: str) -> str:
        """Registers a birth's metric and its alias, and returns its id."""
        if not metric.name:  # a further value of one that is declared above
            return self._identify(metric, path)
        if (id := _id(path, metric)) not in self.states:
            self.states[id] = MetricState(metric.datatype)
            self._members.setdefault(path, []).append(id)
        if metric.HasField("alias") and self._aliases.setdefault(metric.alias, id) != id:
            self._aliases[metric.alias] = None
        return id

    def _identify(self, metric: Proto, path: str) -> str:
        """Returns a metric's id, from its name or else from the alias that the birth gave it."""
        if metric.name:
            return _id(path, metric)
        if not metric.HasField("alias") or (found := self._aliases.get(metric.alias)) is None:
            raise InvalidError(f"The birth does not give one metric the alias {metric.alias}.")
        return found

    def _apply(self, reports: list[_Report], clock: float) -> tuple[list[PastValue], set[str]]:
        """Sets each live value as its metric's state. Returns the historical values and faults.

        An unusable template instance makes all its members bad. A live value stamped over MAX_SKEW
        before the metric's newest is bad too, unless its clock is steadily behind.
        """
        past, faults, implied = [], set(), 0
        for id, metric, time, historical, usable in reports:
            if (state := self.states.get(id)) is None:
                faults.add(f"{self._path} sends metrics that its birth lacks. They are left out.")
                continue
            datatype = metric.datatype or state.datatype
            value = number_of(metric, datatype) if usable else math.nan
            text = text_of(metric, datatype) if usable else None
            spoiled = [] if usable else list(self._member_ids(id))
            require_few(implied := implied + len(spoiled))
            if historical:
                past.append(PastValue(id, time, value, text))
                past += [PastValue(member, time, math.nan) for member in spoiled]
                continue
            if (text or not math.isnan(value)) and 0 < time < state.time - MAX_SKEW:
                if self._lags.explain(id, time, clock):
                    state.time = time
                else:
                    value, text = math.nan, None
                    faults.add(f"{self._path} {_SET_BACK}")
            state.value, state.text, state.time = value, text, max(time, state.time)
            state.no_number = has_no_number(metric, datatype)
            for member in spoiled:
                self.states[member].value, self.states[member].text = math.nan, None
        return past, faults

    def _member_ids(self, id: str) -> Iterator[str]:
        """Yields the ids of a template instance's members, at every depth."""
        for member in self._members.get(id, ()):
            yield member
            yield from self._member_ids(member)


def _id(path: str, metric: Proto) -> str:
    """Returns a metric's id, `path`/NAME. Raises TooLargeError if the id is too long."""
    if len(id := f"{path}/{metric.name.decode(errors='replace')}") > MAX_NAME:
        raise TooLargeError(f"A metric's id may have {MAX_NAME} characters.")
    return id
