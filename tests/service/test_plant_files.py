"""Grades, composites, analysers, exclusions and specs, in imports and in backtests."""

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pytest

from nowlab.backtest.case import CaseOptions, read_case
from nowlab.backtest.findings import findings_of
from nowlab.backtest.reading import read_data
from nowlab.backtest.report import render_report
from nowlab.backtest.run import run_backtest
from nowlab.backtest.stored import backtest_past
from nowlab.errors import InvalidError
from nowlab.files.table import ReadOptions
from nowlab.messages.previews import OutlineQuery, parsed_exclusion
from nowlab.services.ingest.file_preview import outline_files
from nowlab.services.monitoring.past import read_past
from nowlab_storage.db.database import sqlite_url
from tests.support.graded import ROWS, SPEC, GradedPlant, at, csv
from tests.support.site import Site

PLANT = GradedPlant()
SENSOR = {"inputs": ["top", {"name": "grade", "kind": "category"}], "target": "rvp"}


@pytest.fixture
def site(tmp_path):
    with Site(str(sqlite_url(tmp_path / "nowlab.db"))) as opened:
        yield opened


def send(site, text, path="/sensors/s", **query):
    response = site.http.post(f"{path}/import", content=text, params=query)
    assert response.is_success, response.text
    return response.json()


def results(site, name="s"):
    fields = "id", "time", "end", "arrived", "value", "qualifier", "source"
    labels = site.get(f"/sensors/{name}/labels")["labels"]
    return [[one[field] for field in fields] for one in labels if one["state"] != "retracted"]


def test_exports_read_back_to_the_same_samples_and_results(site):
    for name in "st":
        site.put(name, **SENSOR)
    send(site, PLANT.history(grade=["=A", "2", "", *PLANT.grade[3:]]))
    assert send(site, PLANT.lab_file())["labels"] == len(PLANT.results())
    site.post("/labels", time=at(1), value="<40", id="1")
    site.post("/labels", time=at(2), value=1, id="wrong")
    site.post("/labels", id="wrong", action="retract")
    for kind in ("samples", "labels"):
        export = site.http.get(f"/sensors/s/{kind}", params={"format": "csv"}).text
        send(site, export, "/sensors/t")
        again = send(site, export)
        assert (again["samples"], again["updated_samples"], again["labels"]) == (0, 0, 0)
    assert [row[1] for row in site.rows()[:4]] == ["=A", 2, None, "SUMMER"]
    assert site.rows("/sensors/t") == site.rows()
    assert results(site, "t") == results(site)
    assert results(site)[0][1:3] == [at(0), at(4)]


def test_roles_are_reported_and_set_on_a_route_and_in_a_command(site, run, tmp_path):
    site.put("s", inputs=["top"], target="rvp")
    text = f"time,top,Zq\n{at(0)},1.5,\n{at(1)},1.6,x\n{at(2)},1.7,"
    seen = send(site, text, dry_run=True)
    assert seen["roles"] == {"time": "time", "top": "value", "Zq": "unused"}
    assert "'Zq'" in seen["warnings"][0]

    (path := tmp_path / "plant.csv").write_text(text)
    printed = run("import", str(path), "--sensor", "s", "--roles", "Zq=quality")
    assert "Columns: time (time); top (value); Zq (quality)." in printed
    assert [row[0] for row in site.rows() if row[0]] == [1.5, 1.7]


@pytest.mark.parametrize("extra", [[], ["--dry-run"]])
def test_the_command_doubts_a_column_that_it_makes_an_input_unasked(run, tmp_path, extra):
    rows = (f"{at(n)},1.{n % 7},{24001 + n // 8},5.{n % 9}\n" for n in range(24))
    (path := tmp_path / "plant.csv").write_text("time,top,Zq,rvp\n" + "".join(rows))
    command = "import", str(path), "--target", "rvp", "--method", "linear", *extra
    assert run(*command).count("perhaps no measurements: 'Zq'.") == 1
    assert "perhaps" not in run(*command, "--sensor", "chosen", "--inputs", "top,Zq")


def test_an_asset_keeps_words_as_categories_but_not_those_of_the_lab(site):
    site.put(inputs=["top"], target="rvp", asset="a")
    on_lab_rows = [("AB"[row // 100 % 2] if row % 8 == 0 else "") for row in range(ROWS)]
    lab = [50 + row if row % 8 == 0 else "" for row in range(ROWS)]
    send(site, PLANT.history(rvp=lab, tank=on_lab_rows, comment=PLANT.grade), "/assets/a")
    tags = site.get("/assets/a")["tags"]
    kinds = {tag["name"]: tag.get("kind") for tag in tags if isinstance(tag, dict)}
    assert [name for name in kinds if kinds[name]] == ["grade", "state"]
    assert site.rows("/assets/a")[200][-2:] == ["WINTER", "STOP"]


def test_a_log_of_grades_goes_to_the_stored_samples_and_a_lab_files_grade_does_not(site):
    site.put(**SENSOR)
    log = f"time,grade\n{at(-5)},A\n{at(1.5)},B\n"
    assert "Import the samples first" in site.http.post("/sensors/s/import", content=log).text
    send(site, csv({"time": map(at, range(6)), "top": range(6)}))
    site.post("/samples", samples=[{"time": at(4), "values": {"grade": "C"}}])
    send(site, log)
    send(site, f"time,rvp,grade\n{at(2.5)},50.5,D\n")
    assert [row[1] for row in site.rows()] == ["A", "A", "B", "B", "C", None]


@pytest.mark.parametrize("column", ["start", "end"])
def test_results_that_were_stored_as_spot_samples_are_not_doubled(site, column):
    site.put(**SENSOR)
    text = csv({"start": map(at, (0, 8, 16)), "end": map(at, (8, 16, 24)), "rvp": (1.5, 2.5, 3.5)})
    send(site, text, end_column="none", time_column=column)
    report = send(site, f"{text}{at(24)},{at(32)},4.5\n")
    assert (report["labels"], len(results(site))) == (1, 4)
    assert "has this result already" in report["rejected"][0]


def test_a_spot_sample_that_agrees_by_chance_stops_no_composite(site):
    site.put(**SENSOR)
    send(site, csv({"time": map(at, (8, 16, 24)), "rvp": (1.5, 9, 9)}))
    text = csv({"start": map(at, (0, 8, 16)), "end": map(at, (8, 16, 24)), "rvp": (1.5, 2.5, 3.5)})
    assert send(site, text)["labels"] == 3


def test_a_batch_sensor_takes_no_composites(site):
    site.put(inputs=["top"], target="rvp", batch={})
    send(site, f"batch,start,end,rvp\nB1,{at(0)},{at(8)},1.5\n")
    assert [one[1:3] for one in results(site)] == [[at(0), None]]


def test_a_refused_row_stops_no_other(site):
    site.put(**SENSOR)
    rows = [f"{at(5)},{at(4)},1,lab", f"{at(6)},{at(7)},2,AI1", f"{at(7)},soon,2,lab"]
    rows += [f"{at(8)},{at(9)},3,lab", f"{at(9)},,3,{'A' * 300}"]
    rows += [f"{at(10 + one)},,4,AI{one}" for one in range(12)]
    report = send(site, "\n".join(["start,end,rvp,source", *rows]), source_column="source")
    assert report["labels"] + report["skipped"] == len(rows)
    assert [one[4] for one in results(site)[:2]] == [3, 4]
    assert "analysers" in report["rejected"][-1]


SPARSE = [round(value, 2) if row % 4 == 0 else "" for row, value in enumerate(PLANT.rvp)]


@pytest.mark.parametrize(
    ("grade", "said"),
    [
        (PLANT.grade, "grade is taken as a category"),
        (
            [one if row % 35 == 32 or not row else "" for row, one in enumerate(PLANT.grade)],
            "taken",
        ),
        ([one if row % 4 == 0 else "" for row, one in enumerate(PLANT.grade)], "only on the rows"),
        (np.where(PLANT.grade == "WINTER", "PASS", "FAIL"), "follow from the lab"),
        (np.where(PLANT.rvp > 53, "A", "B"), "follow from the lab"),
    ],
)
def test_only_an_evident_grade_becomes_an_input_by_itself(tmp_path, grade, said):
    (path := tmp_path / "plant.csv").write_text(PLANT.history(grade=grade, rvp=SPARSE))
    load = read_data(path, CaseOptions("rvp"), ReadOptions())
    assert ("grade" in load.inputs, "state" in load.inputs) == ("taken" in said, False)
    assert said in " ".join(load.remarks)
    shown = outline_files(path, None, OutlineQuery()).categories[0]
    assert (shown.name, len(shown.values), shown.doubt is None) == ("grade", 2, "taken" in said)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graded")
    (folder / "plant.csv").write_text(PLANT.history())
    (folder / "lab.csv").write_text(PLANT.lab_file())
    return folder / "plant.csv", folder / "lab.csv"


def options_for(lab, **settings):
    start = datetime.fromisoformat(at(160))
    return CaseOptions("rvp", ["top"], lab, None, timedelta(hours=3), start, settings=settings)


def test_scores_match_a_plain_computation(files):
    inputs = {"ratio": {"formula": "reflux / feed"}, "grade": {"kind": "category"}}
    options = options_for(files[1], inputs=inputs, target={"spec": SPEC}, method="linear")
    options = replace(options, exclusions=[parsed_exclusion(f"{at(178)}/{at(183)}")])
    done = run_backtest(read_case(files[0], options, ReadOptions()))
    lab = [one for one in PLANT.results() if one[3] == "Lab" and not 176 <= one[0] <= 183]
    scored = [one for one in lab if one[0] >= 160]
    windows = [np.arange(start, end + 1) if end else np.array([start]) for start, end, *_ in scored]
    values, scores = np.array([one[2] for one in scored]), done.scores
    estimates = np.array([done.trace.values[rows - 160].mean() for rows in windows])
    np.testing.assert_allclose([scores.reference, scores.estimates], [values, estimates])

    def last_lab(row):
        return [value for start, end, value, _ in lab if (end or start) + 3 <= row][-1]

    held = [np.mean(list(map(last_lab, rows))) for rows in windows]
    np.testing.assert_allclose(scores.baselines["last lab value"], held)
    assert scores.summary.baselines["PLS with bias update"].rmse < 0.2  # it has ratio and grade

    winter = PLANT.grade[[rows[(len(rows) - 1) // 2] for rows in windows]] == "WINTER"
    off, called = (np.where(winter, one < 55, one > 51) for one in (values, np.array(held)))
    calls = scores.summary.baselines["last lab value"].off_spec
    assert (calls.off_spec, calls.missed, calls.false) == (
        off.sum(),
        (off & ~called).sum(),
        (called & ~off).sum(),
    )
    assert calls.false > scores.summary.off_spec.false == 0
    assert np.nanmin(done.trace.off_spec) < 0.05 < 0.95 < np.nanmax(done.trace.off_spec)
    assert f"{off.sum()} were off spec" in scores.summary.verdict
    assert "Off-spec calls" in render_report(findings_of(done), "plant.csv")


def test_a_stored_sensor_is_backtested_as_its_files_are(site, files):
    options = options_for(files[1], method="linear", running="state == 'RUN'", analysers=["AI1"])
    period = parsed_exclusion(f"{at(0)}/{at(150)}/rvp")  # it leaves few results to replay
    options = replace(options, inputs=["top", "grade"], start=None, exclusions=[period])
    case = read_case(files[0], options, ReadOptions())
    site.call("PUT", "/sensors/s", case.settings({}).model_dump(mode="json"))
    for path in files:
        send(site, path.read_text())
    site.call("POST", "/sensors/s/exclusions", period.model_dump(mode="json"))
    stored, expected = backtest_past(read_past(site.service.context, "s")[0]), run_backtest(case)
    np.testing.assert_allclose(stored.trace.values, expected.trace.values, rtol=1e-9)
    assert stored.scores.summary.scored == expected.scores.summary.scored == 9
    assert [one.name for one in stored.sensor.learned.analysers] == ["AI1", "AI2"]


def test_an_analysers_results_come_at_once_and_do_not_move_the_start(files):
    options = replace(options_for(files[1]), start=None)
    case = read_case(files[0], options, ReadOptions())
    delays = {(one.source, (one.arrived - one.last) / 3.6e9) for one in case.load.results}
    assert delays == {("", 3), ("AI2", 0)}
    alone = replace(options, lab_reading=ReadOptions(where="source=Lab"))
    assert read_case(files[0], alone, ReadOptions()).start == case.start


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"inputs": {"ratio": {"formula": "reflux / fed"}}}, "no numeric column 'fed'"),
        ({"inputs": {"twice": {"formula": "2 * grade"}}}, "holds words"),
        ({"inputs": {"twice": {"formula": "2 * rvp"}}}, "target is not known"),
    ],
)
def test_a_formula_that_the_file_cannot_serve_is_refused(files, settings, said):
    with pytest.raises(InvalidError, match=said):
        read_case(files[0], options_for(files[1], **settings), ReadOptions())
