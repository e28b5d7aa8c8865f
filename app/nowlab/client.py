"""A typed client for the API."""

import json
import ssl
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import chain
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json, to_jsonable_python

from nowlab.messages.access import AuditList, AuditView, KeyList, KeyView, NewKey, Role
from nowlab.messages.assets import AssetList, AssetSettings, AssetView
from nowlab.messages.backtests import BacktestReport
from nowlab.messages.base import Problem
from nowlab.messages.change_reports import ChangeReport
from nowlab.messages.files import ImportReport, NewSensorReport
from nowlab.messages.gains import BiasResetReport, EquationView, GainList, WhatIf
from nowlab.messages.history import EstimatePage, FaultLabelPage, ResultPage, SamplePage
from nowlab.messages.labels import ExclusionList, ExclusionView, LabelsReport
from nowlab.messages.models import (
    Job,
    MethodList,
    MethodView,
    ModelList,
    ModelView,
    PseudoLabelList,
    PseudoLabelView,
)
from nowlab.messages.reports import SensorReport
from nowlab.messages.samples import (
    DiagnosisView,
    Prediction,
    Predictions,
    RemovalReport,
    SamplesReport,
)
from nowlab.messages.sensors import SensorList, SensorSettings, SensorView
from nowlab.messages.settings_files import SiteSettings

Answer = TypeVar("Answer", bound=BaseModel)
When = datetime | str
Renames = Mapping[str, str] | Sequence[str]  # {"old": "new"}, or ["old:new"]
Item = Mapping[str, Any] | BaseModel
File = Path | bytes | Iterable[bytes]
Progress = Callable[[int, int], None]  # samples done, samples in all

DEFAULT_URL = "http://127.0.0.1:8000"
POLL_SECONDS = 0.05


class ServiceError(Exception):
    """The service refused a request."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.detail)
        self.problem = problem


class Client:
    """Further keyword arguments of a call are further fields of its request."""

    def __init__(
        self,
        url: str = DEFAULT_URL,
        key: str = "",
        timeout: float = 120,
        ca_file: Path | None = None,
    ) -> None:
        self._http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {key}".strip()},
            timeout=timeout,
            verify=ssl.create_default_context(cafile=ca_file) if ca_file else True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def put_sensor(
        self,
        sensor: str,
        settings: SensorSettings | Mapping[str, Any],
        rename_target: bool = False,
        rename_input: Renames = (),
        based_on: str | None = None,
    ) -> SensorView:
        """`rename_input` maps old names to new ones, which keep their history.

        `based_on` is the `digest` that was read. With it, a change made since is not overwritten.
        """
        query = {"rename_target": rename_target, "rename_input": _renames(rename_input)}
        return self._call(SensorView, "PUT", _path(sensor), settings, based_on=based_on, **query)

    def try_sensor(
        self,
        sensor: str,
        settings: SensorSettings | Mapping[str, Any],
        rename_target: bool = False,
        rename_input: Renames = (),
    ) -> ChangeReport:
        """A dry run of `put_sensor`."""
        query = {"rename_target": rename_target, "rename_input": _renames(rename_input)}
        return self._call(ChangeReport, "PUT", _path(sensor), settings, dry_run=True, **query)

    def rename_sensor(self, sensor: str, name: str) -> SensorView:
        return self._call(SensorView, "POST", _path(sensor, "rename"), {"name": name})

    def site(self) -> SiteSettings:
        """The settings of all assets and sensors."""
        return self._call(SiteSettings, "GET", "/site")

    def put_site(
        self, site: SiteSettings | Mapping[str, Any], dry_run: bool = False
    ) -> ChangeReport:
        """All or nothing. Assets and sensors that it does not name stay."""
        return self._call(ChangeReport, "PUT", "/site", site, dry_run=dry_run)

    def create_sensor(
        self,
        sensor: str,
        settings: SensorSettings | Mapping[str, Any],
        history: File,
        lab: Path | bytes | None = None,
        progress: Progress | None = None,
        lab_reading: Mapping[str, Any] | None = None,
        **reading: Any,
    ) -> NewSensorReport:
        """Make a sensor together with its history: all of it, or nothing.

        The `lab` file is read with the history's options, except those in `lab_reading`.
        """
        results = lab.read_bytes() if isinstance(lab, Path) else lab
        if results == b"":
            raise ValueError("The lab file is empty.")
        if isinstance(settings, SensorSettings) and "timezone" not in settings.model_fields_set:
            settings = settings.model_dump(mode="json", exclude={"timezone"})  # its asset's
        head = to_json(settings, fallback=lambda number: number.item()) + b"\n"
        body = chain([head], _pieces(history), _pieces(results or b""))
        own = to_json(lab_reading).decode() if lab_reading else None
        query = {**reading, "lab_bytes": len(results or b""), "lab_reading": own}
        return self._follow(NewSensorReport, _path(sensor), body, query, progress)

    def backtest(self, sensor: str, progress: Progress | None = None) -> BacktestReport:
        """How it would have done on its stored history, with its present settings."""
        return self._follow(BacktestReport, _path(sensor, "backtest"), None, {}, progress)

    def sensor(self, sensor: str) -> SensorView:
        return self._call(SensorView, "GET", _path(sensor))

    def find_sensor(self, sensor: str) -> SensorView | None:
        return _if_found(self.sensor, sensor)

    def sensors(self) -> list[SensorView]:
        return self._call(SensorList, "GET", "/sensors").sensors

    def delete_sensor(self, sensor: str) -> None:
        self._send("DELETE", _path(sensor))

    def wait_for_jobs(self, sensor: str, timeout: float = 600) -> SensorView:
        deadline = time.monotonic() + timeout
        while (view := self.sensor(sensor)).pending_jobs:
            if time.monotonic() > deadline:
                raise TimeoutError(f"The jobs of {sensor!r} are not done. Is a worker running?")
            time.sleep(POLL_SECONDS)
        return view

    def import_file(self, sensor: str, content: File, **options: Any) -> ImportReport:
        return self._import(_path(sensor, "import"), content, options)

    def store_samples(self, sensor: str, samples: Sequence[Item], **fields: Any) -> SamplesReport:
        body = {"sensor": sensor, "samples": samples, **fields}
        return self._call(SamplesReport, "POST", "/samples", body)

    def remove_samples(
        self, sensor: str, start: When, end: When, tags: Sequence[str] = ()
    ) -> RemovalReport:
        """Both ends are included. With no `tags`, all go; on a named asset, all its inputs."""
        return self._remove_samples(_path(sensor, "samples"), start, end, tags)

    def predict(
        self, sensor: str, values: Mapping[str, Any], time: When | None = None, **fields: Any
    ) -> Prediction:
        body = {"sensor": sensor, "values": values, "time": time, **fields}
        return self._call(Prediction, "POST", "/predict", body)

    def predict_batch(self, sensor: str, samples: Sequence[Item], **fields: Any) -> Predictions:
        return self._call(
            Predictions, "POST", "/predict", {"sensor": sensor, "samples": samples, **fields}
        )

    def diagnose(
        self, sensor: str, values: Mapping[str, Any], time: When | None = None, **fields: Any
    ) -> DiagnosisView:
        body = {"sensor": sensor, "values": values, "time": time, **fields}
        return self._call(DiagnosisView, "POST", "/diagnose", body)

    def label(self, sensor: str, **fields: Any) -> LabelsReport:
        """One label: `time` with `value` or `fault`, or `id` with `action`.

        A composite sample has an `end` too, and an analyser's result a `source`.
        """
        return self._call(LabelsReport, "POST", "/labels", {"sensor": sensor, **fields})

    def label_batch(self, sensor: str, labels: Sequence[Item]) -> LabelsReport:
        return self.label(sensor, labels=labels)

    def exclude(
        self, sensor: str, start: When, end: When, tag: str | None = None, note: str = ""
    ) -> ExclusionView:
        """Keep a period, or one tag in it, out of training and scores. Both ends are included."""
        body = {"start": start, "end": end, "tag": tag, "note": note}
        return self._call(ExclusionView, "POST", _path(sensor, "exclusions"), body)

    def exclusions(self, sensor: str) -> list[ExclusionView]:
        return self._call(ExclusionList, "GET", _path(sensor, "exclusions")).exclusions

    def undo_exclusion(self, sensor: str, id: int) -> None:
        self._send("DELETE", _path(sensor, "exclusions", str(id)))

    def samples(self, sensor: str, **query: Any) -> SamplePage:
        """A page of history. The query is `start`, `end` and `limit`."""
        return self._call(SamplePage, "GET", _path(sensor, "samples"), **query)

    def labels(self, sensor: str, **query: Any) -> ResultPage:
        return self._call(ResultPage, "GET", _path(sensor, "labels"), **query)

    def faults(self, sensor: str, **query: Any) -> FaultLabelPage:
        return self._call(FaultLabelPage, "GET", _path(sensor, "faults"), **query)

    def estimates(self, sensor: str, **query: Any) -> EstimatePage:
        return self._call(EstimatePage, "GET", _path(sensor, "estimates"), **query)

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
        self, asset: str, settings: AssetSettings | Mapping[str, Any], rename_tag: Renames = ()
    ) -> ChangeReport:
        """A dry run of `put_asset`."""
        query = {"rename_tag": _renames(rename_tag), "dry_run": True}
        return self._call(ChangeReport, "PUT", _asset_path(asset), settings, **query)

    def asset(self, asset: str) -> AssetView:
        return self._call(AssetView, "GET", _asset_path(asset))

    def find_asset(self, asset: str) -> AssetView | None:
        return _if_found(self.asset, asset)

    def assets(self) -> list[AssetView]:
        return self._call(AssetList, "GET", "/assets").assets

    def delete_asset(self, asset: str) -> None:
        """Delete it with its samples. No sensor may still read it."""
        self._send("DELETE", _asset_path(asset))

    def import_into_asset(self, asset: str, content: File, **options: Any) -> ImportReport:
        """Load every column of a file: its sensors' targets as lab results, the rest as tags."""
        return self._import(_asset_path(asset, "import"), content, options)

    def asset_samples(self, asset: str, **query: Any) -> SamplePage:
        """As `samples`, with every tag that the asset keeps."""
        return self._call(SamplePage, "GET", _asset_path(asset, "samples"), **query)

    def store_asset_samples(
        self, asset: str, samples: Sequence[Item], **fields: Any
    ) -> SamplesReport:
        body = {"asset": asset, "samples": samples, **fields}
        return self._call(SamplesReport, "POST", "/samples", body)

    def remove_asset_samples(
        self, asset: str, start: When, end: When, tags: Sequence[str] = ()
    ) -> RemovalReport:
        return self._remove_samples(_asset_path(asset, "samples"), start, end, tags)

    def predict_asset(
        self,
        asset: str,
        values: Mapping[str, Any] | None = None,
        time: When | None = None,
        *,
        samples: Sequence[Item] | None = None,
        **fields: Any,
    ) -> Predictions:
        """Every sensor's estimate for one sample (`values`), or for each of a batch (`samples`)."""
        body = {"asset": asset, "values": values, "time": time, "samples": samples, **fields}
        return self._call(Predictions, "POST", "/predict", body)

    def methods(self) -> list[MethodView]:
        """The methods that the service has installed, the default first."""
        return self._call(MethodList, "GET", "/methods").methods

    def models(self, sensor: str | None = None) -> list[ModelView]:
        return self._call(ModelList, "GET", "/models", sensor=sensor).models

    def train(self, sensor: str, method: str, **fields: Any) -> Job:
        return self._call(Job, "POST", "/models", {"sensor": sensor, "method": method, **fields})

    def job(self, job: Job) -> Job:
        return self._call(Job, "GET", _path(job.sensor, "models", job.method, "jobs", str(job.id)))

    def move(
        self,
        action: str,
        sensor: str,
        version: int | None = None,
        method: str | None = None,
        force: bool = False,
    ) -> list[ModelView]:
        """The action is approve, promote, pin, unpin or rollback."""
        body = {"sensor": sensor, "version": version, "method": method, "force": force}
        return self._call(ModelList, "POST", f"/models/{quote(action, safe='')}", body).models

    def approve(self, sensor: str, version: int, force: bool = False) -> list[ModelView]:
        """Serve a version of any method, and put its gains on record."""
        return self.move("approve", sensor, version, force=force)

    def gains(self, sensor: str, version: int | None = None, method: str | None = None) -> GainList:
        return self._call(GainList, "GET", _path(sensor, "gains"), version=version, method=method)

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

    def reset_bias(self, sensor: str, bias: float = 0.0, **fields: Any) -> BiasResetReport:
        return self._call(BiasResetReport, "POST", _path(sensor, "bias"), {"bias": bias, **fields})

    def name_version(self, sensor: str, version: int, name: str | None) -> list[ModelView]:
        body = {"sensor": sensor, "version": version, "name": name}
        return self._call(ModelList, "POST", "/models/name", body).models

    def drop_method(self, sensor: str, method: str) -> None:
        self._send("DELETE", _path(sensor, "models", method))

    def pseudo_labels(self, sensor: str, version: int | None = None) -> list[PseudoLabelView]:
        return self._call(
            PseudoLabelList, "GET", _path(sensor, "pseudo-labels"), version=version
        ).pseudo_labels

    def audit(self, sensor: str | None = None, **query: Any) -> list[AuditView]:
        return self._call(AuditList, "GET", "/audit", sensor=sensor, **query).entries

    def create_key(self, name: str, role: Role, sensors: Sequence[str] | None = None) -> NewKey:
        return self._call(NewKey, "POST", "/keys", {"name": name, "role": role, "sensors": sensors})

    def list_keys(self) -> list[KeyView]:
        return self._call(KeyList, "GET", "/keys").keys

    def revoke_key(self, name: str) -> None:
        self._send("DELETE", f"/keys/{quote(name, safe='')}")

    def _import(self, path: str, content: File, options: Mapping[str, Any]) -> ImportReport:
        if isinstance(content, Path):
            with content.open("rb") as file:
                return self._import(path, file, options)
        response = self._send("POST", path, content, options, patient=True)
        return ImportReport.model_validate_json(response.content)

    def _remove_samples(
        self, path: str, start: When, end: When, tags: Sequence[str]
    ) -> RemovalReport:
        query = {"start": start, "end": end, "tag": [tags] if isinstance(tags, str) else list(tags)}
        response = self._send("DELETE", path, None, query, patient=True)
        return RemovalReport.model_validate_json(response.content)

    def _call(
        self, answer: type[Answer], verb: str, path: str, body: object = None, /, **query: Any
    ) -> Answer:
        # numpy's numbers have item().
        content = None if body is None else to_json(body, fallback=lambda number: number.item())
        return answer.model_validate_json(self._send(verb, path, content, query).content)

    def _follow(
        self,
        answer: type[Answer],
        path: str,
        content: Iterable[bytes] | None,
        query: Mapping[str, Any],
        progress: Progress | None,
    ) -> Answer:
        """The outcome of a request whose answer reports on its work, line by line."""
        last = None
        with self._http.stream("POST", path, content=content, params=_params(query)) as response:
            _require_success(response)
            for event in map(json.loads, _lines(response)):
                if event["event"] == "progress" and progress:
                    progress(event["done"], event["total"])
                last = event if event["event"] in ("done", "problem") else last
        if last is None:
            raise httpx.RemoteProtocolError("the answer ended before the work did")
        if last["event"] == "problem":
            raise ServiceError(Problem.model_validate(last))
        return answer.model_validate(last)

    def _send(
        self,
        verb: str,
        path: str,
        content: bytes | Iterable[bytes] | None = None,
        query: Mapping[str, Any] | None = None,
        patient: bool = False,
    ) -> httpx.Response:
        timeout = httpx.Timeout(30, read=None) if patient else self._http.timeout
        params = _params(query or {})
        response = self._http.request(verb, path, content=content, params=params, timeout=timeout)
        _require_success(response)
        return response


def _params(query: Mapping[str, Any]) -> dict[str, Any]:
    return {name: to_jsonable_python(value) for name, value in query.items() if value is not None}


def _require_success(response: httpx.Response) -> None:
    if response.is_success:
        return
    try:
        problem = Problem.model_validate_json(response.read())
    except ValidationError:  # a proxy's own error page
        detail = f"{response.url} answered {response.status_code} {response.reason_phrase}."
        problem = Problem(title=response.reason_phrase, status=response.status_code, detail=detail)
    raise ServiceError(problem)


def _lines(response: httpx.Response) -> Iterator[bytes]:
    """Not `iter_lines`, which also splits at characters that JSON leaves unescaped."""
    rest = b""
    for piece in response.iter_bytes():
        *complete, rest = (rest + piece).split(b"\n")
        yield from complete


def _pieces(content: File) -> Iterator[bytes]:
    if isinstance(content, Path):
        with content.open("rb") as file:
            yield from iter(lambda: file.read(2**20), b"")
    else:
        yield from [content] if isinstance(content, bytes) else content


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
