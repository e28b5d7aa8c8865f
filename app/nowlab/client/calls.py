"""A typed method for each call of the API."""

import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from itertools import chain
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic_core import to_json

from nowlab.client.bodies import Batch, File, file_name, label_items, opened, pieces, sample_items
from nowlab.client.transport import Answer, Progress, ServiceError, Transport
from nowlab.messages.access import AuditList, AuditView, KeyList, KeyView, NewKey, Role
from nowlab.messages.assets import AssetList, AssetSettings, AssetView
from nowlab.messages.backtests import BacktestReport
from nowlab.messages.change_reports import ChangeReport
from nowlab.messages.connectors import ConnectorList, ConnectorView
from nowlab.messages.extras import SensorExtras
from nowlab.messages.fetches import FetchList, FetchView, SourceList, SourceView
from nowlab.messages.files import ImportReport, NewSensorReport
from nowlab.messages.gains import BiasResetReport, EquationView, GainList, WhatIf
from nowlab.messages.history import EstimatePage, FaultLabelPage, Page, ResultPage, SamplePage
from nowlab.messages.imports import ImportList, ImportView
from nowlab.messages.labels import ExclusionList, ExclusionView, LabelsReport
from nowlab.messages.misdated import MisdatedPage, RestoreReport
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
from nowlab.messages.reports import SensorReport
from nowlab.messages.samples import (
    DiagnosisView,
    Prediction,
    Predictions,
    RemovalReport,
    SamplesReport,
)
from nowlab.messages.screening import Remedy, ScreeningReport, ScreeningView
from nowlab.messages.sensor_views import SensorList, SensorView
from nowlab.messages.sensors import SensorSettings
from nowlab.messages.settings_files import SiteSettings
from nowlab.messages.spectra import SpectrumList

Paged = TypeVar("Paged", bound=Page)
When = datetime | str
Renames = Mapping[str, str] | Sequence[str]  # {"old": "new"}, or ["old:new"]
POLL_SECONDS = 0.05
FETCH_POLL_SECONDS = 0.25


class Client(Transport):
    """Further keyword arguments of a call are further fields of its request.

    A change with `based_on`, the `etag` that was read, is refused if that state has moved.
    """

    def put_sensor(
        self,
        sensor: str,
        settings: SensorSettings | Mapping[str, Any],
        rename_target: bool = False,
        rename_input: Renames = (),
        based_on: str | None = None,
    ) -> SensorView:
        """`rename_input` maps old names to new ones, which keep their history."""
        query = {"rename_target": rename_target, "rename_input": _renames(rename_input)}
        return self._call(SensorView, "PUT", _path(sensor), settings, based_on=based_on, **query)

    def try_sensor(
        self,
        sensor: str,
        settings: SensorSettings | Mapping[str, Any],
        rename_target: bool = False,
        rename_input: Renames = (),
        based_on: str | None = None,
    ) -> ChangeReport:
        """A dry run of `put_sensor`."""
        query = {"rename_target": rename_target, "rename_input": _renames(rename_input)}
        return self._call(
            ChangeReport, "PUT", _path(sensor), settings, dry_run=True, based_on=based_on, **query
        )

    def rename_sensor(self, sensor: str, name: str, based_on: str | None = None) -> SensorView:
        return self._call(
            SensorView, "POST", _path(sensor, "rename"), {"name": name}, based_on=based_on
        )

    def site(self) -> SiteSettings:
        """The settings of all assets and sensors."""
        return self._call(SiteSettings, "GET", "/site")

    def put_site(
        self,
        site: SiteSettings | Mapping[str, Any],
        dry_run: bool = False,
        based_on: str | None = None,
    ) -> ChangeReport:
        """All or nothing. Assets and sensors that it does not name stay."""
        return self._call(ChangeReport, "PUT", "/site", site, dry_run=dry_run, based_on=based_on)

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
        """Make a sensor together with its history: all of it, or nothing.

        The `lab` file is read with the history's options, except those in `lab_reading`.
        With no `history`, it reads the samples that its asset has.
        The same call with the same `idempotency_key` makes nothing twice, and succeeds again.
        `extras` are its exclusions, faults and transfer, and `source_files` the two that they name.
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
        return self._follow(NewSensorReport, _path(sensor), body, query, progress, idempotency_key)

    def backtest(
        self, sensor: str, progress: Progress | None = None, **studies: Any
    ) -> BacktestReport:
        """Returns how it would have done on its stored history, with its present settings.

        `select`, `force` and `forbid` ask for a shortlist, and `lab_rates` for fewer results.
        """
        return self._follow(BacktestReport, _path(sensor, "backtest"), None, studies, progress)

    def screening(self, sensor: str) -> ScreeningView:
        """Returns what is wrong with its stored history, the gravest first, each with a remedy."""
        found = self._send("GET", _path(sensor, "screening"), patient=True)
        return ScreeningView.model_validate_json(found.content)

    def screening_report(self, sensor: str, progress: Progress | None = None) -> ScreeningReport:
        """Returns the same with the data of its plots, and as one HTML page."""
        path, query = _path(sensor, "screening"), {"format": "events"}
        return self._follow(ScreeningReport, path, None, query, progress, verb="GET")

    def apply_remedy(
        self, sensor: str, remedy: Remedy | Mapping[str, Any], based_on: str | None = None
    ) -> SensorView:
        """Applies one finding's `remedy`, or a whole screening's."""
        return self._call(SensorView, "POST", _path(sensor, "remedies"), remedy, based_on=based_on)

    def sensor(self, sensor: str) -> SensorView:
        return self._call(SensorView, "GET", _path(sensor))

    def find_sensor(self, sensor: str) -> SensorView | None:
        return _if_found(self.sensor, sensor)

    def sensors(self) -> list[SensorView]:
        return self._call(SensorList, "GET", "/sensors").sensors

    def delete_sensor(self, sensor: str, based_on: str | None = None) -> None:
        self._send("DELETE", _path(sensor), None, {"based_on": based_on})

    def wait_for_jobs(self, sensor: str, timeout: float = 600) -> SensorView:
        deadline = time.monotonic() + timeout
        while (view := self.sensor(sensor)).pending_jobs:
            if time.monotonic() > deadline:
                raise TimeoutError(f"The jobs of {sensor!r} are not done. Is a worker running?")
            time.sleep(POLL_SECONDS)
        return view

    def import_file(self, sensor: str, content: File, **options: Any) -> ImportReport:
        """It is refused if it would change what is stored, unless it has `replace=True`."""
        return self._import(_path(sensor, "import"), content, options)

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
        """Returns them once each has ended or has an `error`. `progress` gets thousandths."""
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

    def imports(self, **query: Any) -> list[ImportView]:
        """Imports and removals, newest first. Takes `sensor`, `asset`, `before` and `limit`."""
        return self._call(ImportList, "GET", "/imports", **query).imports

    def undo_import(self, import_id: int, based_on: str | None = None) -> ImportView:
        """Undo an import, or a removal of samples, by the `import_id` in its report."""
        response = self._send(
            "DELETE", f"/imports/{int(import_id)}", None, {"based_on": based_on}, patient=True
        )
        return ImportView.model_validate_json(response.content)

    def store_samples(self, sensor: str, samples: Batch, **fields: Any) -> SamplesReport:
        body = {"sensor": sensor, "samples": sample_items(samples), **fields}
        return self._call(SamplesReport, "POST", "/samples", body)

    def remove_samples(
        self,
        sensor: str,
        start: When,
        end: When,
        tags: Sequence[str] = (),
        based_on: str | None = None,
    ) -> RemovalReport:
        """Both ends are included. With no `tags`, all go; on a named asset, all its inputs."""
        return self._remove_samples(_path(sensor, "samples"), start, end, tags, based_on)

    def predict(
        self, sensor: str, values: Mapping[str, Any], time: When | None = None, **fields: Any
    ) -> Prediction:
        body = {"sensor": sensor, "values": values, "time": time, **fields}
        return self._call(Prediction, "POST", "/predict", body)

    def predict_batch(self, sensor: str, samples: Batch, **fields: Any) -> Predictions:
        return self._call(
            Predictions,
            "POST",
            "/predict",
            {"sensor": sensor, "samples": sample_items(samples), **fields},
        )

    def diagnose(
        self, sensor: str, values: Mapping[str, Any], time: When | None = None, **fields: Any
    ) -> DiagnosisView:
        body = {"sensor": sensor, "values": values, "time": time, **fields}
        return self._call(DiagnosisView, "POST", "/diagnose", body)

    def label(self, sensor: str, *, based_on: str | None = None, **fields: Any) -> LabelsReport:
        """One label: `time` with `value` or `fault`, or `id` with `action`.

        A composite sample has an `end` too, and an analyser's result a `source`.
        """
        return self._call(
            LabelsReport, "POST", "/labels", {"sensor": sensor, **fields}, based_on=based_on
        )

    def label_batch(self, sensor: str, labels: Batch) -> LabelsReport:
        return self.label(sensor, labels=label_items(labels))

    def exclude(
        self,
        sensor: str,
        start: When,
        end: When,
        tag: str | None = None,
        note: str = "",
        based_on: str | None = None,
    ) -> ExclusionView:
        """Keep a period, or one tag in it, out of training and scores. Both ends are included."""
        body = {"start": start, "end": end, "tag": tag, "note": note}
        return self._call(
            ExclusionView, "POST", _path(sensor, "exclusions"), body, based_on=based_on
        )

    def exclusions(self, sensor: str) -> list[ExclusionView]:
        return self._call(ExclusionList, "GET", _path(sensor, "exclusions")).exclusions

    def undo_exclusion(self, sensor: str, id: int, based_on: str | None = None) -> None:
        self._send("DELETE", _path(sensor, "exclusions", str(id)), None, {"based_on": based_on})

    def samples(self, sensor: str, all_pages: bool = False, **query: Any) -> SamplePage:
        """A page of history, or all its pages in one. The query is `start`, `end` and `limit`."""
        return self._history(SamplePage, _path(sensor, "samples"), all_pages, query)

    def misdated(self, sensor: str, all_pages: bool = False, **query: Any) -> MisdatedPage:
        """The readings that were set aside for a wrong clock, by when they arrived."""
        return self._history(MisdatedPage, _path(sensor, "misdated"), all_pages, query)

    def restore_misdated(self, sensor: str, shift: str, **query: Any) -> RestoreReport:
        """`shift` is such as `-70s`, or `arrival`. The query is `start`, `end`, `tag`, `cause`."""
        return self._restore(_path(sensor, "misdated", "restore"), shift, query)

    def labels(self, sensor: str, all_pages: bool = False, **query: Any) -> ResultPage:
        return self._history(ResultPage, _path(sensor, "labels"), all_pages, query)

    def faults(self, sensor: str, all_pages: bool = False, **query: Any) -> FaultLabelPage:
        return self._history(FaultLabelPage, _path(sensor, "faults"), all_pages, query)

    def estimates(self, sensor: str, all_pages: bool = False, **query: Any) -> EstimatePage:
        return self._history(EstimatePage, _path(sensor, "estimates"), all_pages, query)

    def report(self, sensor: str, start: When | None = None, end: When | None = None) -> str:
        """How it did over a period, as one HTML page. The default is the last 30 days."""
        return self._send("GET", _path(sensor, "report"), None, {"start": start, "end": end}).text

    def report_figures(
        self, sensor: str, start: When | None = None, end: When | None = None
    ) -> SensorReport:
        query = {"start": start, "end": end, "format": "json"}
        return self._call(SensorReport, "GET", _path(sensor, "report"), **query)

    def put_asset(
        self,
        asset: str,
        settings: AssetSettings | Mapping[str, Any],
        rename_tag: Renames = (),
        based_on: str | None = None,
    ) -> AssetView:
        """`rename_tag` maps old names to new ones, which keep their history and their sensors."""
        query = {"rename_tag": _renames(rename_tag), "based_on": based_on}
        return self._call(AssetView, "PUT", _asset_path(asset), settings, **query)

    def try_asset(
        self,
        asset: str,
        settings: AssetSettings | Mapping[str, Any],
        rename_tag: Renames = (),
        based_on: str | None = None,
    ) -> ChangeReport:
        """A dry run of `put_asset`."""
        query = {"rename_tag": _renames(rename_tag), "dry_run": True, "based_on": based_on}
        return self._call(ChangeReport, "PUT", _asset_path(asset), settings, **query)

    def asset(self, asset: str) -> AssetView:
        return self._call(AssetView, "GET", _asset_path(asset))

    def find_asset(self, asset: str) -> AssetView | None:
        return _if_found(self.asset, asset)

    def assets(self) -> list[AssetView]:
        return self._call(AssetList, "GET", "/assets").assets

    def delete_asset(self, asset: str, based_on: str | None = None) -> None:
        """Delete it with its samples. No sensor may still read it."""
        self._send("DELETE", _asset_path(asset), None, {"based_on": based_on})

    def import_into_asset(self, asset: str, content: File, **options: Any) -> ImportReport:
        """Load every column of a file: its sensors' targets as lab results, the rest as tags."""
        return self._import(_asset_path(asset, "import"), content, options)

    def asset_samples(self, asset: str, all_pages: bool = False, **query: Any) -> SamplePage:
        """As `samples`, with every tag that the asset keeps."""
        return self._history(SamplePage, _asset_path(asset, "samples"), all_pages, query)

    def asset_misdated(self, asset: str, all_pages: bool = False, **query: Any) -> MisdatedPage:
        return self._history(MisdatedPage, _asset_path(asset, "misdated"), all_pages, query)

    def restore_asset_misdated(self, asset: str, shift: str, **query: Any) -> RestoreReport:
        return self._restore(_asset_path(asset, "misdated", "restore"), shift, query)

    def store_asset_samples(self, asset: str, samples: Batch, **fields: Any) -> SamplesReport:
        body = {"asset": asset, "samples": sample_items(samples), **fields}
        return self._call(SamplesReport, "POST", "/samples", body)

    def remove_asset_samples(
        self,
        asset: str,
        start: When,
        end: When,
        tags: Sequence[str] = (),
        based_on: str | None = None,
    ) -> RemovalReport:
        return self._remove_samples(_asset_path(asset, "samples"), start, end, tags, based_on)

    def predict_asset(
        self,
        asset: str,
        values: Mapping[str, Any] | None = None,
        time: When | None = None,
        *,
        samples: Batch | None = None,
        **fields: Any,
    ) -> Predictions:
        """Every sensor's estimate for one sample (`values`), or for each of a batch (`samples`)."""
        items = None if samples is None else sample_items(samples)
        body = {"asset": asset, "values": values, "time": time, "samples": items, **fields}
        return self._call(Predictions, "POST", "/predict", body)

    def methods(self) -> list[MethodView]:
        """The methods that the service has installed, the default first."""
        return self._call(MethodList, "GET", "/methods").methods

    def serving(self, sensor: str | None = None) -> ServingList:
        """What answers for each method, with its error, weight and rows."""
        return self._call(ServingList, "GET", "/models/serving", sensor=sensor)

    def models(self, sensor: str | None = None) -> list[ModelView]:
        """Every stored version."""
        return self._call(ModelList, "GET", "/models", sensor=sensor).models

    def train(self, sensor: str, method: str, *, based_on: str | None = None, **fields: Any) -> Job:
        body = {"sensor": sensor, "method": method, **fields}
        return self._call(Job, "POST", "/models", body, based_on=based_on)

    def job(self, job: Job) -> Job:
        return self._call(Job, "GET", _path(job.sensor, "models", job.method, "jobs", str(job.id)))

    def move(
        self,
        action: str,
        sensor: str,
        version: int | None = None,
        method: str | None = None,
        force: bool = False,
        based_on: str | None = None,
    ) -> list[ModelView]:
        """The action is approve, promote, pin, unpin or rollback."""
        body = {"sensor": sensor, "version": version, "method": method, "force": force}
        path = _quoted("models", action)
        return self._call(ModelList, "POST", path, body, based_on=based_on).models

    def approve(
        self, sensor: str, version: int, force: bool = False, based_on: str | None = None
    ) -> list[ModelView]:
        """Serve a version of any method, and put its gains on record."""
        return self.move("approve", sensor, version, force=force, based_on=based_on)

    def gains(self, sensor: str, version: int | None = None, method: str | None = None) -> GainList:
        return self._call(GainList, "GET", _path(sensor, "gains"), version=version, method=method)

    def spectra(self, sensor: str) -> SpectrumList:
        """Returns each spectrum's newest scan, its usual band and the regions that matter."""
        return self._call(SpectrumList, "GET", _path(sensor, "spectra"))

    def what_if(
        self, sensor: str, changes: Mapping[str, float] | None = None, **fields: Any
    ) -> WhatIf:
        """The response to steps in the inputs. With none, where the estimate is heading."""
        body = {"sensor": sensor, "changes": dict(changes or {}), **fields}
        return self._call(WhatIf, "POST", "/what-if", body)

    def equation(
        self, sensor: str, version: int | None = None, method: str | None = None
    ) -> EquationView:
        return EquationView.model_validate_json(self.equation_text(sensor, "json", version, method))

    def equation_text(
        self, sensor: str, format: str = "st", version: int | None = None, method: str | None = None
    ) -> str:
        """The format is st (Structured Text), csv or json."""
        query = {"format": format, "version": version, "method": method}
        return self._send("GET", _path(sensor, "equation"), None, query).text

    def reset_bias(
        self, sensor: str, bias: float = 0.0, *, based_on: str | None = None, **fields: Any
    ) -> BiasResetReport:
        body = {"bias": bias, **fields}
        return self._call(BiasResetReport, "POST", _path(sensor, "bias"), body, based_on=based_on)

    def name_version(
        self, sensor: str, version: int, name: str | None, based_on: str | None = None
    ) -> list[ModelView]:
        body = {"sensor": sensor, "version": version, "name": name}
        return self._call(ModelList, "POST", "/models/name", body, based_on=based_on).models

    def drop_method(self, sensor: str, method: str, based_on: str | None = None) -> None:
        self._send("DELETE", _path(sensor, "models", method), None, {"based_on": based_on})

    def pseudo_labels(self, sensor: str, version: int | None = None) -> list[PseudoLabelView]:
        return self._call(
            PseudoLabelList, "GET", _path(sensor, "pseudo-labels"), version=version
        ).pseudo_labels

    def audit(self, sensor: str | None = None, **query: Any) -> list[AuditView]:
        return self._call(AuditList, "GET", "/audit", sensor=sensor, **query).entries

    def create_key(
        self,
        name: str,
        role: Role,
        sensors: Sequence[str] | None = None,
        idempotency_key: str | None = None,
    ) -> NewKey:
        body = to_json({"name": name, "role": role, "sensors": sensors})
        response = self._send("POST", "/keys", body, idempotency_key=idempotency_key)
        return NewKey.model_validate_json(response.content)

    def list_keys(self) -> list[KeyView]:
        return self._call(KeyList, "GET", "/keys").keys

    def revoke_key(self, name: str) -> None:
        self._send("DELETE", f"/keys/{quote(name, safe='')}")

    def list_connectors(self) -> list[ConnectorView]:
        return self._call(ConnectorList, "GET", "/connectors").connectors

    def forget_connector(self, name: str) -> None:
        self._send("DELETE", "/connectors", None, {"name": name})

    def _import(self, path: str, content: File, options: Mapping[str, Any]) -> ImportReport:
        with opened(content) as body:
            query = {"file_name": file_name(content), **options}
            response = self._send("POST", path, body, query, patient=True)
        return ImportReport.model_validate_json(response.content)

    def _restore(self, path: str, shift: str, query: Mapping[str, Any]) -> RestoreReport:
        response = self._send("POST", path, None, {"shift": shift, **query}, patient=True)
        return RestoreReport.model_validate_json(response.content)

    def _history(
        self, kind: type[Paged], path: str, all_pages: bool, query: Mapping[str, Any]
    ) -> Paged:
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
        query = {"start": start, "end": end, "tag": [tags] if isinstance(tags, str) else list(tags)}
        response = self._send("DELETE", path, None, query | {"based_on": based_on}, patient=True)
        return RemovalReport.model_validate_json(response.content)


def _if_found(get: Callable[[str], Answer], name: str) -> Answer | None:
    try:
        return get(name)
    except ServiceError as error:
        if error.problem.status == 404:
            return None
        raise


def _renames(renames: Renames) -> list[str]:
    if isinstance(renames, Mapping):
        return [to_json(pair).decode() for pair in renames.items()]
    return [renames] if isinstance(renames, str) else list(renames)


def _path(sensor: str, *rest: str) -> str:
    return _quoted("sensors", sensor, *rest)


def _asset_path(asset: str, *rest: str) -> str:
    return _quoted("assets", asset, *rest)


def _quoted(*parts: str) -> str:
    return "".join(f"/{quote(part, safe='')}" for part in parts)
