"""Reads a source once, and says what a poll would make of it. Nothing is stored."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from zoneinfo import ZoneInfo

from nowlab.conversion.tag_names import tag_key
from nowlab.conversion.times import OLDEST, format_duration, local_text
from nowlab.errors import InvalidError
from nowlab.files.table import DAY
from nowlab.services.asset import Asset
from nowlab.services.context import ServiceContext
from nowlab.services.gateways.events import EventIngest
from nowlab.services.labels.lab_values import lab_value
from nowlab.services.sensor import Sensor
from nowlab.services.sources.contract import (
    ReadingSource,
    SourceReadings,
    TagSeries,
    TooManyReadingsError,
)
from nowlab.services.sources.places import ReadingsPlace, fed_assets
from nowlab.services.sources.result_polling import ResultSource
from nowlab_storage.clock import LATEST, MICROSECOND, now

LOOK_BACK = DAY // 24, DAY, 31 * DAY  # until something is found
MAX_READINGS = 1_000_000
SHOWN = 10

Remark = tuple[str, bool]  # with whether all is well

_UTC = ZoneInfo("UTC")


def try_readings(ingest: EventIngest, source: ReadingSource) -> list[Remark]:
    """Reads a source's recent readings as a test, and returns remarks on what they would feed.

    Each remark is a text, and whether all is well. Nothing is stored.
    """
    directory, groups = ingest.router.directory(), defaultdict(list)
    for asset in fed_assets(source, directory).values():
        groups[source.zone_for(asset.layout.zone)].append(asset)
    with ingest.context.database.read() as connection:
        place = ReadingsPlace.load(connection, source.name)
    unknown = [name for name in source.sensors or () if name not in directory.sensors]
    remarks = [(f"There is no sensor {name!r}.", False) for name in unknown]
    for zone, assets in (groups or {source.zone_for(_UTC): []}).items():
        span, found = _recent_readings(source, assets, zone)
        heading = f"Readings of the last {format_duration(span * MICROSECOND)}"
        remarks.append((f"{heading}: {found.size}, of {len(found.names)} tags.", True))
        remarks += [one for asset in assets for one in _asset_remarks(source, asset, found, place)]
        if unread := sorted(name for name in found.names if tag_key(name) not in found.series):
            remarks.append((f"No sensor reads {_list_some(unread)}.", True))
        remarks += [(f"{why} ({n} rows)", False) for why, n in found.bad_counts.most_common(SHOWN)]
        remarks += [(problem, False) for problem in found.problems]
    return remarks


def try_results(context: ServiceContext, source: ResultSource) -> list[Remark]:
    """Reads a source's lab results as a test, and returns remarks on the valid and bad rows.

    Each remark is a text, and whether all is well. Nothing is stored.
    """
    with context.database.read() as connection:
        sensor = Sensor.find(connection, source.sensor)
    zone = sensor.layout.zone if sensor else _UTC
    found = source.read(None, zone)
    refused, valid = dict(found.unreadable), []
    for row in found.rows:
        try:
            valid += [row] if not row.retracted and lab_value(row.value) else []
        except InvalidError as error:
            refused[row.id] = error.detail
    rest = len(found.rows) + len(found.unreadable) - len(valid) - len(refused)
    text = f"Results for {source.sensor}: {len(valid)}, and {rest} cancelled or blank."
    if last := max(valid, key=lambda row: row.time or 0, default=None):
        drawn = f", drawn {local_text(last.time, zone)}" if last.time else ""
        text += f" The last is {last.id}: {last.value}{drawn}."
    remarks = [(text, True)]
    if sensor is None:
        remarks.append((f"There is no sensor {source.sensor!r} yet.", False))
    remarks += [(f"Result {key!r}: {why}", False) for key, why in [*refused.items()][:SHOWN]]
    if len(refused) > SHOWN:
        remarks.append((f"{len(refused) - SHOWN} more rows are bad.", False))
    return remarks


def _recent_readings(
    source: ReadingSource, assets: Sequence[Asset], zone: ZoneInfo
) -> tuple[int, SourceReadings]:
    """Reads ever longer spans of LOOK_BACK until one has readings; returns span and readings.

    If a span has too many readings, it reads only the span's last sixtieth.
    """
    tags = [tag for asset in assets for tag in asset.layout.fed_tags]
    span, found = LOOK_BACK[0], SourceReadings()
    for span in LOOK_BACK:
        try:
            found = source.read(tags, now() - span, LATEST, zone, MAX_READINGS)
        except TooManyReadingsError:
            span = max(span // 60, 1)
            return span, source.read(tags, now() - span, LATEST, zone, math.inf)
        if found.newest is not None:
            break
    return span, found


def _asset_remarks(
    source: ReadingSource, asset: Asset, found: SourceReadings, place: ReadingsPlace
) -> Iterator[Remark]:
    """Yields remarks on one asset: where its polls would start, and each tag's last reading."""
    name, zone = asset.name or min(asset.layout.sensors, default=""), asset.layout.zone
    own = {tag: found.of(tag) for tag in asset.layout.fed_tags}
    given = {tag: series for tag, series in own.items() if series and len(series.times)}
    if not given:
        yield f"It has none for {name}.", source.sensors is None
        return
    start = place.since_for(asset, source)
    since = local_text(start, zone) if start > OLDEST else "the first row"
    yield f"It would feed {name} from {since} on:", True
    for tag, series in given.items():
        yield (
            f"  {tag.name} is {_last_text(series)} at {local_text(int(series.times[-1]), zone)}.",
            True,
        )
    if lacking := [tag.address for tag in own if tag not in given]:
        yield f"  It has no reading of {_list_some(lacking)}.", True


def _last_text(series: TagSeries) -> str:
    """Returns a series' last reading as text: a category's name, a number, or "bad"."""
    if series.texts is not None and series.texts[-1]:
        return repr(series.texts[-1])
    return "bad" if math.isnan(series.values[-1]) else f"{series.values[-1]:.6g}"


def _list_some(names: Sequence[str]) -> str:
    """Joins the first SHOWN names with commas, and says how many more there are."""
    return ", ".join(names[:SHOWN]) + (
        f" and {len(names) - SHOWN} more" if len(names) > SHOWN else ""
    )
