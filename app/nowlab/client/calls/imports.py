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
        """Imports a file. It is refused if it would change stored data, unless `replace=True`."""
        return self._import(sensor_path(sensor, "import"), content, options)

    def import_into_asset(self, asset: str, content: File, **options: Any) -> ImportReport:
        """Imports every column of a file: the sensors' targets as lab results, the rest as tags."""
        return self._import(asset_path(asset, "import"), content, options)

    def imports(self, **query: Any) -> list[ImportView]:
        """Lists imports and removals, newest first.

        Takes `sensor`, `asset`, `before` and `limit`.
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
        """Has the connectors import a range of history. Returns each source's fetch at once."""
        body = {"sensor": sensor, "start": start, "end": end, "source": source, "replace": replace}
        return self._call(FetchList, "POST", "/fetches", body).fetches

    def fetches(self, sensor: str | None = None) -> list[FetchView]:
        return self._call(FetchList, "GET", "/fetches", sensor=sensor).fetches

    def wait_for_fetches(
        self, fetches: Sequence[FetchView], progress: Progress | None = None
    ) -> list[FetchView]:
        """Waits until each fetch has ended or has an `error`. `progress` gets thousandths."""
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
        with opened(content) as body:
            query = {"file_name": file_name(content), **options}
            response = self._send("POST", path, body, query, patient=True)
        return ImportReport.model_validate_json(response.content)
