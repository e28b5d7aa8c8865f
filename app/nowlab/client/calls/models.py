"""The client's calls that train, list and choose model versions."""

from typing import Any

from nowlab.client.arguments import (
    quoted_path,
    sensor_path,
)
from nowlab.client.transport import Transport
from nowlab.messages.models import (
    Job,
    MethodList,
    MethodView,
    ModelList,
    ModelView,
    PseudoLabelList,
    PseudoLabelView,
    ServingList,
)


class ModelCalls(Transport):
    def methods(self) -> list[MethodView]:
        """Returns the methods that the service has installed, the default first."""
        return self._call(MethodList, "GET", "/methods").methods

    def serving(self, sensor: str | None = None) -> ServingList:
        """Returns each method's serving version, with its error, weight and training rows."""
        return self._call(ServingList, "GET", "/models/serving", sensor=sensor)

    def models(self, sensor: str | None = None) -> list[ModelView]:
        """Returns every stored model version, of one sensor or of all."""
        return self._call(ModelList, "GET", "/models", sensor=sensor).models

    def train(self, sensor: str, method: str, *, based_on: str | None = None, **fields: Any) -> Job:
        """Asks the service to train a method and keep it trained. Returns the job at once."""
        body = {"sensor": sensor, "method": method, **fields}
        return self._call(Job, "POST", "/models", body, based_on=based_on)

    def job(self, job: Job) -> Job:
        """Returns the present state of a job that `train` started."""
        return self._call(
            Job, "GET", sensor_path(job.sensor, "models", job.method, "jobs", str(job.id))
        )

    def move(
        self,
        action: str,
        sensor: str,
        version: int | None = None,
        method: str | None = None,
        force: bool = False,
        based_on: str | None = None,
    ) -> list[ModelView]:
        """Changes which version serves. `action` is approve, promote, pin, unpin or rollback."""
        body = {"sensor": sensor, "version": version, "method": method, "force": force}
        path = quoted_path("models", action)
        return self._call(ModelList, "POST", path, body, based_on=based_on).models

    def approve(
        self, sensor: str, version: int, force: bool = False, based_on: str | None = None
    ) -> list[ModelView]:
        """Makes a model version the serving one, and records its gains as the approved gains.

        Its method becomes the sensor's method. Returns the sensor's versions.
        """
        return self.move("approve", sensor, version, force=force, based_on=based_on)

    def name_version(
        self, sensor: str, version: int, name: str | None, based_on: str | None = None
    ) -> list[ModelView]:
        """Names a version, or removes its name with None. Returns the sensor's versions."""
        body = {"sensor": sensor, "version": version, "name": name}
        return self._call(ModelList, "POST", "/models/name", body, based_on=based_on).models

    def drop_method(self, sensor: str, method: str, based_on: str | None = None) -> None:
        """Stops training and serving one of the sensor's methods."""
        self._send("DELETE", sensor_path(sensor, "models", method), None, {"based_on": based_on})

    def pseudo_labels(self, sensor: str, version: int | None = None) -> list[PseudoLabelView]:
        """Returns the pseudo-labels of one model version, or by default of the serving ones."""
        return self._call(
            PseudoLabelList, "GET", sensor_path(sensor, "pseudo-labels"), version=version
        ).pseudo_labels
