"""Changes the serving version on a person's word, and names versions."""

from sqlalchemy import Connection

from nowlab.errors import ConflictError, RefusalError
from nowlab.messages.models import NameRequest, VersionRequest
from nowlab.services.context import ServiceContext
from nowlab.services.preconditions import require_as_seen
from nowlab.services.sensor import Sensor, SensorLayout
from nowlab.services.serving import bumpless
from nowlab.services.serving.model_cache import take_effect
from nowlab.services.training.catalog import require_version
from nowlab.services.training.moves import Move, Plan, ServingState, plan_move
from nowlab_storage import sensors
from nowlab_storage.admin import audit
from nowlab_storage.historian import assets
from nowlab_storage.registry import approvals, deployments, versions

MAX_ATTEMPTS = 5


def move(
    context: ServiceContext,
    actor: str,
    action: Move,
    request: VersionRequest,
    based_on: str | None = None,
) -> None:
    """Approves, promotes, pins, unpins or rolls back a version.

    The change is planned with no lock, and stored only if what serves has not changed meanwhile.
    Otherwise it is planned again, up to MAX_ATTEMPTS times.
    """
    for _ in range(MAX_ATTEMPTS):
        with context.database.read() as connection:
            sensor = context.sensor(connection, request.sensor)
            before = ServingState.read(connection, sensor)
            try:
                plan = plan_move(connection, sensor, before, actor, action, request)
            except RefusalError:
                require_as_seen(connection, sensor, based_on)  # which may be why
                raise
            if plan is None:
                return
            then = _sensor_after_plan(connection, sensor, plan)
            step = bumpless.step_to(connection, sensor, then, plan.after.deployments)
        with context.database.write() as connection:
            locked = context.sensor(connection, request.sensor, lock=True)
            if locked.id == sensor.id and ServingState.read(connection, locked) == before:
                require_as_seen(connection, locked, based_on)
                _store_plan(connection, actor, locked, before, plan)
                bumpless.store_fading_offset(connection, locked, step)
                break
    else:
        raise ConflictError("Other changes keep overtaking this one. Send it again.")
    take_effect(context, request.sensor)


def name_version(
    context: ServiceContext, actor: str, request: NameRequest, based_on: str | None = None
) -> None:
    """Sets or clears a version's name, and audits that. A named version is not pruned."""
    with context.database.write() as connection:
        sensor = context.sensor(connection, request.sensor, lock=True)
        version = require_version(connection, sensor, request.version)
        if version.name != request.name:
            require_as_seen(connection, sensor, based_on)
            versions.change(connection, version, name=request.name)
            detail = {"method": version.method, "version": version.version, "name": request.name}
            audit.record(connection, actor, "model.named", sensor.name, **detail)


def _sensor_after_plan(connection: Connection, sensor: Sensor, plan: Plan) -> Sensor:
    """Returns the sensor as it will be after the plan. An approval may give it another method."""
    setup = sensors.setup(connection, sensor.id)
    if setup is None or plan.after.settings == sensor.settings:
        return sensor
    setup = setup._replace(settings=plan.after.settings.model_dump(mode="json"))
    links = {link.name: link for link in sensor.layout.upstream.values()}
    return Sensor(sensor.state, SensorLayout(sensor.state, setup, links))


def _store_plan(
    connection: Connection, actor: str, sensor: Sensor, before: ServingState, plan: Plan
) -> None:
    """Writes a plan's deployments, approval and settings, and logs the move."""
    after = plan.after
    for method, deployment in after.deployments.items():
        if deployment != before.deployments.get(method):
            deployments.ensure(connection, sensor.id, method)
            deployments.change(connection, sensor.id, **deployment._asdict())
    if (serving := after.deployments[plan.method].serving) is not None:
        require_version(connection, sensor, serving)  # it may have been pruned meanwhile
    for number in plan.protected:
        if version := versions.find(connection, sensor.id, number):
            versions.change(connection, version, rejected=None, chosen=True)
    if after.approval is not None and after.approval != before.approval:
        approvals.approve(connection, sensor.id, after.approval)
    if after.settings != before.settings:
        stored = after.settings.model_dump(mode="json")
        sensors.raise_revisions(connection, sensor.id, "settings_revision", settings=stored)
        assets.change_setup(connection, sensor.layout.asset_id)
    due = ["training_revision"] if plan.needs_job else []
    sensors.raise_revisions(connection, sensor.id, "model_revision", *due)
    detail = {"method": plan.method, "version": serving, "was": plan.replaced}
    forced = {"despite": " ".join(plan.warnings)} if plan.warnings else {}
    audit.record(connection, actor, f"model.{plan.action}", sensor.name, **detail, **forced)
