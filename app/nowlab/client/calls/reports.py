"""The client's calls for the overview, backtests, screenings and reports."""

from collections.abc import Mapping
from typing import Any

from nowlab.client.arguments import (
    When,
    sensor_path,
)
from nowlab.client.transport import Progress, Transport
from nowlab.messages.backtests import BacktestReport
from nowlab.messages.overview import OVERVIEW_PAGE, Overview
from nowlab.messages.reports import SensorReport
from nowlab.messages.screening import Remedy, ScreeningReport, ScreeningView
from nowlab.messages.sensor_views import SensorView
from nowlab.messages.spectra import SpectrumList


class ReportCalls(Transport):
    def overview(self, search: str = "", limit: int = OVERVIEW_PAGE, offset: int = 0) -> Overview:
        """Returns a page of the sensors that match `search`, those that need attention first.

        The page's `next` is the `offset` of the following page.
        """
        return self._call(Overview, "GET", "/overview", search=search, limit=limit, offset=offset)

    def backtest(
        self, sensor: str, progress: Progress | None = None, **studies: Any
    ) -> BacktestReport:
        """Returns how the sensor would have done on its stored history, with its present settings.

        In `studies`, `select`, `force` and `forbid` ask for a shortlist of inputs, and `lab_rates`
        for the error with fewer lab results.
        """
        return self._follow(
            BacktestReport, sensor_path(sensor, "backtest"), None, studies, progress
        )

    def screening(self, sensor: str) -> ScreeningView:
        """Returns the flaws in a sensor's stored history, gravest first, each with a remedy."""
        found = self._send("GET", sensor_path(sensor, "screening"), patient=True)
        return ScreeningView.model_validate_json(found.content)

    def screening_report(self, sensor: str, progress: Progress | None = None) -> ScreeningReport:
        """Screens a sensor's history, and returns the findings, plot data and an HTML page."""
        path, query = sensor_path(sensor, "screening"), {"format": "events"}
        return self._follow(ScreeningReport, path, None, query, progress, verb="GET")

    def apply_remedy(
        self, sensor: str, remedy: Remedy | Mapping[str, Any], based_on: str | None = None
    ) -> SensorView:
        """Applies the fix that a screening proposed to a sensor, and returns the sensor.

        `remedy` may be one finding's or a whole screening's.
        """
        return self._call(
            SensorView, "POST", sensor_path(sensor, "remedies"), remedy, based_on=based_on
        )

    def report(self, sensor: str, start: When | None = None, end: When | None = None) -> str:
        """Returns an HTML page of how the sensor did over a period, by default the last 30 days."""
        return self._send(
            "GET", sensor_path(sensor, "report"), None, {"start": start, "end": end}
        ).text

    def report_figures(
        self, sensor: str, start: When | None = None, end: When | None = None
    ) -> SensorReport:
        """Returns the numbers of how the sensor did over a period, which `report` has as HTML."""
        query = {"start": start, "end": end, "format": "json"}
        return self._call(SensorReport, "GET", sensor_path(sensor, "report"), **query)

    def spectra(self, sensor: str) -> SpectrumList:
        """Returns each spectrum's newest scan, usual band, and regions that the model uses."""
        return self._call(SpectrumList, "GET", sensor_path(sensor, "spectra"))
