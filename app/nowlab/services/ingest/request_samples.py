"""Parses the samples of a request into arrays, keeping good items and naming bad ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import Connection

from nowlab.conversion.readings import TextCodes, as_reading
from nowlab.conversion.tag_names import tag_key
from nowlab.errors import InvalidError
from nowlab.messages.base import AllRejectedError, Rejection, parse_item
from nowlab.messages.samples import Sample
from nowlab.services.asset import Asset, KeptSpectrum
from nowlab.services.ingest.local_times import LocalTimeResolver
from nowlab_models.reasons import Code, Reason
from nowlab_storage.clock import now
from nowlab_storage.historian.sample_set import Readings, SampleSet, batch_array

MAX_NAMED_TAGS = 20


@dataclass(frozen=True)
class RequestSamples:
    readings: Readings
    indices: list[int]  # each reading's place in the request
    rejected: list[Rejection]
    ignored_tags: list[str]
    texts: TextCodes
    # The reasons against scans of the wrong length, each with its row of the readings.
    bad_scans: Sequence[tuple[int, Reason]] = ()


def parse_samples(
    connection: Connection, asset: Asset, items: Sequence[Any], single: bool
) -> RequestSamples:
    """Parses a request's samples into arrays, and lists the items that it rejects.

    Raises if no item is good. With `single`, the item's own error is raised.
    """
    values = np.full((len(items), asset.layout.width), np.nan)
    sent = np.zeros(values.shape, bool)
    times: list[int] = []
    indices: list[int] = []
    batches, rejected, bad_scans = [], [], []
    ignored: dict[str, None] = {}
    received, clock, texts = now(), LocalTimeResolver(connection, asset), TextCodes()
    for index, item in enumerate(items):
        try:
            sample = parse_item(Sample, item)
            cells, wrong = _cells(asset, sample, ignored, texts)
            if sample.time is None:
                times.append(received + index)  # apart, or they would be one sample
            else:
                times.append(clock.instant(sample.time, cells))
        except InvalidError as error:
            if single:
                raise
            rejected.append(Rejection(index=index, field=error.field, detail=error.detail))
            continue
        row, slots = len(indices), np.fromiter(cells, np.intp, len(cells))
        values[row, slots] = list(cells.values())
        sent[row, slots] = True
        batches.append(sample.batch or "")
        indices.append(index)
        bad_scans += [(row, reason) for reason in wrong]
    if rejected and not indices:
        raise AllRejectedError(rejected, "samples")
    samples = SampleSet(np.array(times, np.int64), values[: len(times)], batch_array(batches))
    names = [repr(name[:60])[1:-1] for name in list(ignored)[:MAX_NAMED_TAGS]]
    readings = Readings(samples, None if sent[: len(times)].all() else sent[: len(times)])
    return RequestSamples(readings, indices, rejected, names, texts, bad_scans)


def _cells(
    asset: Asset, sample: Sample, ignored: dict[str, None], texts: TextCodes
) -> tuple[dict[int, float], list[Reason]]:
    """Returns a sample's readings by slot, and a reason for each spectrum scan of wrong length.

    It adds the names of unknown tags to `ignored`, and new category texts to `texts`.
    """
    cells: dict[int, float] = {}
    wrong = []
    for name, value in sample.values.items():
        tag = asset.layout.tag(name)
        spectrum = (
            asset.layout.spectra.get(tag_key(name)) if tag is None or _is_array(value) else None
        )
        if spectrum is not None:
            if _is_array(value) and len(value) == len(spectrum.slots):
                cells.update(zip(spectrum.slots, map(as_reading, value), strict=True))
            elif value is not None:
                wrong.append(_wrong_length(spectrum, value))
        elif tag is None:
            ignored[name] = None
        else:
            cells[tag.slot] = texts.reading(value) if tag.is_category else as_reading(value)
    return cells, wrong


def _is_array(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray)


def _wrong_length(spectrum: KeptSpectrum, value: Any) -> Reason:
    """Returns the reason for ignoring a spectrum scan that is no array or has the wrong length.

    Nobody can tell which of such a scan's channels is which.
    """
    what = f"has {len(value)} values" if _is_array(value) else "is no array"
    message = (
        f"The scan of {spectrum.name} {what}, and needs {len(spectrum.slots)}. It is not used."
    )
    return Code.BAD_SCAN.reason(message, tag=spectrum.name)
