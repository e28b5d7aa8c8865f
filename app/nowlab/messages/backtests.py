"""What a backtest found."""

from datetime import datetime

from pydantic import BaseModel, Field

from nowlab.messages.gains import GainView
from nowlab.messages.margins import LabMargin
from nowlab.messages.models import OffSpecCalls
from nowlab.messages.sensor_views import TagRank
from nowlab.messages.sensors import SensorSettings
from nowlab.messages.studies import LabRate, ShortlistView
from nowlab.messages.trends import Trend
from nowlab_models.yardstick.margin import Worth


class Errors(BaseModel):
    rmse: float
    mae: float
    r2: float | None


class Score(Errors):
    off_spec: OffSpecCalls | None = None  # if the target has a spec
    scored: int  # the reference values that it had an estimate for


class StatusScore(BaseModel):
    share: float  # of all estimates
    rmse: float | None


class Summary(Score):
    method: str
    worth_going_live: Worth
    verdict: str
    margin: LabMargin | None  # over the best use of the lab alone, if any result had arrived
    inputs: list[str]
    shortlist: ShortlistView | None = None
    lab_rates: list[LabRate] = []
    not_identified: tuple[str, ...] = ()  # the inputs whose gains the history leaves open
    under_control: bool = False  # feedback hides some of those
    coverage: float
    nominal_coverage: float
    unscored: int  # reference values for which there was no estimate
    baselines: dict[str, Score]
    statuses: dict[str, StatusScore]
    reasons: dict[str, int]

    @property
    def partial_baselines(self) -> list[str]:
        """Returns a sentence on the baselines that were scored on fewer values than the sensor.

        The sentence is in a list, which is empty if there are no such baselines.
        """
        every = self.baselines.items()
        counts = [f"{name} {one.scored}" for name, one in every if one.scored < self.scored]
        sentence = (
            "A baseline first needs lab results from this history, so some cover fewer than the "
            f"{self.scored} values: {', '.join(counts)}."
        )
        return [sentence] if counts else []

    def __repr__(self) -> str:
        """Returns the verdict and the main figures, for a notebook or a prompt."""
        r2 = "" if self.r2 is None else f" R² is {self.r2:.3f}."
        return (
            f"{self.verdict}\nThe RMSE is {self.rmse:.3g} on {self.scored} values, and the "
            f"{self.nominal_coverage:.0%} interval holds {self.coverage:.0%} of them.{r2}"
        )

    __str__ = __repr__


class ParityPoint(BaseModel):
    """One scored reference value, and the estimate for it."""

    time: datetime
    reference: float
    estimate: float
    lower: float
    upper: float


class Findings(BaseModel):
    settings: SensorSettings  # what a live sensor needs to give these numbers
    summary: Summary
    reference: str | None  # the column that was scored against, if not the lab's
    trend: Trend
    pairs: list[ParityPoint]
    scale: tuple[float, float]  # what a plot should span; a shutdown's values lie outside
    tags: list[TagRank]
    gains: list[GainView]  # those most in doubt first
    notes: list[str]
    samples: int
    results: int


class BacktestReport(BaseModel):
    findings: Findings
    report: str = Field(description="The same as one HTML page.")
