"""The client's calls that load history from files and servers, and undo that."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from nowlab.client.arguments import (
    When,
    asset_path,
    sensor_path,
)
from nowlab.client.bodies import File, file_name, opened
from nowlab.client.transport import Progress, Transport
from nowlab.messages.fetches import FetchList, FetchView, SourceList, SourceView
from nowlab.messages.files import ImportReport
from nowlab.messages.imports import ImportList, ImportView

FETCH_POLL_SECONDS = 0.25


class ImportCalls(Transport):
    def import_file(self, sensor: str, content: File, **options: Any) -> ImportReport:
        """Imports a file or frame into a sensor's history, and returns the import's report.

        An import that would change stored data is refused, unless `replace=True`.
        """
        return self._import(sensor_path(sensor, "import"), content, options)

    def import_into_asset(self, asset: str, content: File, **options: Any) -> ImportReport:
        """Imports every column of a file: the sensors' targets as lab results, the rest as tags."""
        return self._import(asset_path(asset, "import"), content, options)

    def imports(self, **query: Any) -> list[ImportView]:
        """Lists imports and removals of samples, newest first.

        `query` may hold `sensor`, `asset`, `before` and `limit`.
        """
        return self._call(ImportList, "GET", "/imports", **query).imports

    def undo_import(self, import_id: int, based_on: str | None = None) -> ImportView:
        """Undoes an import, or a removal of samples, by the `import_id` in its report."""
        response = self._send(
            "DELETE", f"/imports/{int(import_id)}", None, {"based_on": based_on}, patient=True
        )
        return ImportView.model_validate_json(response.content)

    def sources(self) -> list[SourceView]:
        """Returns the SQL queries and PI servers that history can be fetched from."""
        return self._call(SourceList, "GET", "/sources").sources

    def fetch(
        self,
        sensor: str,
        start: When,
        end: When | None = None,
        source: str | None = None,
        replace: bool = False,
    ) -> list[FetchView]:
        """Asks the connectors to import a range of a sensor's history, and does not wait.

        Returns one fetch for each source, which `wait_for_fetches` can follow.
        """
        body = {"sensor": sensor, "start": start, "end": end, "source": source, "replace": replace}
        return self._call(FetchList, "POST", "/fetches", body).fetches

    def fetches(self, sensor: str | None = None) -> list[FetchView]:
        """Returns the recent fetches of history by connectors, for one sensor or for all."""
        return self._call(FetchList, "GET", "/fetches", sensor=sensor).fetches

    def wait_for_fetches(
        self, fetches: Sequence[FetchView], progress: Progress | None = None
    ) -> list[FetchView]:
        """Polls until each fetch has ended or has an `error`, and returns their last states.

        `progress` is called with (done, total), where each fetch counts as 1000.
        """
        while any(one.state == "running" and not one.error for one in fetches):
            time.sleep(FETCH_POLL_SECONDS)
            listed = {one.id: one for one in self.fetches()}
            ended = {"state": "done", "share_done": 1.0}  # a gap that is filled leaves the list
            fetches = [listed.get(one.id) or one.model_copy(update=ended) for one in fetches]
            if progress:
                progress(round(1000 * sum(one.share_done for one in fetches)), 1000 * len(fetches))
        return list(fetches)

    def cancel_fetch(self, fetch_id: int) -> FetchView:
        return self._call(FetchView, "DELETE", f"/fetches/{int(fetch_id)}")

    def _import(self, path: str, content: File, options: Mapping[str, Any]) -> ImportReport:
        """Uploads a file or frame to the import route `path`, and returns the import's report."""
        with opened(content) as body:
            query = {"file_name": file_name(content), **options}
            response = self._send("POST", path, body, query, patient=True)
        return ImportReport.model_validate_json(response.content)
