"""Whether the lab is overdue by its declared schedule, in place of the rhythm that was learned."""

from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

from nowlab.messages.sensors import LabSchedule
from nowlab_models.reasons import Code, Reason, duration

OVERDUE_INTERVALS = 2.0  # one sample was missed, and the next is due
LONGEST_LOOK = 3660  # days; no schedule leaves so many without a sample
_WEEKDAYS = "mon", "tue", "wed", "thu", "fri", "sat", "sun"


def overdue(
    schedule: LabSchedule, zone: ZoneInfo, last_drawn: float, delay: float, now: float
) -> Reason | None:
    """Returns a reason if the lab has missed a scheduled sample, and the next is due.

    Only time in which the lab samples counts. Times are seconds, and `delay` is the lab's.
    """
    allowed = OVERDUE_INTERVALS * schedule.every.total_seconds()
    if now - delay - last_drawn <= allowed:
        return None
    scheduled, day = 0.0, datetime.fromtimestamp(last_drawn, zone).date()
    start = last_drawn
    for _ in range(LONGEST_LOOK):
        following = day + timedelta(1)
        end = min(datetime.combine(following, time(), zone).timestamp(), now - delay)
        in_season = not schedule.months or day.month in schedule.months
        if in_season and (not schedule.weekdays or _WEEKDAYS[day.weekday()] in schedule.weekdays):
            scheduled += end - start
        if scheduled > allowed:
            break
        if end == now - delay:
            return None
        start, day = end, following
    every = duration(schedule.every.total_seconds())
    age = duration(now - last_drawn)
    return Code.LAB_OVERDUE.reason(f"The last lab sample is {age} old; one is due every {every}.")
