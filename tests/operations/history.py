"""A small simulated site with something in every table that holds history."""

from sqlalchemy import select

from nowlab_storage.db.tables import metadata
from tests.support.process import TAGS, at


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
