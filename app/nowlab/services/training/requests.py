"""Operators ask for a method to be trained, follow that job, and drop the method."""

from sqlalchemy import Connection

from nowlab.conversion.times import bound_of
from nowlab.errors import ConflictError, InvalidError, NotFoundError
from nowlab.messages.models import Job, TimeRange, TrainRequest
from nowlab.services.context import ServiceContext
from nowlab.services.preconditions import require_as_seen
from nowlab.services.sensor import Sensor, no_such_sensor
from nowlab.services.training.catalog import require_deployment
from nowlab.services.training.training_run import open_source
from nowlab.services.training_config import TrainingConfig, check_control, check_method
from nowlab_models.contract import NotEnoughDataError
from nowlab_models.registry import METHODS
from nowlab_storage import sensors
from nowlab_storage.admin import audit
from nowlab_storage.clock import EARLIEST, LATEST
from nowlab_storage.labels import fault_labels
from nowlab_storage.registry import deployments, versions


def request_training(
    context: ServiceContext, actor: str, request: TrainRequest, based_on: str | None = None
) -> Job:
    """Stores a request to train one of a sensor's methods, and returns the pending job.

    Refuses if the sensor's ETag is no longer `based_on`.
    """
    with context.database.write() as connection:
        sensor = context.sensor(connection, request.sensor, lock=True)
        require_as_seen(connection, sensor, based_on)
        return add_request(connection, actor, sensor, request)


def add_request(connection: Connection, actor: str, sensor: Sensor, request: TrainRequest) -> Job:
    """Stores a request to train a method of a locked sensor, and returns the pending job."""
    method = check_method(request.method, request.params)
    check_control(sensor.settings, method.name)
    config = _training_config(connection, sensor, request)
    if method.needs.fault_labels:
        _check_classes(connection, sensor)
    deployments.ensure(connection, sensor.id, request.method)
    deployments.change(connection, sensor.id, request.method, request=config.model_dump())
    sensors.raise_revisions(connection, sensor.id, "training_revision")
    detail = request.model_dump(mode="json", exclude={"sensor"}, exclude_defaults=True)
    audit.record(connection, actor, "model.requested", sensor.name, **detail)
    job = sensor.state.training_revision + 1
    return Job(id=job, sensor=sensor.name, method=request.method, state="pending")


def get_job(context: ServiceContext, name: str, method: str, job: int) -> Job:
    """Tells whether a requested training is pending, failed or done.

    A job's id is the training revision that its request raised the sensor to.
    """
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
        deployment = require_deployment(connection, sensor, method)
        newest = next(iter(versions.list_versions(connection, sensor.id, method)), None)
    if job > sensor.state.training_revision:
        raise NotFoundError(f"There is no job {job}.", "id")
    if job > sensor.state.trained_revision or deployment.request is not None:
        return Job(id=job, sensor=name, method=method, state="pending")
    if newest is None or deployment.error or deployment.waiting:
        return Job(
            id=job,
            sensor=name,
            method=method,
            state="failed",
            detail=deployment.error or deployment.waiting,
        )
    detail = f"Version {deployment.serving} serves."
    if newest.rejected:
        detail += f" Version {newest.version} was rejected. {newest.rejected}"
    return Job(id=job, sensor=name, method=method, state="done", detail=detail)


def drop_method(
    context: ServiceContext, actor: str, name: str, method: str, based_on: str | None = None
) -> None:
    """Stops training a method that is not the sensor's own, and deletes its versions."""
    with context.database.write() as connection:
        sensor = context.sensor(connection, name, lock=True)
        require_as_seen(connection, sensor, based_on)
        if not versions.list_versions(connection, sensor.id, method):
            require_deployment(connection, sensor, method)
        if method == sensor.settings.method:
            raise ConflictError(
                f"{method} is the sensor's own method. Change that first.", "method"
            )
        deployments.remove(connection, sensor.id, method)
        versions.remove(connection, sensor.id, method)
        sensors.raise_revisions(connection, sensor.id, "model_revision", "training_revision")
        audit.record(connection, actor, "model.dropped", name, method=method)


def _training_config(
    connection: Connection, sensor: Sensor, request: TrainRequest
) -> TrainingConfig:
    """Turns a request into a training config, and checks a transfer's source and ranges."""
    config = TrainingConfig(requested=True, params=request.params)
    if not METHODS[request.method].needs.source:
        if request.source or request.source_range or request.target_range:
            raise InvalidError(f"{request.method} takes no source and no ranges.", "source")
        return config
    if request.source is None and request.source_range is None:
        raise InvalidError(
            f"{request.method} needs source: the sensor that has lab results.", "source"
        )
    source = Sensor.find(connection, request.source or sensor.name)
    if source is None:
        raise no_such_sensor(request.source or sensor.name)
    start, end = _utc_range(source, request.source_range)
    # Later results of the source must not keep changing what was transferred.
    config.source, config.source_range = (
        source.name,
        (start, min(end, source.last_sample or end)),
    )
    config.target_range = _utc_range(sensor, request.target_range)
    if source.id == sensor.id:
        if request.target_range is None and end < LATEST:
            config.target_range = end + 1, LATEST
        if max(start, config.target_range[0]) < min(end, config.target_range[1]):
            message = (
                "Within one sensor, give a source_range and a target_range that do not overlap."
            )
            raise InvalidError(message, "source_range")
    _check_transfer_data(connection, sensor, request.method, config)
    return config


def _utc_range(sensor: Sensor, span: TimeRange | None) -> tuple[int, int]:
    """Returns a range's (start, end) in UTC microseconds, read in the sensor's time zone.

    An end that is not given is open.
    """
    zone, span = sensor.layout.zone, span or TimeRange()
    return bound_of(span.start, zone, EARLIEST), bound_of(span.end, zone, LATEST)


def _check_transfer_data(
    connection: Connection, sensor: Sensor, method: str, config: TrainingConfig
) -> None:
    """Refuses a transfer whose source has too few results, or whose target has too few samples."""
    try:
        source = open_source(connection, config.spec(sensor.settings, method), config)
    except NotEnoughDataError as error:
        raise InvalidError(str(error), "source") from error
    needs = METHODS[method].needs
    if len(source.results) < needs.min_source_results:
        message = (
            f"The source has {len(source.results)} lab results with samples. "
            f"Supply at least {needs.min_source_results}."
        )
        raise InvalidError(message, "source")
    rows = len(sensor.reader(connection).first(*config.target_range, needs.min_samples))
    if rows < needs.min_samples:
        message = (
            f"The target has {rows} samples. Send at least {needs.min_samples} of the new mode."
        )
        raise InvalidError(message, "sensor")


def _check_classes(connection: Connection, sensor: Sensor) -> None:
    """Refuses to train a classifier unless the sensor's fault labels have two classes or more."""
    classes = sorted({label.fault for label in fault_labels.list_all(connection, sensor.id)})
    if len(classes) < 2:
        message = (
            f"A classifier needs labels of at least two classes, and there are {len(classes)}. "
            'Label a stretch of "normal" running and one of a fault.'
        )
        raise InvalidError(message, "sensor")
