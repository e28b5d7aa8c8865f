import re
from dataclasses import replace
from datetime import timedelta
from html import escape

import numpy as np
import pytest

from nowlab.backtest.case import CaseOptions, read_case
from nowlab.backtest.findings import BUCKETS, findings_of
from nowlab.backtest.play import EstimateSeries
from nowlab.backtest.report import render_report
from nowlab.backtest.run import run_backtest
from nowlab.files.table import ReadOptions
from nowlab_storage.clock import SECOND
from tests.support.process import Process

TAG, TARGET = "<script>TI101", "<b>quality"


@pytest.fixture(scope="module")
def backtest(tmp_path_factory):
    process, file = Process(), tmp_path_factory.mktemp("report") / "history.csv"
    process.values[:, 2] = 5.0
    file.write_text(process.csv(300).replace("TI101", TAG).replace("quality", TARGET))
    options = CaseOptions(TARGET, lab_delay=timedelta(minutes=5))
    return run_backtest(read_case(file, options, ReadOptions()), {"method": "lwpls"})


def test_it_says_what_the_backtest_found(backtest):
    report, summary = render_report(findings_of(backtest), "history.csv"), backtest.scores.summary
    leader = backtest.sensor.learned.tags[0]
    assert summary.verdict in report
    assert f"held {summary.coverage:.0%}" in report
    for name, score in {"(lwpls)": summary, **summary.baselines}.items():
        assert f"{name}</td><td>{score.rmse:#.3g}</td>" in report
    assert f"<td>{escape(leader.tag)}</td><td>{leader.importance:.0%}</td>" in report
    assert "PI103 never changes." in report
    assert report.count("<circle") == 2 * summary.scored  # in the trend and the parity plot


def test_it_stands_alone_and_names_stay_text(backtest, browser, tmp_path):
    report = render_report(findings_of(backtest), "<i>history.csv")
    assert not re.search(r"<(script|link|img|b|i)\b|https?:|url\(", report)
    (tmp_path / "report.html").write_text(report, "utf-8")
    with browser.new_page() as page:
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda line: complaints.append(line.text))
        page.goto((tmp_path / "report.html").as_uri())
        assert page.locator("h1").inner_text() == f"Backtest of {TARGET}"
        assert page.locator("polyline").first.bounding_box()["width"] > 500
        assert (requests, complaints) == ([page.url], [])


def test_a_long_backtest_stays_small_and_keeps_its_worst_moments(backtest):
    count = 200_000
    times = backtest.trace.times[0] + np.arange(count) * 60 * SECOND
    values, statuses = 20 + np.sin(np.arange(count)), np.full(count, "good", object)
    values[77_777], statuses[99_999] = 500, "bad"
    trace = EstimateSeries(times, values, values - 1, values + 1, values * np.nan, statuses, {})
    scored = {"reference": np.full(count, 20.0), "estimates": values, "statuses": statuses}
    scored["spans"] = np.zeros(count, int)
    scores = replace(backtest.scores, times=times, lower=trace.lower, upper=trace.upper, **scored)
    findings = findings_of(replace(backtest, trace=trace, scores=scores))
    served = findings.trend.estimates
    assert len(served.times) <= BUCKETS
    assert (max(served.high), served.status.count("bad")) == (500, 1)
    assert max(pair.estimate for pair in findings.pairs) == 500
    assert len(render_report(findings, "year.csv")) < 200_000
