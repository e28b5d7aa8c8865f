import csv
import gzip
import io

import pytest

from nowlab.services.ingest import pending_import
from tests.support.process import at


def load(site, content, **query):
    return site.http.post("/sensors/s/import", content=content, params=query)


def totals(response):
    return [response.json()[key] for key in ("samples", "labels", "skipped")]


def test_an_import_stores_once_and_a_dry_run_not_at_all(site):
    site.put(lab_delay="2h")
    content = site.process.csv(200)
    assert totals(load(site, content, dry_run=True)) == [200, 20, 0]
    assert site.counts()["samples"] == 0
    assert totals(load(site, content)) == [200, 20, 0]
    site.finish_jobs()
    assert totals(load(site, content)) == [0, 0, 220]
    assert site.get("/sensors/s")["pending_jobs"] == 0
    first = site.get("/sensors/s/labels")["labels"][0]
    assert (first["time"], first["arrived"]) == (at(0), at(120))


def test_a_changed_lab_delay_moves_imported_arrivals(site):
    site.put()
    load(site, site.process.csv(20))
    site.put(lab_delay="30min")
    assert site.get("/sensors/s/labels")["labels"][0]["arrived"] == at(30)


def test_imported_and_posted_history_give_the_same_model(site):
    site.put(lab_delay="5min")
    packed = gzip.compress(site.process.csv(300).encode())
    site.http.post("/sensors/s/import", content=packed, headers={"Content-Encoding": "gzip"})
    site.finish_jobs()
    site.trained("posted")
    assert site.predict(300)["value"] == pytest.approx(
        site.predict(300, "posted")["value"], rel=1e-9
    )


def test_an_import_that_fails_late_leaves_nothing(site, monkeypatch):
    site.put()
    monkeypatch.setattr(pending_import.audit, "record", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        load(site, site.process.csv(200))
    assert set(site.counts().values()) == {0}
    assert site.get("/sensors/s/samples")["samples"] == []


def test_an_old_export_does_not_undo_a_correction(site):
    site.put()
    load(site, site.process.csv(20))
    site.post("/labels", time=at(10), value=99)
    load(site, site.process.csv(20))
    assert site.get("/sensors/s/labels")["labels"][1]["value"] == 99


def test_blank_rows_and_absurd_times_are_counted(site):
    site.put()
    content = f"time,TI101,quality\n{at(0)},1,\n{at(1)},,\n{at(2)},,7\n2999-01-01T00:00:00Z,1,\n"
    report = load(site, content).json()
    assert (report["samples"], report["labels"], report["skipped"]) == (1, 1, 2)
    assert report["missing_inputs"] == ["FI102", "PI103"]


def test_local_times_follow_the_sensors_zone(site):
    site.put(timezone="America/Chicago")
    load(site, "time,TI101\n2022-11-06 00:00,0\n2022-11-06 01:00,1\n2022-11-06 01:00,2\n")
    stored = site.get("/sensors/s/samples")["samples"]
    assert [one["time"][11:16] for one in stored] == ["05:00", "06:00", "07:00"]


@pytest.mark.parametrize(
    ("content", "named"),
    [("time,TI101\n03/04/2024 10:00,1\n", "date_order"), (f"time,other\n{at(0)},1\n", "TI101")],
)
def test_a_refused_file_says_what_would_fix_it(site, content, named):
    site.put()
    response = load(site, content)
    assert response.status_code == 422
    assert named in response.text


def test_pages_cover_a_range_exactly_once(site):
    site.put()
    samples = [site.process.sample(row) | {"batch": b} for row in range(30) for b in "ABC"]
    site.post("/samples", samples=samples)
    for limit in (2, 7):
        seen, start = [], at(5)
        while start:
            page = site.get("/sensors/s/samples", start=start, end=at(24), limit=limit)
            seen += [(one["time"], one["batch"]) for one in page["samples"]]
            start = page["next"]
        assert seen == [(at(row), batch) for row in range(5, 25) for batch in "ABC"]


def test_csv_holds_the_whole_range_and_no_formula(site):
    site.put(inputs=["=cmd()"])
    samples = [{"time": at(row), "values": {"=cmd()": -row}} for row in range(1, 26)]
    site.post("/samples", samples=samples)
    site.post("/labels", id="@id", time=at(1), value=-1, note="=1+1")

    def download(kind):
        text = site.http.get(f"/sensors/s/{kind}?format=csv&limit=10").text
        return list(csv.DictReader(io.StringIO(text)))

    assert [float(row["'=cmd()"]) for row in download("samples")] == list(range(-1, -26, -1))
    [label] = download("labels")
    assert (label["id"], label["note"], label["value"]) == ("'@id", "'=1+1", "-1.0")


def test_every_distinct_answer_is_kept(site):
    site.trained()
    first = site.predict(300)
    site.predict(300)
    site.post("/labels", **site.process.label(295))
    second = site.predict(300)
    served = site.get("/sensors/s/estimates")["estimates"]
    assert [one["value"] for one in served] == [first["value"], second["value"]]


def test_an_export_does_not_double_results_that_were_posted_with_ids(site):
    site.put()
    site.post("/labels", labels=site.process.labels(0, 50))
    site.post("/labels", id="S10", action="retract")
    assert totals(load(site, site.process.csv(60)))[1] == 1
    assert site.counts()["labels"] == 5
