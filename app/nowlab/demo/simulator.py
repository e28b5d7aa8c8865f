"""Feeds the simulated column's samples, lab results and fault labels to the service."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import numpy as np

from nowlab.demo.column import FAULT, FEED, GRADE, SUMMER, WINTER, DistillationColumn
from nowlab.demo.controller import SCAN, PiController
from nowlab.demo.sensors import (
    ASSET,
    ASSET_SETTINGS,
    GASOLINE,
    LAB_DELAY,
    LAB_INTERVAL,
    OVERHEAD,
    PENTANE_LOOP,
    SENSORS,
    STORED_HISTORY,
    TANK,
    DemoSensor,
)
from nowlab.demo.tank import ProductTank
from nowlab.errors import RefusalError
from nowlab.messages.gains import ModelChoice
from nowlab.messages.labels import LabelsRequest
from nowlab.messages.models import VersionRequest
from nowlab.messages.samples import Prediction, PredictRequest, SamplesRequest
from nowlab.services.configuration import assets, sensors
from nowlab.services.context import ServiceContext
from nowlab.services.control import gains
from nowlab.services.ingest import samples
from nowlab.services.serving import predictions
from nowlab.services.serving.lab_intake import receive_labels
from nowlab.services.training import jobs, promotion
from nowlab_storage.db.database import StorageUnavailableError

log = logging.getLogger(__name__)

ACTOR = "simulator"
# All in seconds, which are also samples.
SERVED_HISTORY = 1260
PAST_FAULTS = 300, 750, 1200, 1650, 2100, 2550, 3300  # since the history began
FAULT_LENGTH, FAULT_CYCLE, FIRST_LIVE_FAULT = 40, 420, 40
MODE_LENGTH = 700
CAMPAIGN = 520  # of one grade; it next changes about three minutes after the start
SETTLING = 10  # after a fault, before running is normal again
TRAINING_PAUSE = 420  # in the served history; a job for every result would delay the start
OPEN_LOOP = 420  # of the served history, so that the trend shows what the controller changes
LONGEST_BACKLOG = 600  # after a longer stop, such as a laptop's sleep, the trend has a gap

Item = dict[str, Any]


class Lab:
    """Draws samples of one sensor's quality, and posts each result when it is ready."""

    def __init__(self, context: ServiceContext, config: DemoSensor, seed: int) -> None:
        self._context, self._config = context, config
        self._random = np.random.default_rng(seed)
        self._waiting: deque[Item] = deque()

    def draw_if_due(self, second: int, age: int, qualities: dict[str, float]) -> None:
        """Queues a noisy lab result of the true quality, if a lab sample is due at this `second`.

        `age` is in seconds since the history began.
        """
        config = self._config
        if age % config.lab_interval == config.drawn_at and age > config.lab_since:
            value = qualities[config.quality] + self._random.normal() * config.lab_noise
            times = {"time": _time(second), "arrived": _time(second + LAB_DELAY)}
            name = f"SIM-{second // LAB_INTERVAL % 1_000_000:06d}"
            self._waiting.append({"id": name, "value": float(f"{value:.4g}"), **times})

    def report(self, second: int) -> None:
        """Posts the queued lab results that have arrived by `second` to the service."""
        ready = []
        while self._waiting and self._waiting[0]["arrived"] <= _time(second):
            ready.append(self._waiting.popleft())
        self.post(ready)

    def post(self, items: list[Item]) -> None:
        """Sends lab results or fault labels to this lab's sensor. A refusal is only logged."""
        if items:
            request = LabelsRequest.model_validate({"sensor": self._config.name, "labels": items})
            with _logging_refusals(self._config.name):
                receive_labels(self._context, ACTOR, request)


class Simulator:
    """Steps the column once a second, feeds its asset and labs, and runs the controller."""

    def __init__(self, context: ServiceContext, clock: Callable[[], float] = time.time) -> None:
        self._context = context
        self._clock = clock
        self._column, self._tank = DistillationColumn(), ProductTank()
        self._labs = [Lab(context, one, seed) for seed, one in enumerate(SENSORS, 1)]
        self._samples: list[Item] = []  # not yet sent
        self._controller: PiController | None = None
        self._reflux = 0.0  # its newest reading
        # On the lab's grid, so that every run has the same history.
        self._began = int(clock()) // LAB_INTERVAL * LAB_INTERVAL - STORED_HISTORY - SERVED_HISTORY
        self._second = self._began
        self._live_since: int | None = None

    def preload(self, progress: Callable[[int, int], None]) -> None:
        """Makes the sensors and simulates their history, so that the console opens with data."""
        assets.put_asset(self._context, ACTOR, ASSET, ASSET_SETTINGS)
        for config in SENSORS:
            sensors.put_sensor(self._context, ACTOR, config.name, config.settings())
        self._advance(self._began + STORED_HISTORY, estimate=False)
        for lab, config in zip(self._labs, SENSORS, strict=True):
            lab.post(self._fault_labels() if config.diagnoses else [])
        for done in range(0, SERVED_HISTORY, LAB_INTERVAL):
            if done % TRAINING_PAUSE == 0:
                self._train(done)
            if done == OPEN_LOOP:
                self._close_loop()
            self._advance(self._second + LAB_INTERVAL)
            progress(done + LAB_INTERVAL, SERVED_HISTORY)
        self.catch_up()  # the service's worker learns the last results

    def go_live(self) -> None:
        """Switches from the history's fixed fault times to faults that recur, counted from now."""
        self._live_since = int(self._clock())

    def catch_up(self) -> None:
        """Simulates the plant up to the present, but at most the last LONGEST_BACKLOG seconds."""
        present = int(self._clock())
        self._second = max(self._second, present - LONGEST_BACKLOG)
        while self._second < present:
            self._advance(min(self._second + LAB_INTERVAL, present))

    def run(self, stop: threading.Event) -> None:
        """Simulates the plant in real time, once a second, until `stop` is set."""
        while not stop.wait(1.01 - self._clock() % 1):
            self.catch_up()

    def _advance(self, until: int, estimate: bool = True) -> None:
        """Simulates the plant second by second up to `until`, and sends its data to the service.

        `until` is in seconds since 1970. Without `estimate`, samples are stored but not estimated.
        """
        while self._second < until:
            self._second += 1
            age = self._second - self._began
            high_rate = age // MODE_LENGTH % 2 == 1
            grade = WINTER if age // CAMPAIGN % 2 else SUMMER
            controller = self._controller
            handle = controller.handle if controller else None
            state = self._column.step(high_rate, self._is_faulty(), grade, handle)
            self._reflux = state.readings[PENTANE_LOOP.handle]
            gauges, in_tank = self._tank.step(
                state.readings[FEED], state.qualities[GASOLINE.quality]
            )
            values = {**state.readings, **gauges, GRADE: state.grade}
            self._samples.append({"time": _time(self._second), "values": values})
            for lab in self._labs:
                lab.draw_if_due(self._second, age, state.qualities | {TANK.quality: in_tank})
            if controller and self._second % SCAN == 0:
                controller.scan(self._send(estimate).get(OVERHEAD.name))
        self._send(estimate)

    def _send(self, estimate: bool) -> dict[str, Prediction]:
        """Sends the queued samples and due lab results, and returns each sensor's newest estimate.

        Without `estimate`, the samples are only stored, and no estimates are returned.
        """
        body, newest = {"asset": ASSET, "samples": self._samples}, {}
        with _logging_refusals(ASSET):
            if self._samples and estimate:
                answer = predictions.predict(self._context, PredictRequest.model_validate(body))
                newest = {one.sensor: one for one in answer.predictions}
            elif self._samples:
                samples.store_samples(self._context, SamplesRequest.model_validate(body))
        self._samples = []
        for lab in self._labs:
            lab.report(self._second)
        return newest

    def _close_loop(self) -> None:
        """Approves the overhead sensor's serving version, and starts the reflux controller."""
        version = gains.get_gains(self._context, OVERHEAD.name, ModelChoice()).model.version
        request = VersionRequest(sensor=OVERHEAD.name, version=version)
        promotion.move(self._context, ACTOR, "approve", request)
        self._controller = PiController(PENTANE_LOOP, self._reflux)

    def _is_faulty(self) -> bool:
        """Returns whether the simulated column has its fault at the current second.

        Faults start at the times PAST_FAULTS in the history, and once per FAULT_CYCLE when live.
        """
        if self._live_since is None:
            age = self._second - self._began
            return any(start <= age < start + FAULT_LENGTH for start in PAST_FAULTS)
        into_cycle = (self._second - self._live_since) % FAULT_CYCLE
        return FIRST_LIVE_FAULT <= into_cycle < FIRST_LIVE_FAULT + FAULT_LENGTH

    def _fault_labels(self) -> list[Item]:
        """Returns labels for each fault of the stored history, and the normal time before it."""
        spans, normal_since = [], 1
        for start in (one for one in PAST_FAULTS if one < STORED_HISTORY):
            spans += [("normal", normal_since, start - 1), (FAULT, start + 1, start + FAULT_LENGTH)]
            normal_since = start + FAULT_LENGTH + SETTLING
        return [
            {"fault": fault, "time": _time(self._began + start), "end": _time(self._began + end)}
            for fault, start, end in spans
        ]

    def _train(self, served: int) -> None:
        """Trains each demo sensor whose start, `serves_since`, is no later than `served`.

        Both are in seconds since the preloaded history began to be sent for estimates.
        """
        for config in (one for one in SENSORS if one.serves_since <= served):
            jobs.train_now(self._context.database, config.name)


@contextmanager
def _logging_refusals(name: str) -> Iterator[None]:
    """Logs and swallows a refusal or a database outage in the block.

    A visitor may delete or change the sensor or asset `name`.
    """
    try:
        yield
    except (RefusalError, StorageUnavailableError) as error:
        log.info("%s takes no data: %s", name, error)


def _time(second: int) -> datetime:
    """Converts seconds since 1970 to a UTC datetime."""
    return datetime.fromtimestamp(second, UTC)
