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
        """Returns a page of the sensors that match, with those that need attention first.

        Its `next` is the `offset` of the next page.
        """
        return self._call(Overview, "GET", "/overview", search=search, limit=limit, offset=offset)

    def backtest(
        self, sensor: str, progress: Progress | None = None, **studies: Any
    ) -> BacktestReport:
        """Returns how the sensor would have done on its stored history, with its present settings.

        `select`, `force` and `forbid` ask for a shortlist, and `lab_rates` for fewer results.
        """
        return self._follow(
            BacktestReport, sensor_path(sensor, "backtest"), None, studies, progress
        )

    def screening(self, sensor: str) -> ScreeningView:
        """Returns what is wrong with its stored history, the gravest first, each with a remedy."""
        found = self._send("GET", sensor_path(sensor, "screening"), patient=True)
        return ScreeningView.model_validate_json(found.content)

    def screening_report(self, sensor: str, progress: Progress | None = None) -> ScreeningReport:
        """Returns the screening with the data of its plots, and as one HTML page."""
        path, query = sensor_path(sensor, "screening"), {"format": "events"}
        return self._follow(ScreeningReport, path, None, query, progress, verb="GET")

    def apply_remedy(
        self, sensor: str, remedy: Remedy | Mapping[str, Any], based_on: str | None = None
    ) -> SensorView:
        """Applies one finding's `remedy`, or a whole screening's."""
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
        """Returns the figures behind `report`."""
        query = {"start": start, "end": end, "format": "json"}
        return self._call(SensorReport, "GET", sensor_path(sensor, "report"), **query)

    def spectra(self, sensor: str) -> SpectrumList:
        """Returns each spectrum's newest scan, its usual band and the regions that matter."""
        return self._call(SpectrumList, "GET", sensor_path(sensor, "spectra"))
