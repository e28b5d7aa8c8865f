"""What a fitted sensor is between calls: a snapshot of its scratch service, and little else.

A call that stores anything works on a copy of its own, so one that fails or only predicts changes
nothing. Calls that only read share a copy in memory. There is no file or thread to pickle or close.
"""

import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

from nowlab.backtest.run import ScratchSensor, scratch_context, snapshot_of
from nowlab.errors import ConflictError
from nowlab.files.table import FileResult
from nowlab.messages.models import TrainRequest
from nowlab.messages.sensor_views import SensorView
from nowlab.notebook.keywords import Keywords
from nowlab.services.configuration.sensors import get_sensor
from nowlab.services.context import ServiceContext
from nowlab.services.ingest.file_selection import UpstreamSensor
from nowlab_models.serialization import FORMAT
from nowlab_storage.clock import EARLIEST, to_micros
from nowlab_storage.db.database import Database, present_format

NAME = "notebook"


@dataclass(frozen=True)
class Logging:
    """How the history was logged, which a short later frame cannot show."""

    repeated_result: FileResult | None = None  # the newest, if each is repeated until the next
    # By `tag_key`, the last reading of each category that is logged on change, with any text.
    standing: Mapping[str, tuple[float, str | None]] = field(default_factory=dict)


@dataclass(frozen=True)
class Fitted:
    """A fitted sensor's state: a snapshot of its temporary service, and how its data were read."""

    keywords: Keywords  # with all settings
    view: SensorView
    snapshot: bytes = field(repr=False)
    history_end: int  # the last sample that `fit` had
    pending: tuple[FileResult, ...] = ()  # drawn, but still in the lab at the last sample
    logging: Logging = Logging()
    transfer: TrainRequest | None = None
    notes: tuple[str, ...] = ()
    upstream: tuple[UpstreamSensor, ...] = ()  # without their exclusions, which the snapshot has
    roles: Mapping[str, str] = field(default_factory=dict)  # of the history's columns
    formats: tuple[str, int] = field(default_factory=lambda: (present_format(), FORMAT))

    @property
    def last_sample(self) -> int:
        """Returns the newest sample's time in UTC microseconds, or EARLIEST if there is none."""
        return to_micros(self.view.last_sample) if self.view.last_sample else EARLIEST

    @contextmanager
    def copy(self) -> Iterator[ScratchSensor]:
        """Yields a throwaway copy of the sensor, in a temporary service restored from the snapshot.

        Raises ConflictError if another release of nowlab saved the snapshot.
        """
        if self.formats != (present_format(), FORMAT):
            raise ConflictError("It was saved by another release of nowlab. Fit it again.")
        with scratch_context(self.snapshot) as context:
            yield ScratchSensor(context, NAME, None, self.upstream)

    @contextmanager
    def shared(self) -> Iterator[ScratchSensor]:
        """Yields the copy that stays in memory with its loaded models. Store nothing in it."""
        context, turn = self._in_memory
        with turn:
            yield ScratchSensor(context, NAME, None, self.upstream)

    def saved_from(self, sensor: ScratchSensor) -> "Fitted":
        """Returns this state with a new snapshot, taken of the given sensor."""
        view = get_sensor(sensor.context, NAME)
        return replace(self, view=view, snapshot=snapshot_of(sensor.context))

    def __getstate__(self) -> dict[str, Any]:
        """Returns what is pickled or copied: the fields, without the copy in memory."""
        return {one.name: getattr(self, one.name) for one in fields(self)}

    @cached_property
    def _in_memory(self) -> tuple[ServiceContext, threading.Lock]:
        """Restores the snapshot in memory, and returns that service with a lock for its users."""
        database = Database("sqlite://", durable=False)
        weakref.finalize(self, database.close)
        with self.copy() as own, own.context.database.read() as source, database.read() as target:
            source.connection.backup(target.connection.driver_connection)
        return ServiceContext(database), threading.Lock()
