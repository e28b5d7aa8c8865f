"""The client's calls that make, change and read sensors."""

import time
from collections.abc import Mapping
from itertools import chain
from typing import Any

from pydantic_core import to_json

from nowlab.client.arguments import (
    Renames,
    rename_pairs,
    sensor_path,
)
from nowlab.client.bodies import File, file_name, pieces
from nowlab.client.transport import Progress, Transport, if_found
from nowlab.messages.change_reports import ChangeReport
from nowlab.messages.extras import SensorExtras
from nowlab.messages.files import NewSensorReport
from nowlab.messages.sensor_views import SensorList, SensorView
from nowlab.messages.sensors import SensorSettings

POLL_SECONDS = 0.05


class SensorCalls(Transport):
    def put_sensor(
        self,
        sensor: str,
        settings: SensorSettings | Mapping[str, Any],
        rename_target: bool = False,
        rename_input: Renames = (),
        based_on: str | None = None,
    ) -> SensorView:
        """Makes or changes a sensor, and returns the sensor.

        `rename_input` maps old input names to new ones, and a renamed input keeps its history.
        `rename_target` likewise keeps the lab results when the target's name changes.
        """
        query = {"rename_target": rename_target, "rename_input": rename_pairs(rename_input)}
        return self._call(
            SensorView, "PUT", sensor_path(sensor), settings, based_on=based_on, **query
        )

    def try_sensor(
        self,
        sensor: str,
        settings: SensorSettings | Mapping[str, Any],
        rename_target: bool = False,
        rename_input: Renames = (),
        based_on: str | None = None,
    ) -> ChangeReport:
        """Returns what `put_sensor` would change, and changes nothing."""
        query = {"rename_target": rename_target, "rename_input": rename_pairs(rename_input)}
        return self._call(
            ChangeReport,
            "PUT",
            sensor_path(sensor),
            settings,
            dry_run=True,
            based_on=based_on,
            **query,
        )

    def create_sensor(
        self,
        sensor: str,
        settings: SensorSettings | Mapping[str, Any],
        history: File | None,
        lab: File | None = None,
        progress: Progress | None = None,
        lab_reading: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
        extras: SensorExtras | Mapping[str, Any] | None = None,
        source_files: bytes = b"",
        **reading: Any,
    ) -> NewSensorReport:
        """Makes a sensor and imports its history in one request, which succeeds or fails whole.

        The `lab` file is read with the history's options, except those in `lab_reading`.
        With no `history`, the sensor uses the samples that its asset has.
        The same call with the same `idempotency_key` makes nothing twice, and succeeds again.
        `extras` are the sensor's exclusions, faults and transfer. `source_files` holds the history
        file and lab file of that transfer's source.
        """
        more = b"" if extras is None else to_json(extras)
        results = None if lab is None else b"".join(pieces(lab))
        if results == b"":
            raise ValueError("The lab file is empty.")
        if isinstance(settings, SensorSettings) and "timezone" not in settings.model_fields_set:
            settings = settings.model_dump(mode="json", exclude={"timezone"})  # its asset's
        head = to_json(settings, fallback=lambda number: number.item()) + b"\n"
        body = chain(
            [head],
            pieces(b"" if history is None else history),
            [source_files, more, results or b""],
        )
        own = to_json(lab_reading).decode() if lab_reading else None
        query = {
            "file_name": file_name(lab if history is None else history),
            **reading,
            "lab_bytes": len(results or b""),
            "lab_reading": own,
            "extras_bytes": len(more) or None,
        }
        return self._follow(
            NewSensorReport, sensor_path(sensor), body, query, progress, idempotency_key
        )

    def rename_sensor(self, sensor: str, name: str, based_on: str | None = None) -> SensorView:
        return self._call(
            SensorView, "POST", sensor_path(sensor, "rename"), {"name": name}, based_on=based_on
        )

    def sensor(self, sensor: str) -> SensorView:
        return self._call(SensorView, "GET", sensor_path(sensor))

    def find_sensor(self, sensor: str) -> SensorView | None:
        """Returns the sensor, or None if there is none of that name."""
        return if_found(self.sensor, sensor)

    def sensors(self) -> list[SensorView]:
        return self._call(SensorList, "GET", "/sensors").sensors

    def delete_sensor(self, sensor: str, based_on: str | None = None) -> None:
        self._send("DELETE", sensor_path(sensor), None, {"based_on": based_on})

    def wait_for_jobs(self, sensor: str, timeout: float = 600) -> SensorView:
        """Waits until the sensor has no training left to do, and returns the sensor.

        Raises TimeoutError after `timeout` seconds.
        """
        deadline = time.monotonic() + timeout
        while (view := self.sensor(sensor)).pending_jobs:
            if time.monotonic() > deadline:
                raise TimeoutError(f"The jobs of {sensor!r} are not done. Is a worker running?")
            time.sleep(POLL_SECONDS)
        return view
