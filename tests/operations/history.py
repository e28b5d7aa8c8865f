"""A small simulated site with something in every table that holds history."""

from sqlalchemy import select

from nowlab_storage.db.tables import metadata
from tests.support.process import TAGS, Process, at


def fill(site):
    process = site.process
    site.put()
    site.http.post("/sensors/s/import", content=process.csv(200)).raise_for_status()
    site.post("/samples", samples=process.samples(200, 300))
    site.post("/labels", labels=process.labels(200, 300))
    site.finish_jobs()
    site.post("/predict", samples=process.samples(300, 320))
    site.post("/predict", time=at(320), values={TAGS[0]: None, TAGS[1]: 40.0})
    site.post("/labels", labels=process.labels(300, 320))
    site.post("/labels", id="S210", value=float(process.lab[210]) + 0.05, note="Nachprüfung")
    site.post("/labels", id="S220", action="retract")
    site.finish_jobs()

    site.put("lots", inputs=["level"], target="assay", timezone="Europe/Berlin")
    lot = [{"time": at(row), "batch": "L-1", "values": {"level": row}} for row in range(5)]
    site.post("/samples", "lots", samples=lot)
    site.post("/labels", "lots", batch="L-1", value="<0.5")
    site.post("/labels", "lots", time=at(1), end=at(3), fault="fouling")
    events = [{"id": "level", "v": 7.5, "q": True, "t": 1_704_070_000_000}]
    site.call("POST", "/gateways/kepware", {"values": events})
    site.call("POST", "/keys", {"name": "lims", "role": "lab", "sensors": ["s"]})


def fill_models(site):
    """After `fill`: a rolled-back `auto` sensor with a classifier, and a transfer from it."""
    process = site.process
    site.trained("pinned", rows=200, method="auto", target="Qualita\u0308t\u00a0A")
    for row in (209, 219):
        site.post("/predict", "pinned", samples=process.samples(row - 9, row + 1))
        site.post("/labels", "pinned", **process.label(row))
        site.finish_jobs("pinned")
    site.post("/models/rollback", "pinned")
    site.post("/models/name", "pinned", version=1, name="approved")
    site.post("/labels", "pinned", time=at(0), end=at(90), fault="normal")
    site.post("/samples", "pinned", samples=process.samples(220, 320))
    site.post("/labels", "pinned", time=at(241), end=at(249), fault="fouling")
    site.finish_jobs("pinned")
    site.put("sister", method="auto")
    site.post("/samples", "sister", samples=process.samples(200, 320))
    site.post("/labels", "sister", labels=process.labels(200, 240))
    site.post("/models", "sister", method="lle-gfk", source="s")
    for name in ("sister", "lots"):
        site.finish_jobs(name)
    site.call("POST", "/keys", {"name": "gone", "role": "viewer"})
    site.call("DELETE", "/keys/gone")


def fill_assets(site):
    site.call("PUT", "/assets/column", {"tags": ["spare"], "timezone": "Europe/Berlin"})
    site.trained("top", rows=320, asset="column")


def public_view(http):
    """All that the API shows of what is stored, by path."""
    paths = ["/sensors", "/models", "/keys", "/audit?limit=1000"]
    for sensor in http.get("/sensors").json()["sensors"]:
        for part in ("samples", "labels", "faults", "estimates"):
            paths.append(f"/sensors/{sensor['name']}/{part}")
    return {path: http.get(path).raise_for_status().json() for path in paths}


def next_estimates(http):
    sample = Process().sample(320) | {"store": False}
    names = [one["name"] for one in http.get("/sensors").json()["sensors"] if one["name"] != "lots"]
    return {name: http.post("/predict", json={"sensor": name, **sample}).json() for name in names}


def contents(database):
    """Every row, and whether each cell is SQL's NULL, which JSON's null would pass for."""
    with database.read() as connection:
        return {
            table.name: sorted(
                map(repr, map(tuple, connection.execute(select(table, *_nulls(table)))))
            )
            for table in metadata.sorted_tables
        }


def _nulls(table):
    return [column.is_(None) for column in table.c]
