"""What the console calls, and the console itself."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from nowlab.api import backtests, events
from nowlab.api.context import as_json, caller_of, context_of, service_of
from nowlab.api.downloads import ALSO_CSV, rows_as_csv
from nowlab.api.guard import READERS, allow, guarded_router
from nowlab.api.routes.sensors import FILE_BODY, SensorPath
from nowlab.api.uploads import uploaded_pair
from nowlab.console import pages
from nowlab.errors import InvalidError
from nowlab.messages.overview import Explained, Overview, OverviewQuery, SensorNames
from nowlab.messages.previews import BacktestQuery, FileOutline, OutlineQuery
from nowlab.messages.spectra import SpectrumList
from nowlab.messages.studies import Studies
from nowlab.messages.trends import ComparisonQuery, Comparisons, Trend, TrendQuery
from nowlab.services.ingest.file_preview import outline_files
from nowlab.services.monitoring.comparisons import read_comparisons
from nowlab.services.monitoring.explanations import explain_newest
from nowlab.services.monitoring.overview import read_overview, sensor_names
from nowlab.services.monitoring.spectra import get_spectra
from nowlab.services.monitoring.trend_table import trend_table
from nowlab.services.monitoring.trends import read_trend
from nowlab.services.training_config import check_method

data = guarded_router("console")


@data.get("/overview", response_model=Overview, openapi_extra=READERS)
def overview(request: Request, query: Annotated[OverviewQuery, Query()]) -> Response:
    """A page of sensors, those that need attention first.

    Each has its newest estimate, whether that is current, and how it does against the lab.
    """
    return as_json(read_overview(context_of(request), query, caller_of(request).sensors))


@data.get("/overview/names", openapi_extra=READERS)
def names(request: Request) -> SensorNames:
    """The names of all sensors, and nothing else."""
    return sensor_names(context_of(request), caller_of(request).sensors)


@data.get(
    "/sensors/{sensor}/trend", response_model=Trend, responses=ALSO_CSV, openapi_extra=READERS
)
def trend(request: Request, sensor: SensorPath, query: Annotated[TrendQuery, Query()]) -> Response:
    """Read a sensor's trend over any range, downsampled into a bounded number of buckets.

    Each bucket keeps its extremes and its worst status.
    """
    if query.format == "csv":
        return rows_as_csv(trend_table(context_of(request), sensor, query), "trend")
    return as_json(read_trend(context_of(request), sensor, query))


@data.get("/sensors/{sensor}/comparisons", openapi_extra=READERS)
def comparisons(
    request: Request, sensor: SensorPath, query: Annotated[ComparisonQuery, Query()]
) -> Comparisons:
    """The newest lab results, each beside the estimate served when its sample was drawn."""
    return read_comparisons(context_of(request), sensor, query)


@data.get("/sensors/{sensor}/explanation", openapi_extra=READERS)
def explanation(request: Request, sensor: SensorPath) -> Explained:
    """The newest readings, and what each adds to the estimate. Nothing is stored."""
    return explain_newest(context_of(request), sensor)


@data.get("/sensors/{sensor}/spectra", openapi_extra=READERS)
def spectra(request: Request, sensor: SensorPath) -> SpectrumList:
    """Each spectrum's newest scan, its usual band, and the regions that the estimate rests on."""
    return get_spectra(context_of(request), sensor)


@data.post("/files/outline", openapi_extra=allow(requestBody=FILE_BODY))
async def outline(request: Request, query: Annotated[OutlineQuery, Query()]) -> FileOutline:
    """The columns of a history file, and of its lab file. Nothing is stored."""
    service = service_of(request)
    with service.uploads.place():
        async with uploaded_pair(request, query.lab_bytes) as (history, lab):
            return await service.run_on_file(lambda: outline_files(history, lab, query))


@data.post(
    "/files/backtest",
    response_class=Response,
    responses=events.RESPONSES,
    openapi_extra=allow(requestBody=FILE_BODY),
)
async def backtest(request: Request, query: Annotated[BacktestQuery, Query()]) -> Response:
    """Backtest a history file, as `nowlab backtest` does. Nothing is stored.

    The answer is one JSON object a line. Its `event` is `working`, `progress` (with `done` and
    `total`), and at last `done` (with `findings` and `report`) or `problem` (with `detail`).
    """
    if check_method(query.method, {}).classifies:
        raise InvalidError(f"{query.method} estimates nothing. Use nowlab backtest.", "method")
    return await backtests.stream_files(request, query, backtests.BACKTEST)


@data.post(
    "/sensors/{sensor}/backtest",
    response_class=Response,
    responses=events.RESPONSES,
    openapi_extra=READERS,
)
async def backtest_sensor(
    request: Request, sensor: SensorPath, studies: Annotated[Studies, Query()]
) -> Response:
    """Backtest a sensor on its stored history, with its present settings. Nothing is stored.

    The answer is that of `/files/backtest`.
    """
    return await backtests.stream_sensor_backtest(request, sensor, studies)


router = APIRouter()
router.include_router(data)
router.include_router(pages.router)
