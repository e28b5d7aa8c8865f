"""The client's calls that read, remove and restore stored history."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from nowlab.client.arguments import (
    When,
    asset_path,
    sensor_path,
)
from nowlab.client.transport import Transport
from nowlab.messages.history import EstimatePage, FaultLabelPage, Page, ResultPage, SamplePage
from nowlab.messages.misdated import MisdatedPage, RestoreReport
from nowlab.messages.samples import (
    RemovalReport,
)

Paged = TypeVar("Paged", bound=Page)


class HistoryCalls(Transport):
    def samples(self, sensor: str, all_pages: bool = False, **query: Any) -> SamplePage:
        """Returns a page of the sensor's stored samples, or with `all_pages` all pages in one.

        `query` may hold `start`, `end` and `limit`.
        """
        return self._history(SamplePage, sensor_path(sensor, "samples"), all_pages, query)

    def asset_samples(self, asset: str, all_pages: bool = False, **query: Any) -> SamplePage:
        """Returns a page of an asset's stored samples with all its tags, or all pages in one."""
        return self._history(SamplePage, asset_path(asset, "samples"), all_pages, query)

    def labels(self, sensor: str, all_pages: bool = False, **query: Any) -> ResultPage:
        """Returns a page of the sensor's lab results, or all pages in one."""
        return self._history(ResultPage, sensor_path(sensor, "labels"), all_pages, query)

    def faults(self, sensor: str, all_pages: bool = False, **query: Any) -> FaultLabelPage:
        """Returns a page of the sensor's fault labels, or all pages in one."""
        return self._history(FaultLabelPage, sensor_path(sensor, "faults"), all_pages, query)

    def estimates(self, sensor: str, all_pages: bool = False, **query: Any) -> EstimatePage:
        """Returns a page of the estimates that the sensor has served, or all pages in one."""
        return self._history(EstimatePage, sensor_path(sensor, "estimates"), all_pages, query)

    def remove_samples(
        self,
        sensor: str,
        start: When,
        end: When,
        tags: Sequence[str] = (),
        based_on: str | None = None,
    ) -> RemovalReport:
        """Removes a sensor's stored readings from `start` to `end`, both included.

        `tags` limits the removal to those tags. By default every tag's readings are removed, but on
        a named asset only those of this sensor's inputs.
        """
        return self._remove_samples(sensor_path(sensor, "samples"), start, end, tags, based_on)

    def remove_asset_samples(
        self,
        asset: str,
        start: When,
        end: When,
        tags: Sequence[str] = (),
        based_on: str | None = None,
    ) -> RemovalReport:
        """Removes an asset's readings of `tags`, or of all tags, from `start` through `end`."""
        return self._remove_samples(asset_path(asset, "samples"), start, end, tags, based_on)

    def misdated(self, sensor: str, all_pages: bool = False, **query: Any) -> MisdatedPage:
        """Returns a page of the sensor's readings that were set aside for a wrong timestamp.

        `start` and `end` in `query` bound when the readings arrived. `all_pages` joins all pages.
        """
        return self._history(MisdatedPage, sensor_path(sensor, "misdated"), all_pages, query)

    def asset_misdated(self, asset: str, all_pages: bool = False, **query: Any) -> MisdatedPage:
        """Returns a page of the asset's readings that were set aside for a wrong timestamp."""
        return self._history(MisdatedPage, asset_path(asset, "misdated"), all_pages, query)

    def restore_misdated(self, sensor: str, shift: str, **query: Any) -> RestoreReport:
        """Moves a sensor's readings that were set aside for a wrong timestamp into its history.

        `shift` corrects their times: a duration such as `-70s`, or `arrival` for when they arrived.
        `query` may select readings by `start`, `end`, `tag` and `cause`.
        """
        return self._restore(sensor_path(sensor, "misdated", "restore"), shift, query)

    def restore_asset_misdated(self, asset: str, shift: str, **query: Any) -> RestoreReport:
        """Moves an asset's readings that were set aside for a wrong timestamp into its history.

        `shift` corrects their times: a duration such as `-70s`, or `arrival` for when they arrived.
        """
        return self._restore(asset_path(asset, "misdated", "restore"), shift, query)

    def _history(
        self, kind: type[Paged], path: str, all_pages: bool, query: Mapping[str, Any]
    ) -> Paged:
        """Gets one page from `path`, or with `all_pages` that page joined with all later pages."""
        page = self._call(kind, "GET", path, **query)
        rows = path.rpartition("/")[2]  # a page's list is named as its route is
        while all_pages and page.next is not None:
            following = self._call(kind, "GET", path, **{**query, "start": page.next})
            getattr(page, rows).extend(getattr(following, rows))
            page.next = following.next
        return page

    def _remove_samples(
        self, path: str, start: When, end: When, tags: Sequence[str], based_on: str | None
    ) -> RemovalReport:
        """Sends the DELETE that removes a range of readings, and returns the service's report."""
        query = {"start": start, "end": end, "tag": [tags] if isinstance(tags, str) else list(tags)}
        response = self._send("DELETE", path, None, query | {"based_on": based_on}, patient=True)
        return RemovalReport.model_validate_json(response.content)

    def _restore(self, path: str, shift: str, query: Mapping[str, Any]) -> RestoreReport:
        """Sends the POST that restores misdated readings, and returns the service's report."""
        response = self._send("POST", path, None, {"shift": shift, **query}, patient=True)
        return RestoreReport.model_validate_json(response.content)
