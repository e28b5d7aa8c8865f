"""A history file with a separate file of lab results."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from zoneinfo import ZoneInfo

from nowlab.errors import InvalidError
from nowlab.files.table import (
    COLUMN_OPTIONS,
    RESULT_OPTIONS,
    FileOrFrame,
    FileResult,
    ReadOptions,
    terms,
)
from nowlab.runtime.cpu_features import require_polars
from nowlab.services.ingest.file_selection import FileData, options_for
from nowlab_storage.clock import to_datetime


def options_for_pair(
    history: FileOrFrame, lab: FileOrFrame, options: ReadOptions, own: ReadOptions | None = None
) -> tuple[ReadOptions, ReadOptions]:
    """Returns the options for reading the history file, and the options for the lab file.

    Both files get `options`, except where `own` sets others for the lab file. An option that names
    a column goes only to the file with that column. If neither file has the column, both keep the
    option, so that reading refuses it.
    """
    require_polars()

    lab_only = {} if own is None else {name: getattr(own, name) for name in own.model_fields_set}
    lab_only["timezone"] = lab_only.get("timezone") or options.timezone  # no reader can detect it
    shared = options.model_copy(update={name: None for name in COLUMN_OPTIONS if name in lab_only})
    for_history = options_for(history, shared)
    with about_lab_file():
        others = {name: value for name, value in lab_only.items() if name not in COLUMN_OPTIONS}
        for_lab = options_for(lab, shared.model_copy(update=others))
    stray = {
        name: given
        for name in COLUMN_OPTIONS
        if (given := getattr(shared, name))
        and set(terms(given)) - {*terms(getattr(for_history, name)), *terms(getattr(for_lab, name))}
    }
    kept = {name: getattr(options, name) for name in lab_only}
    return for_history.model_copy(
        update=stray | kept | dict.fromkeys(RESULT_OPTIONS)
    ), for_lab.model_copy(update=stray | lab_only)


@contextmanager
def about_lab_file() -> Iterator[None]:
    """Rewords an InvalidError raised in the block to name the lab file and that file's option."""
    try:
        yield
    except InvalidError as error:
        raise lab_refusal(error.detail, error.field) from error


def lab_refusal(detail: str, field: str | None) -> InvalidError:
    """Returns an InvalidError that blames the lab file, with its field under `lab_reading`."""
    own = f"lab_reading.{field}" if field in ReadOptions.model_fields else field
    return InvalidError(f"In the lab file: {detail}", own or "lab_reading")


def batch_ends(load: FileData) -> dict[str, int]:
    """Returns the time of each batch's last sample."""
    batches, times = load.table.batches, load.table.times[load.rows].tolist()
    return {} if batches is None else dict(zip(batches[load.rows], times, strict=True))


def require_overlap(load: FileData, results: Sequence[FileResult], timezone: str | None) -> None:
    """Raises if no lab result falls within the samples' time range or belongs to their batches."""
    if not len(load.rows) or not results:
        return
    first, last = load.table.times[load.rows[[0, -1]]].tolist()
    batches = batch_ends(load).keys() - {""}
    if any((first <= one.last and one.drawn <= last) or one.batch in batches for one in results):
        return

    def span(*times: int) -> str:
        """Formats times as "first to last", in the given time zone."""
        local = (to_datetime(time).astimezone(ZoneInfo(timezone or "UTC")) for time in times)
        return " to ".join(f"{time:%Y-%m-%d %H:%M}" for time in local)

    drawn = [one.drawn for one in results]
    raise InvalidError(
        f"The samples and the lab results do not overlap. The samples run from "
        f"{span(first, last)}, and the results from {span(min(drawn), max(drawn))}. "
        "Check that the files belong together, and each one's date order and time zone."
    )
