"""The PI Web API connector, against a server that is written from AVEVA's reference."""

import ssl
import time
from datetime import UTC, datetime

import numpy as np
import pytest

from nowlab.connectors.pi import readings as pi_readings
from nowlab.connectors.pi.client import PiClient
from nowlab.connectors.pi.outputs import PointWriter
from nowlab.connectors.settings import read_settings
from nowlab.services.serving.outputs import no_output
from nowlab.services.sources import fetching, polling
from nowlab.services.sources.contract import SourceAwayError, SourceError
from nowlab_models.reasons import Code
from nowlab_storage.clock import SECOND
from tests.connectors.pi_server import PASSWORD, USER, PiServer, system_state
from tests.connectors.polled import Polled, iso, minutes_ago, stored_rows
from tests.connectors.running import audited, connectors, soon, train_up_to_now
from tests.support.process import TAGS


def seconds(minutes):
    return minutes_ago(minutes).timestamp()


def settings(pi, rest=""):
    return f'[pi]\nurl = "{pi.url}"\nusername = "{USER}"\npassword = "{PASSWORD}"\n{rest}'


def column(site, at, first, last):
    rows = stored_rows(site)
    return [rows[iso(minutes_ago(minutes))][at] for minutes in range(first, last - 1, -1)]


@pytest.fixture
def pi():
    with PiServer() as server:
        server.tags = [server.point(tag) for tag in TAGS]
        yield server


@pytest.fixture
def polled(quick, pi, tmp_path):
    return lambda rest="": Polled(quick, tmp_path, settings(pi, rest))


def test_history_follows_the_lines_between_values_however_they_are_paged(quick, pi, polled):
    rng, grid = np.random.default_rng(0), np.array([seconds(n) for n in range(300, 99, -1)])
    expected = []
    for point, count in zip(pi.tags, (700, 40, 2), strict=True):
        times = np.sort(
            [grid[0] - 5, *rng.uniform(grid[0], grid[-1], count).round(3), grid[-1] + 5]
        )
        values = rng.normal(size=len(times))
        for at, value in zip(times.tolist(), values.tolist(), strict=True):
            point.add(at, value)
        expected.append(np.interp(grid, times, values))
    historian = polled("max_count = 100")
    quick.post("/fetches", start=iso(minutes_ago(300)), end=iso(minutes_ago(99)))
    historian.fetch_piece()
    np.testing.assert_allclose(list(stored_rows(quick).values()), np.transpose(expected), atol=1e-6)
    assert sum(path == "streamsets/recorded" for _, path, _ in pi.requests) > 7


@pytest.mark.parametrize(("option", "substituted"), [("", None), ("use_substituted = true", 5)])
def test_only_a_value_that_is_good_in_every_way_is_a_reading(
    quick, pi, polled, option, substituted
):
    mode = r"\\AF\Plant\Unit3|Mode"
    inputs = [TAGS[0], {"name": "mode", "address": mode, "kind": "category"}, "pump", TAGS[1]]
    quick.put(inputs=inputs, hold="3min")
    values = [
        (1.0, {}),
        (system_state("I/O Timeout"), {}),
        (3, {}),
        (4.0, {"Questionable": True}),
        (5.0, {"Substituted": True}),
        (6.0, {"Good": False}),
        ({"Errors": ["[-11059] No Good Data For Calculation"]}, {}),
        (system_state("Shutdown"), {"Good": True}),
        (9.0, {}),
    ]
    for minutes, (value, flags) in zip(range(20, 11, -1), values, strict=True):
        pi.tags[0].add(seconds(minutes), value, **flags)
    for point in pi.point(mode, "EnumerationValue"), pi.point("pump", "Digital"):
        point.add(seconds(20), {"Name": "RUN", "Value": 1, "IsSystem": False})
        point.add(seconds(18), {"Name": "STOP", "Value": 0, "IsSystem": False})
    pi.tags[1].step = True
    for minutes, value in {20: 1.0, 18: 2.0}.items():
        pi.tags[1].add(seconds(minutes), value)
    historian = polled(option)
    historian.poll()
    assert column(quick, 0, 20, 12) == [1, None, 3, None, substituted, None, None, None, 9]
    assert [column(quick, at, 20, 18) for at in (1, 2, 3)] == [
        ["RUN", "RUN", "STOP"],
        [1, 1, 0],
        [1, 1, 2],
    ]
    assert column(quick, 0, 2, 1) == [None, None]  # its interface has been silent for too long
    assert historian.bad_rows.total() == (3 if substituted is None else 2)


def test_a_value_that_comes_late_fills_its_blank_and_changes_no_reading(quick, pi, polled):
    pi.tags[0].add(seconds(5), 1.0)
    pi.tags[1].add(seconds(5), system_state("I/O Timeout"))
    pi.tags[2].add(seconds(5), 3.0)
    polled().poll()
    pi.tags[0].add(seconds(0), 6.0)
    pi.tags[1].add(seconds(3), 2.0)
    polled().poll()
    assert (column(quick, 0, 5, 2), column(quick, 1, 5, 2)) == ([1] * 4, [None, None, 2, 2])
    quick.service.context.incidents.flush()
    assert not quick.audited("samples.conflict")


def test_an_error_inside_a_success_loses_nothing(quick, pi, polled):
    del pi.points[next(iter(pi.points))]
    for point in pi.tags:
        point.add(seconds(5), 1.0)
    historian, pi.web_exception = polled(), True
    with pytest.raises(SourceError, match=r"got 200\. Error occurred during writing"):
        historian.poll()
    pi.web_exception = False
    pi.tags[1].read_error = pi.tags[2].read_error = "[-10722] Timeout on PI RPC"
    with pytest.raises(SourceError, match="No point can be read"):
        historian.poll()
    pi.tags[2].read_error = None
    historian.poll()
    assert stored_rows(quick)[iso(minutes_ago(5))] == [None, None, 1]
    assert list(historian.bad_rows) == ["FI102: [-10722] Timeout on PI RPC"]
    assert [one[:40] for one in historian.problems] == ["TI101 was not found. PI Point not found "]
    pi.tags[1].read_error = None
    historian.poll()
    assert stored_rows(quick)[iso(minutes_ago(5))] == [None, 1, 1]


def test_a_fetch_waits_while_none_of_its_points_can_be_looked_up(quick, pi, polled):
    for point in pi.tags:
        for minutes in range(3000, 0, -100):
            point.add(seconds(minutes), 1.0)
    historian = polled()
    quick.post("/fetches", start=iso(minutes_ago(3000)), end=iso(minutes_ago(1000)))
    historian.fetch_piece()
    points, pi.points = pi.points, {}  # as when the Data Archive is away
    with pytest.raises(SourceError, match="not found"):
        polled().fetch_piece()
    pi.points = points
    polled().fetch_piece()
    assert len(stored_rows(quick)) == 2000


@pytest.mark.parametrize("fault", ["error", "not found"])
@pytest.mark.parametrize("recovers", [True, False])
def test_a_fetch_waits_for_one_point_and_names_the_hole_if_it_gives_up(
    quick, pi, polled, monkeypatch, fault, recovers
):
    for point in pi.tags:
        for minutes in range(1700, 0, -100):
            point.add(seconds(minutes), 1.0)
    first = polled()
    quick.post("/fetches", start=iso(minutes_ago(1600)), end=iso(minutes_ago(100)))
    first.fetch_piece()
    points, historian = dict(pi.points), polled()
    if fault == "error":
        pi.tags[1].read_error = "[-10722] Timeout on PI RPC"
    else:
        pi.points = {path: one for path, one in points.items() if one is not pi.tags[1]}
    with pytest.raises(SourceError, match="FI102 cannot be read, so the fetch waits"):
        historian.fetch_piece()
    if recovers:
        pi.tags[1].read_error, pi.points, historian = None, points, polled()
    else:
        monkeypatch.setattr(fetching, "PATIENCE_SECONDS", 0)
    historian.fetch_piece()
    fetch = quick.get("/fetches")["fetches"][0]
    hole = f"FI102 could not be read from {iso(minutes_ago(160))} to {iso(minutes_ago(100))}."
    assert (fetch["state"], hole in " ".join(fetch["bad_rows"])) == ("done", not recovers)
    assert (column(quick, 0, 101, 101), column(quick, 1, 101, 101) == [1]) == ([1], recovers)


@pytest.mark.parametrize("fault", ["error", "not found"])
@pytest.mark.parametrize("backlog", ["polled", "fetched as a gap"])
def test_the_hole_that_one_point_leaves_in_live_samples_is_filled_when_it_is_back(
    quick, pi, polled, monkeypatch, fault, backlog
):
    for point in pi.tags:
        for minutes in range(70, -1, -1):
            point.add(seconds(minutes), float(minutes))
    start = f'start = "{iso(minutes_ago(60))}"'
    with monkeypatch.context() as earlier:
        earlier.setattr(pi_readings, "now", lambda: round(seconds(50) * SECOND))
        polled(start).poll()
    if backlog != "polled":
        monkeypatch.setattr(polling, "LIVE_READINGS", 10)
    points = dict(pi.points)
    if fault == "error":
        pi.tags[1].read_error = "[-10722] Timeout on PI RPC"
    else:
        pi.points = {path: one for path, one in points.items() if one is not pi.tags[1]}
    polled(start).catch_up()
    expected = list(range(46, 1, -1))  # before that, the last live value stands for three intervals
    assert (column(quick, 0, 46, 2), column(quick, 1, 46, 20)) == (expected, [None] * 27)
    pi.tags[1].read_error, pi.points = None, points
    monkeypatch.undo()
    for _ in range(2):
        polled(start).catch_up()
    assert [column(quick, at, 46, 2) for at in range(3)] == [expected] * 3
    assert [one["state"] for one in quick.get("/fetches")["fetches"]] == ["done"]


def test_an_error_that_the_overlap_covers_needs_no_fetch(quick, pi, polled):
    for point in pi.tags:
        point.add(seconds(5), 1.0)
    historian = polled()
    for error in (None, "[-10722] Timeout on PI RPC", None):
        pi.tags[1].read_error = error
        historian.poll()
    assert quick.get("/fetches")["fetches"] == []


def test_trouble_with_the_server_is_named_without_the_password(quick, pi, polled, tmp_path):
    wrong = Polled(quick, tmp_path, settings(pi).replace(PASSWORD, "hunter2"))
    with pytest.raises(SourceError, match=r"got 401\. Check the user"):
        wrong.poll()
    pi.archives.append("PISRV2")
    with pytest.raises(SourceError, match=r"key server\. It lists PISRV1, PISRV2"):
        polled().poll()
    historian = polled('server = "pisrv1"')
    historian.poll()
    pi.point(TAGS[0]).add(seconds(1), 7.0)  # deleted and made again, so its id is another
    with pytest.raises(SourceError, match="got 404"):
        historian.poll()
    assert historian.poll() > 0
    pi.stop()
    with pytest.raises(SourceAwayError):
        historian.poll()
    pi.start()


def test_each_point_gets_the_estimates_quality(pi, tmp_path):
    (file := tmp_path / "connectors.toml").write_text(settings(pi))
    points = [pi.point("EST"), pi.point("BIAS"), pi.point("ST", "Int16")]
    client = PiClient(read_settings(file).pi[0], ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    writer = PointWriter(client, {"value": "EST", "bias": "BIAS", "status": "ST"}, 0)
    bad = no_output("s", Code.STALE, "There is no estimate.")
    good = bad.model_copy(update={"time": minutes_ago(3), "status": "good", "value": 4.5})
    uncertain = good.model_copy(update={"time": minutes_ago(2), "status": "uncertain", "bias": 1.0})

    def after(output):
        problems = writer.write(output)
        return [(one.snapshot["Value"], one.snapshot["Questionable"]) for one in points], problems

    none = system_state("Bad"), False
    assert after(good) == ([(4.5, False), none, (2, False)], [])
    assert (points[0].snapshot["Timestamp"], writer.is_due(good)) == (iso(good.time), False)
    assert after(uncertain) == ([(4.5, True), (1.0, True), (1, False)], [])
    assert after(bad) == ([none, none, (0, False)], [])
    assert after(uncertain)[0][2] == (1, False)  # although its sample is older than the last write
    points[1].write_error = "[-10401] No Write Access"
    refusal = "BIAS was not written. [-10401] No Write Access"
    assert after(good) == ([none, (1.0, True), (0, False)], [refusal])
    assert writer.is_due(good)
    assert not any(one["Substituted"] for _, one in points[0].values)


def test_it_estimates_live_leaves_no_gap_after_an_outage_and_ends_bad(quick, pi, tmp_path):
    readings = train_up_to_now(quick, method="linear")
    quick.post("/samples", samples=[{"time": iso(datetime.now(UTC)), "values": readings}])
    for point in pi.tags:
        point.add(time.time(), readings[point.name])
    value, status = pi.point("EST"), pi.point("EST.ST", "String")
    rest = 'interval = "250ms"\nmax_age = "30s"\noutputs.s = {value = "EST", status = "EST.ST"}'
    with connectors(quick, tmp_path, settings(pi, rest)):
        written = soon(lambda: [one for _, one in value.values if one["Good"]])[0]
        served = quick.get("/sensors/s/estimates", limit=10_000)["estimates"]
        assert written["Value"] in [one["value"] for one in served]
        pi.stop()
        soon(lambda: audited(quick, "connector.lost", sensor="s"))
        back = time.time()
        pi.start()
        soon(lambda: value.snapshot["Good"] and value.values[-1][0] > back + 0.5)
    assert (status.snapshot["Value"], value.snapshot["Value"]) == ("bad", system_state("Bad"))
    assert audited(quick, "connector.gap", sensor="s")
    live = [datetime.fromisoformat(at).timestamp() for at in stored_rows(quick)][301:]
    assert set(np.diff(live).round(3)) == {0.25}
