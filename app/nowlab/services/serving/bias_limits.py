"""Keeps the served bias of a held version to `max_step` and `ramp`.

The model says where the lab would have the bias. What is served is stored, and is only ever moved
on from there, so the limits apply whatever has changed the model's mind.
"""

import zlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass
from math import inf
from typing import Any

from sqlalchemy import Connection

from nowlab.messages.sensors import BiasSettings
from nowlab.services.sensor import Sensor
from nowlab.services.serving.fading import offset_at
from nowlab_models.answers import Adjustment
from nowlab_models.contract import Regressor, WantedBias
from nowlab_models.data import LabResult
from nowlab_models.lab_evidence.limiter import Ramp, limited
from nowlab_models.reasons import Code
from nowlab_storage import sensors
from nowlab_storage.clock import EARLIEST, SECOND
from nowlab_storage.estimates import served_estimates
from nowlab_storage.registry import approvals

LAGGING = 0.5  # usual half-widths that the served bias may be behind the wanted one
ROUNDING = 1e-6  # of a half-width; replicas may differ by so much


@dataclass(frozen=True)
class _Answered:
    """The ramp of the served bias, with the wanted bias and lab results that it was made for."""

    ramp: Ramp
    wanted: float
    results: list[int]  # their checksums

    @staticmethod
    def of(stored: dict[str, Any]) -> "_Answered":
        return _Answered(Ramp(**stored["ramp"]), stored["wanted"], stored["results"])

    def steps_for(self, wanted: WantedBias, results: Collection[int]) -> int:
        """Returns how many steps of `max_step` the bias may move, for changes since this ramp.

        Each lab result added, removed or edited allows one step; `results` are the present
        checksums. With the same results, a change of `wanted`, the bias that the lab calls for,
        allows one step.
        """
        then, now = set(self.results), set(results)
        moved = abs(wanted.value - self.wanted) > ROUNDING * wanted.half_width
        return max(len(now - then), len(then - now), int(moved))


@dataclass(frozen=True)
class ServedBias:
    """The stored state of the served bias.

    All changes between two samples make one move, from where the bias stood before the first. So
    it does not matter how they were grouped into messages, or whether anyone looked in between.
    """

    version: int
    time: int  # of the newest sample, when the last move was made
    earlier: _Answered  # before that move
    latest: _Answered

    @staticmethod
    def standing(
        version: int, time: int, bias: float, wanted: float, results: Sequence[int] = ()
    ) -> "ServedBias":
        """Returns a state in which the served bias stands still at `bias`, with no ramp under way.

        `wanted` is the bias that the lab results call for, and `results` are those results'
        checksums. Both are recorded, since the bias moves again only when one of them changes.
        """
        answered = _Answered(Ramp(bias, bias), wanted, list(results))
        return ServedBias(version, time, answered, answered)

    @staticmethod
    def load(connection: Connection, sensor: Sensor) -> "ServedBias | None":
        """Reads the sensor's stored served bias, or returns None if none is stored."""
        if (stored := approvals.served_bias(connection, sensor.id)) is None:
            return None
        earlier, latest = _Answered.of(stored["earlier"]), _Answered.of(stored["latest"])
        return ServedBias(stored["version"], stored["time"], earlier, latest)

    def save(self, connection: Connection, sensor: Sensor) -> None:
        approvals.set_served_bias(connection, sensor.id, asdict(self))

    def following(
        self, sensor: Sensor, wanted: WantedBias, results: list[int], period: float
    ) -> "ServedBias":
        """Returns the state with a ramp toward `wanted`, the bias that the lab results call for.

        The ramp starts at the newest sample, and keeps to `max_step` and `ramp`. With nothing new,
        it returns `self`. `results` are the lab results' checksums, and `period` is the sampling
        period.
        """
        time, limits = sensor.last_sample or 0, sensor.settings.bias or BiasSettings()
        set_back = time < self.time  # the samples at which its move began are gone
        if not (self.latest.steps_for(wanted, results) or set_back):
            return self
        earlier = self.earlier if time == self.time else self.latest
        ramp = earlier.ramp
        if (steps := earlier.steps_for(wanted, results)) or set_back:
            max_step, seconds = limits.max_step or inf, limits.ramp.total_seconds()
            ramp = limited(ramp, wanted.value, steps, time / SECOND, max_step, seconds, period)
        return ServedBias(self.version, time, earlier, _Answered(ramp, wanted.value, results))


@dataclass(frozen=True)
class HeldBias:
    """Pairs the bias that the lab calls for with the rate-limited bias that is served."""

    wanted: WantedBias
    served: ServedBias
    stored: ServedBias | None  # as it was read; `served` must replace it before anyone sees that

    @staticmethod
    def load(
        connection: Connection,
        sensor: Sensor,
        version: int,
        model: Regressor,
        results: Sequence[LabResult],
    ) -> "HeldBias":
        """Returns the bias that the lab results call for in a held model, with the bias to serve.

        The served bias moves on from the stored bias, or else from the last estimate's. With
        neither for this version, the two biases start out equal. Nothing is stored.
        """
        wanted, stored = model.wanted_bias(), ServedBias.load(connection, sensor)
        keys = set(wanted.keys)
        followed = [one for one in results if one.key in keys]
        time, checksums = sensor.last_sample or 0, _checksums(followed)
        start = stored or _as_last_served(connection, sensor, version, wanted, followed)
        if start is None or start.version != version:
            start = ServedBias.standing(version, time, wanted.value, wanted.value, checksums)
        return HeldBias(wanted, start.following(sensor, wanted, checksums, model.period), stored)

    @staticmethod
    def carried_on(served: ServedBias, own: float) -> "HeldBias":
        """Returns a HeldBias that keeps the stored bias, for a model that failed on new results.

        `own` is the bias that the model's estimates already have.
        """
        return HeldBias(WantedBias(own, (), inf), served, served)

    def at(self, time: float) -> float:
        """Returns the served bias at this time."""
        return self.served.latest.ramp.at(time)

    def shift_at(self, time: float) -> float:
        """Returns the bias served at this time, minus the bias that the lab results call for."""
        return self.at(time) - self.wanted.value

    def adjustment(self, time: float) -> Adjustment:
        """Returns the adjustment that swaps the bias the lab calls for with the rate-limited bias.

        It widens the interval to still cover the model's own, and gives a reason if the gap is
        large.
        """
        shift, reasons = self.shift_at(time), []
        if abs(shift) > LAGGING * self.wanted.half_width:
            message = f"The lab calls for {-shift:+.3g} more bias than its largest step and ramp"
            reasons.append(Code.BIAS_LIMITED.reason(f"{message} allow yet."))
        return Adjustment(tuple(reasons), shift, max(shift, 0), max(-shift, 0), kind="bias")


def _checksums(results: Iterable[LabResult]) -> list[int]:
    """Returns a CRC-32 of each lab result's contents, by which a change is noticed."""
    return [zlib.crc32(f"{one!r}{one.span}".encode()) for one in results]


def _as_last_served(
    connection: Connection,
    sensor: Sensor,
    version: int,
    wanted: WantedBias,
    followed: Sequence[LabResult],
) -> ServedBias | None:
    """Rebuilds the served bias, where none is stored, from the last estimate or a later reset.

    Returns None if there is no last estimate with a bias from this version, or it was pinned.
    """
    end = sensor.last_sample or 0
    last = served_estimates.last_number(
        connection, sensor.id, served_estimates.Origin(), EARLIEST, end
    )
    if last is None:
        return None
    last = served_estimates.newest_outputs(connection, sensor.id, last.time, last.time, 1)[0]
    pinned = any(reason["code"] == Code.PINNED for reason in last.reasons)
    if last.version != version or last.bias is None or pinned:
        return None
    time = last.time
    bias = last.bias - offset_at(sensors.output_offset(connection, sensor.id), time)
    for reset in approvals.bias_resets(connection, sensor.id):
        if reset.version == version and reset.time >= time:
            time, bias = reset.time, reset.bias
    ramp = (sensor.settings.bias or BiasSettings()).ramp.total_seconds()
    answered = _checksums(one for one in followed if one.known < time / SECOND - ramp)
    return ServedBias.standing(version, time, bias, wanted.value, answered)
