"""The client's calls that send lab results, fault labels and exclusions."""

from typing import Any

from nowlab.client.arguments import (
    When,
    sensor_path,
)
from nowlab.client.bodies import Batch, label_items
from nowlab.client.transport import Transport
from nowlab.messages.labels import (
    ExclusionList,
    ExclusionView,
    LabelsReport,
    MatchReport,
    ResultMatch,
)


class LabelCalls(Transport):
    def label(self, sensor: str, *, based_on: str | None = None, **fields: Any) -> LabelsReport:
        """Sends one lab result, fault label or change of a label, and returns the report.

        `fields` are `time` with `value` or `fault`, or `id` with `action`. A composite sample has
        an `end` too, and an analyser's result a `source`.
        """
        return self._call(
            LabelsReport, "POST", "/labels", {"sensor": sensor, **fields}, based_on=based_on
        )

    def label_batch(self, sensor: str, labels: Batch) -> LabelsReport:
        """Sends many lab results or fault labels, as a list or a frame, in one request."""
        return self.label(sensor, labels=label_items(labels))

    def match_results(self, sensor: str, labels: Batch) -> list[ResultMatch]:
        """Finds which of a file's lab results are stored already, also under other ids."""
        body = {"sensor": sensor, "labels": label_items(labels)}
        return self._call(MatchReport, "POST", "/labels/match", body).matches

    def exclude(
        self,
        sensor: str,
        start: When,
        end: When,
        tag: str | None = None,
        note: str = "",
        based_on: str | None = None,
    ) -> ExclusionView:
        """Keeps a period, or one tag in it, out of training and scores. Both ends are included."""
        body = {"start": start, "end": end, "tag": tag, "note": note}
        return self._call(
            ExclusionView, "POST", sensor_path(sensor, "exclusions"), body, based_on=based_on
        )

    def exclusions(self, sensor: str) -> list[ExclusionView]:
        return self._call(ExclusionList, "GET", sensor_path(sensor, "exclusions")).exclusions

    def undo_exclusion(self, sensor: str, id: int, based_on: str | None = None) -> None:
        self._send(
            "DELETE", sensor_path(sensor, "exclusions", str(id)), None, {"based_on": based_on}
        )
