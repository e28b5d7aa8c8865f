"""A sensor against the best use of the lab alone: the one yardstick, live and in a backtest."""

from datetime import datetime
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field

from nowlab_models.yardstick.lab_alone import FILTERED, LAST_VALUE, MEAN
from nowlab_models.yardstick.margin import Worth

NAMED_RESULTS = 3
_USES = {LAST_VALUE: "its last value", MEAN: "its mean", FILTERED: "a tuned filter"}
_ANSWERS = {"yes": "worth it", "no": "not worth it", "unclear": "unclear"}


class DecidingResults(BaseModel):
    """One result, or a few that every estimate missed by far, on which the answer hangs."""

    times: list[datetime]
    saved: float = Field(description="The margin without them.")
    worth: Worth = Field(description="The answer without them.")


class LabMargin(BaseModel):
    worth: Worth = Field(description="Whether the sensor surely takes away a useful share.")
    rival: str = Field(description="The use of the lab alone that had the least error.")
    rival_rmse: float
    saved: float = Field(description="The share of that error which the sensor takes away.")
    interval: tuple[float, float] | None = Field(description="90%. Null with too few results.")
    deciding: DecidingResults | None = None

    def in_words(self, zone: ZoneInfo) -> str:
        """Describes the margin in words that can follow "The sensor has": "20% less error than...".

        The text adds the 90% interval, and names any few results that decide the answer.
        """
        text = f"{_comparison_words(self.saved)} the best use of the lab alone, {_USES[self.rival]}"
        if self.interval is None:
            return f"{text}, but on too few results to judge it."
        text += f" (90% interval: {' to '.join(map(_less_or_more_words, self.interval))})."
        if (found := self.deciding) is None:
            return text
        times = [f"{time.astimezone(zone):%Y-%m-%d %H:%M}" for time in found.times]
        listed = ", ".join(times[:NAMED_RESULTS]) + " and more" * (len(times) > NAMED_RESULTS)
        subject = f"{len(times)} results decide" if times[1:] else "One result decides"
        return (
            f"{text} {subject} it: without {'those' if times[1:] else 'that'} of {listed}, "
            f"the sensor is {_ANSWERS[found.worth]} ({_less_or_more_words(found.saved)})."
        )


def _comparison_words(saved: float) -> str:
    """Words a share of error saved as a comparison, such as "20% less error than"."""
    if abs(saved) < 0.005:
        return "the same error as"
    return (
        f"{_less_or_more_words(saved)} error than"
        if saved > -1
        else f"{1 - saved:.1f} times the error of"
    )


def _less_or_more_words(saved: float) -> str:
    """Words a share of error saved as "20% less", or as "20% more" if the share is negative."""
    if saved > 0.99:
        return "over 99% less"
    return f"{abs(saved):.0%} {'less' if saved >= 0 else 'more'}"
