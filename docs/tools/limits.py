"""Lists the limits, with the numbers that the code enforces."""

from collections.abc import Iterator

from docs.tools.markdown import section, table
from nowlab import limits
from nowlab.api import admission, backtests, bodies, context, uploads
from nowlab.server import connections
from nowlab.services.monitoring import input_trends
from nowlab_models.data import MAX_DECLARED
from nowlab_storage.db.lock_waits import HURRIED_SECONDS

Rows = list[tuple[str, int | str, str]]
_SPLIT = "413, which names a size that passes"
_ITEM = "422, or that item is rejected"


def describe_limits() -> Iterator[str]:
    sections = {
        "A sensor and its asset": _of_a_sensor(),
        "A request": _of_a_request(),
        "The load on one API process": _of_the_load(),
        "Connections": _of_connections(),
    }
    for title, rows in sections.items():
        cells = [
            (what, f"{limit:,}" if isinstance(limit, int) else limit, beyond)
            for what, limit, beyond in rows
        ]
        yield section(title, table(["What", "Limit", "Beyond it"], cells))


def _of_a_sensor() -> Rows:
    return [
        ("Tags that a sensor reads, with a spectrum as one", limits.MAX_TAGS, "422"),
        ("Tags and channels of an asset or a sensor, over its life", limits.MAX_TAGS_EVER, "422"),
        ("Inputs with a `gain`, `dead_time`, `lag` or `handle`", MAX_DECLARED, "422"),
        ("Calculated inputs", limits.MAX_CALCULATED, "422"),
        ("Characters of a formula", limits.MAX_FORMULA, "422"),
        ("Levels of nesting in a formula", limits.MAX_FORMULA_DEPTH, "422"),
        ("Category inputs", limits.MAX_CATEGORIES, "422"),
        ("Characters of a category's text", limits.MAX_CATEGORY_TEXT, "It is a bad reading"),
        ("Spectra", limits.MAX_SPECTRA, "422"),
        ("Channels of a spectrum", f"{limits.MIN_CHANNELS} to {limits.MAX_CHANNELS:,}", "422"),
        ("Other sensors that feed it, directly or not", limits.MAX_UPSTREAM, "422"),
        ("Analyser tags, and likewise sources of results", limits.MAX_ANALYSERS, _ITEM),
        ("Days of a composite sample", limits.MAX_COMPOSITE_DAYS, _ITEM),
        ("Exclusions", limits.MAX_EXCLUSIONS, "422"),
        ("Fault labels", limits.MAX_FAULT_LABELS, _ITEM),
        ("Changes of one label", limits.MAX_LABEL_CHANGES, "409, unless it is a retraction"),
    ]


def _of_a_request() -> Rows:
    trend = f"{input_trends.MAX_ROWS:,}, or {input_trends.MAX_CELLS:,} ÷ the asset's tags"
    inputs, answers = map(_or_explained, (limits.MAX_ANSWERED_INPUTS, limits.MAX_ANSWERS))
    return [
        ("JSON body, also once gzip is unpacked", _size(limits.MAX_BODY_BYTES), "413"),
        ("Arrays and objects in a body", bodies.MAX_CONTAINERS, "413"),
        ("Keys at the top of a body", bodies.MAX_FIELDS, "422"),
        ("Seconds of pause within a body", bodies.STALL_SECONDS, "422"),
        ("Samples or labels in a batch request", limits.MAX_BATCH, "422"),
        ("Tags in a sample", limits.MAX_TAGS_EVER, _ITEM),
        ("Samples times the asset's tags", limits.MAX_STORED_CELLS, _SPLIT),
        ("Samples times the inputs of all sensors that answer", inputs, _SPLIT),
        ("Samples times the sensors that answer", answers, _SPLIT),
        ("Reasons that name a tag", limits.MAX_TAG_REASONS, "One for each code sums up the rest"),
        ("Rows in a page of history", limits.MAX_PAGE, "422"),
        ("Rows that a trend reads", trend, "It reads a part of each bucket, and has `sampled`"),
        ("Uploaded file, also once gzip is unpacked", _size(limits.MAX_FILE_BYTES), "413"),
        ("Lab results in a file", limits.MAX_IMPORTED_RESULTS, "413"),
        ("Settings before the files of a new sensor", _size(uploads.MAX_SETTINGS_BYTES), "422"),
        ("Sensors, and likewise assets, in a site file", limits.MAX_SITE_ENTRIES, "422"),
    ]


def _of_the_load() -> Rows:
    large = f"JSON bodies of over {admission.SMALL_BODY_BYTES // 2**10} KiB, all together"
    variable = "[`NOWLAB_{}`](settings.md#environment-variables)".format
    return [
        ("Requests a second of one key", variable("RATE_LIMIT"), "429"),
        ("Requests under way", variable("MAX_IN_FLIGHT"), "503"),
        (large, _size(bodies.BUDGET_BYTES), "503, for large bodies only"),
        ("Uploads under way", context.MAX_UPLOADS, "503"),
        ("Backtests and screenings under way", backtests.MAX_BACKTESTS, "503"),
        ("Seconds of waiting for a lock in the database", f"{HURRIED_SECONDS:g}", "503"),
    ]


def _of_connections() -> Rows:
    most = f"{connections.MAX_CONNECTIONS:,}, or the open-file limit less {connections.OTHER_FILES}"
    closed = "It is closed"
    return [
        ("Open connections of an API process", most, "An idle one is closed"),
        ("Seconds to send the headers, TLS included", connections.FIRST_REQUEST_SECONDS, closed),
        ("Seconds of silence after an answer", connections.KEEP_ALIVE_SECONDS, closed),
    ]


def _or_explained(limit: int) -> str:
    return f"{limit:,}, or {limit // limits.EXPLAIN_COST:,} with `explain`"


def _size(size: int) -> str:
    return f"{size // 2**20} MiB"
