"""One call of each feature, by interface. Each comes with the input that grows tenfold."""

import io
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, redirect_stderr, redirect_stdout
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from benchmarks.service.features.subject import BATCH, RESULT_ROWS, Subject
from nowlab import SoftSensor
from nowlab.cli import app
from nowlab.services.notifications.conditions import survey
from nowlab.services.training.jobs import train_now
from tests.connectors.polled import Polled
from tests.console.browsing import Tab, chromium
from tests.support.server import ADMIN_KEY
from tests.support.site import Site

HISTORY, TAGS, FORMULAS, SENSORS, ITEMS = "history", "tags", "formulas", "sensors", "items"


class Call(NamedTuple):
    name: str
    grows: str
    run: Callable[[], object]
    repeated: bool = True  # else its first run is timed


def http(on: Subject) -> Iterator[Call]:
    def send(verb: str, path: str, body: object = None, **more: Any) -> Any:
        return on.server.http.request(verb, path, json=body, **more).raise_for_status()

    def predict(sensor: str, **fields: object) -> None:
        send("POST", "/predict", {"sensor": sensor, **on.feeds[sensor].samples()[0], **fields})

    def batch(path: str) -> None:
        send(
            "POST", path, {"sensor": "live", "samples": on.feeds["live"].samples(BATCH * on.scale)}
        )

    def label() -> None:
        send("POST", "/samples", {"sensor": "long", "samples": on.long.samples(RESULT_ROWS)})
        send("POST", "/labels", {"sensor": "long", **on.long.result(on.long.sent - 1)})
        train_now(on.database, "long")

    def exclude() -> None:
        first = 100 * next(on.numbers)
        on.client.exclude("long", *(on.long.sample(row)["time"] for row in (first, first + 99)))
        train_now(on.database, "long")

    span = {"start": on.long.sample(0)["time"], "end": on.long.sample(on.long.rows)["time"]}
    for path in ("/overview", "/metrics", "/sensors", "/assets", "/site", "/models/serving"):
        yield Call(f"GET {path}", SENSORS, partial(send, "GET", path))
    for path in ("/models", "/audit", "/imports"):
        yield Call(f"GET {path}", SENSORS, partial(send, "GET", path))
    site = send("GET", "/site").json()
    yield Call("PUT /site, unchanged", SENSORS, partial(send, "PUT", "/site", site))
    for part in ("trend", "report", "labels", "estimates", "comparisons"):
        yield Call(
            f"GET {part}", HISTORY, partial(send, "GET", f"/sensors/long/{part}", params=span)
        )
    as_csv = partial(send, "GET", params=span | {"format": "csv"})
    for part in ("samples", "trend"):
        yield Call(f"GET {part} as CSV", HISTORY, partial(as_csv, f"/sensors/long/{part}"))
    yield Call("GET screening", HISTORY, partial(send, "GET", "/sensors/long/screening"), False)
    outline = partial(send, "POST", "/files/outline", content=on.file.read_bytes())
    yield Call("POST /files/outline", HISTORY, outline)
    for part in ("", "/gains", "/equation", "/explanation"):
        yield Call(f"GET sensor{part}", TAGS, partial(send, "GET", f"/sensors/wide{part}"))
    what_if = {"sensor": "wide", "changes": {"FI100": 1.0}}
    yield Call("POST /what-if", TAGS, partial(send, "POST", "/what-if", what_if))
    change = on.feeds["wide"].settings(coverage=0.8)
    dry_run = partial(send, "PUT", "/sensors/wide", change, params={"dry_run": True})
    yield Call("PUT sensor, dry run", TAGS, dry_run)
    yield Call("POST /predict", HISTORY, partial(predict, "long"))
    yield Call("POST /predict", TAGS, partial(predict, "wide"))
    yield Call("POST /predict, explained", TAGS, partial(predict, "wide", explain=True))
    yield Call("POST /predict", FORMULAS, partial(predict, "formulas"))
    for path in ("/predict", "/samples"):
        yield Call(f"POST {path}, a batch", ITEMS, partial(batch, path))
    yield Call("50 samples, a result and its job", HISTORY, label)
    yield Call("Exclude a period, and retrain", HISTORY, exclude, False)


def client(on: Subject) -> Iterator[Call]:
    def imported() -> int:
        on.client.put_sensor(name := f"new{next(on.numbers)}", on.long.settings())
        return on.client.import_file(name, on.file).import_id

    def frame(read: Callable[..., Any]) -> None:
        read("long", all_pages=True).to_polars()

    yield Call("overview", SENSORS, on.client.overview)
    yield Call("sensors", SENSORS, on.client.sensors)
    yield Call("samples, as a frame", HISTORY, partial(frame, on.client.samples))
    yield Call("estimates, as a frame", HISTORY, partial(frame, on.client.estimates))
    yield Call("import_file", HISTORY, imported)
    yield Call("undo_import", HISTORY, partial(on.client.undo_import, imported()), False)


def command(on: Subject) -> Iterator[Call]:
    """Runs in this process, but for one call that shows what starting a command costs."""

    def run(*words: object) -> None:
        with redirect_stdout(io.TextIOWrapper(io.BytesIO())), redirect_stderr(io.StringIO()):
            app(list(map(str, words)), standalone_mode=False)

    remote = "--url", on.server.url, "--key", ADMIN_KEY
    yield Call(
        "overview, as a process", SENSORS, lambda: on.server.run("overview").check_returncode()
    )
    for line, grows in (
        ("sensors list", SENSORS),
        ("site show", SENSORS),
        ("gains wide", TAGS),
        ("equation wide", TAGS),
        ("models list long", HISTORY),
    ):
        yield Call(line, grows, partial(run, *line.split(), *remote))
    for verb in ("screen", "backtest"):
        options = "--target", "quality", "--method", "linear"
        yield Call(verb, HISTORY, partial(run, verb, on.file, *options), False)
    backup = on.server.folder / "backup", "--data-dir", on.server.data_dir
    yield Call("backup", HISTORY, partial(run, "backup", *backup), False)


def notebook(on: Subject) -> Iterator[Call]:
    sensor, end = SoftSensor("quality", method="linear", lab_delay="0s"), on.long.rows
    row, rows = (on.long.frame(end, end + many).drop("quality") for many in (1, BATCH * on.scale))
    yield Call("fit", HISTORY, partial(sensor.fit, on.long.frame()), False)
    yield Call("predict, one row", HISTORY, partial(sensor.predict, row))
    yield Call("predict, many rows", ITEMS, partial(sensor.predict, rows))
    yield Call("gains", HISTORY, sensor.gains)
    yield Call("what_if", HISTORY, partial(sensor.what_if, {"TI100": 1.0}))
    yield Call("update, one row", HISTORY, partial(sensor.update, row), False)


def connector(on: Subject) -> Iterator[Call]:
    """Covers what connectors hand to the service. MQTT and OPC UA take a gateway's path."""

    def payload() -> None:
        samples = on.feeds["live"].samples(BATCH * on.scale // 10)
        values = [
            {"id": tag, "v": value, "q": True, "t": _milliseconds(one["time"])}
            for one in samples
            for tag, value in one["values"].items()
        ]
        report = on.server.http.post("/gateways/kepware", json={"values": values}).json()
        assert report["accepted"] == len(values), report

    yield Call("A gateway's payload", ITEMS, payload)
    plant = on.server.folder / "plant.db"
    history = on.long.frame().drop("quality").with_columns(pl.col("time").dt.to_string("%F %T"))
    with closing(sqlite3.connect(plant)) as source, source:
        source.execute(f"create table history ({', '.join(history.columns)}, primary key (time))")
        source.executemany(f"insert into history values (?{', ?' * 6})", history.rows())
    query = "select * from history where time >= :since"
    settings = f'[sql]\nurl = "sqlite:///{plant}"\n[[sql.readings]]\nquery = "{query}"'
    with Site(on.database.url) as site:
        yield Call("The survey for notifications", SENSORS, partial(survey, site.service.context))
    with Site(f"sqlite:///{on.server.folder / 'fetched.db'}") as site:
        site.put(inputs=on.long.tags)
        polled = Polled(site, on.server.folder, settings)
        site.post("/fetches", start=history["time"][0], end=history["time"][-1])
        yield Call("Fetch from SQL", HISTORY, lambda: list(iter(polled.fetch_piece, False)), False)
        assert site.counts()["samples"] >= on.long.rows - 1


def console(on: Subject) -> Iterator[Call]:
    pages = {"": SENSORS, "assets": SENSORS, "sensors/wide/control": TAGS}
    pages |= {"sensors/wide/settings": TAGS, "sensors/wide/trend": TAGS}
    pages |= {f"sensors/long/{tab}": HISTORY for tab in ("trend", "lab", "models", "report")}
    with chromium() as browser:
        tab = Tab(browser.new_page(), on.server.url)
        tab.open("long", "lab")

        def load(page: str) -> None:
            tab.page.goto("about:blank")
            tab.page.goto(f"{tab.url}/#/{page}", wait_until="networkidle")

        for page, grows in pages.items():
            yield Call(f"/#/{page}", grows, partial(load, page), False)


def _milliseconds(time: str) -> int:
    return int(datetime.fromisoformat(time).timestamp() * 1000)


INTERFACES = {one.__name__: one for one in (http, client, command, notebook, connector, console)}
