"""Turns one batch's trajectories into one row."""

from dataclasses import dataclass, replace

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.data import IndicatorTag, SensorSpec, Tag
from nowlab_models.preprocessing.profile import running_rows
from nowlab_models.preprocessing.valid_range import declared_range, mask_invalid
from nowlab_models.reasons import duration

SUMMARIES = ("mean", "last", "spread")
DURATION = "batch duration"


@dataclass(frozen=True)
class Unfolder:
    """Turns a batch into one row, which has a few columns for each tag and then the duration."""

    spec: SensorSpec

    @property
    def offsets(self) -> tuple[float, ...]:
        """Returns the seconds from a batch's start at which tags are read, or () if not set."""
        return self.spec.batch.offsets if self.spec.batch else ()

    @property
    def origins(self) -> dict[str, str | None]:
        """Maps the name of each column of a batch's row to the tag that it comes from.

        The last column, the batch's duration, maps to None.
        """
        parts = [f"at {duration(offset)}" for offset in self.offsets] or list(SUMMARIES)
        if len(set(parts)) < len(parts):
            parts = [f"at {offset!r} s" for offset in self.offsets]
        columns = {f"{tag.name} ({part})": tag.name for part in parts for tag in self.spec.inputs}
        return {**columns, DURATION: None}

    @property
    def flat_spec(self) -> SensorSpec:
        """Returns the spec of the inner model, whose inputs are the unfolded columns."""
        indicators = {tag.name: tag for tag in self.spec.inputs if isinstance(tag, IndicatorTag)}
        inputs = tuple(
            replace(indicators[origin], name=name) if origin in indicators else Tag(name)
            for name, origin in self.origins.items()
        )
        return replace(self.spec, inputs=inputs, dynamics=False, running=None, batch=None)

    def readings(self, values: Floats) -> Floats:
        """Returns the values with NaN for those beyond a tag's limits, or from a stopped plant."""
        low, high = np.array([declared_range(tag) for tag in self.spec.inputs]).T
        running = running_rows(self.spec, values)[:, None]
        return np.where(running, mask_invalid(values, low, high), np.nan)

    def flatten(self, times: Floats, readings: Floats) -> Floats:
        """Turns one batch's readings (n, tags) into a single row, which ends with the duration.

        Each tag gives its values at the `offsets`, or else its mean, last reading and spread. An
        offset past a tag's last reading gets that reading. A tag with no reading gives NaN.
        """
        elapsed = times - times[0]
        parts = self._at_offsets(elapsed, readings) if self.offsets else _summaries(readings)
        return np.append(parts, elapsed[-1])

    def _at_offsets(self, elapsed: Floats, readings: Floats) -> Floats:
        """Interpolates each tag at the offsets from the batch's start, as (offsets, tags)."""
        parts = np.full((len(self.offsets), readings.shape[1]), np.nan)
        for tag, column in enumerate(readings.T):
            if (present := np.isfinite(column)).any():
                parts[:, tag] = np.interp(self.offsets, elapsed[present], column[present])
        return parts


def _summaries(readings: Floats) -> Floats:
    """Returns each tag's mean, last reading and standard deviation, as (3, tags)."""
    present = np.isfinite(readings)
    counts = np.maximum(present.sum(axis=0), 1)
    last = readings[len(readings) - 1 - present[::-1].argmax(axis=0), np.arange(len(counts))]
    # About the last reading, so that a constant tag gives exactly its value and no spread.
    offsets = np.where(present, readings - last, 0.0)
    shift = offsets.sum(axis=0) / counts
    spread = np.sqrt(np.maximum((offsets**2).sum(axis=0) / counts - shift**2, 0.0))
    return np.array([last + shift, last, np.where(np.isnan(last), np.nan, spread)])
