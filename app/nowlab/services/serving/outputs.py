"""The current output of each sensor, as connectors write it to a control system."""

from collections.abc import Collection
from datetime import timedelta

from sqlalchemy import Connection

from nowlab.conversion.times import format_duration
from nowlab.messages.samples import ModelName, Prediction, ReasonView
from nowlab.services.context import ServiceContext
from nowlab.services.ingest import clock_checks
from nowlab.services.sensor import Sensor
from nowlab.services.serving.responses import add_reason
from nowlab_models.reasons import Code
from nowlab_storage.clock import MAX_SKEW, MICROSECOND, now, to_datetime
from nowlab_storage.estimates import served_estimates
from nowlab_storage.estimates.served_estimates import StoredEstimate

RECENT_ANSWERS = 16  # among which the output is chosen
FAST_SAMPLES = 2  # so many in a row that are stamped ahead show a fast clock, not a stray sample


def current_outputs(
    context: ServiceContext, names: Collection[str] | None, max_age: timedelta
) -> dict[str, Prediction]:
    """Returns the estimate that a connector should now write for each sensor, by name.

    An unknown sensor, or a sensor with no estimate younger than `max_age`, gets a bad output. A bad
    output has no numbers.
    """
    gone = {
        name: no_output(name, Code.NO_SENSOR, "There is no such sensor.") for name in names or ()
    }
    with context.database.read() as connection:
        sensors = context.sensors(connection, names)
        return gone | {
            sensor.name: _current_output(connection, sensor, max_age) for sensor in sensors
        }


def no_output(sensor: str, code: Code, message: str) -> Prediction:
    """Returns a `bad` output with no numbers, and one reason with this code and message."""
    return Prediction(
        sensor=sensor,
        time=None,
        status="bad",
        reasons=[ReasonView(code=code.value, message=message, severity="bad")],
        model=ModelName(method="", version=None),
        value=None,
        lower=None,
        upper=None,
    )


def _current_output(connection: Connection, sensor: Sensor, max_age: timedelta) -> Prediction:
    """Returns one sensor's newest output, or a bad one if none is younger than `max_age`."""
    present = now()
    oldest = present - max_age // MICROSECOND
    end = min(present + MAX_SKEW, sensor.last_sample or 0)  # later samples may have been removed
    recent = served_estimates.control_outputs(connection, sensor.id, oldest, end, RECENT_ANSWERS)
    last = served_estimates.last_control_answers(connection, sensor.id, FAST_SAMPLES)
    newest = _newest_answer(recent, oldest)
    if newest is None:
        return _stale_output(connection, sensor, last[0] if last else None, oldest, max_age)
    output = _as_output(sensor, newest)
    if len(last) == FAST_SAMPLES and all(one.ahead for one in last):
        add_reason(output, clock_checks.ahead(last[0].time - last[0].served_at))
    return output


def _newest_answer(recent: list[StoredEstimate], oldest: int) -> StoredEstimate | None:
    """Returns the latest answer for the newest sample since `oldest`, or None.

    A sample counts as taken at its own time or when it was first answered, whichever is earlier. So
    a sample that is stamped ahead does not hide the samples that come after it.
    """
    taken: dict[int, int] = {}
    for one in recent:
        taken[one.time] = min(taken.get(one.time, one.time), one.served_at)
    fresh = [one for one in recent if taken[one.time] >= oldest]
    return max(fresh, key=lambda one: (taken[one.time], one.time, one.output_at), default=None)


def _stale_output(
    connection: Connection,
    sensor: Sensor,
    last: StoredEstimate | None,
    oldest: int,
    max_age: timedelta,
) -> Prediction:
    """Returns the bad output of a sensor that has no estimate younger than `max_age`.

    Its message names the cause where it can: a slow or fast clock, or samples that were sent with
    an admin key. `last` is the last estimate for a gateway, of any age.
    """
    message = f"There is no estimate of the last {format_duration(max_age)}."
    delay = (last.output_at or 0) - last.time if last else 0
    if delay > max_age // MICROSECOND:
        message += (
            f" The last sample came {clock_checks.rounded_duration(delay)} after its time: "
            "the sender's clock is slow or stuck, or it is sending a backlog."
        )
    elif (last is None or last.time < oldest) and served_estimates.newest_outputs(
        connection, sensor.id, oldest, sensor.last_sample or 0, 1
    ):
        message += " Those asked for with an admin key do not count; use a gateway key."
    output = no_output(sensor.name, Code.STALE, message)
    if last and last.ahead:
        add_reason(output, clock_checks.ahead(last.time - last.served_at, "bad"))
    return output


def _as_output(sensor: Sensor, newest: StoredEstimate) -> Prediction:
    """Turns a stored estimate into a connector's output, with no numbers if it is bad."""
    usable = newest.status != "bad"
    return Prediction(
        sensor=sensor.name,
        time=to_datetime(newest.time),
        batch=newest.batch or None,
        status=newest.status,
        reasons=[ReasonView.model_validate(reason) for reason in newest.reasons],
        model=ModelName(method=newest.method, version=newest.version),
        value=newest.value if usable else None,
        lower=newest.lower if usable else None,
        upper=newest.upper if usable else None,
        unbiased=newest.unbiased if usable else None,
        bias=newest.bias if usable else None,
        heading=newest.heading if usable else None,
        off_spec=newest.off_spec if usable else None,
    )
