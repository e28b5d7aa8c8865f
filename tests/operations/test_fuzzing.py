"""Whatever is sent, the answer is never a 500."""

import gzip
import json
import math
import os
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nowlab.conversion import times
from nowlab.errors import InvalidError
from nowlab_storage.clock import to_datetime
from tests.operations.processes import Replica
from tests.support.process import TAGS, at
from tests.support.server import ADMIN_KEY

DEPTH = int(os.environ.get("NOWLAB_FUZZ_DEPTH", "1"))  # multiplies the number of examples
one_site = settings(
    max_examples=100 * DEPTH,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)

zones = st.sampled_from(["UTC", "America/New_York", "Australia/Lord_Howe", "Pacific/Apia"])
offsets = st.integers(-1439, 1439).map(lambda minutes: timezone(timedelta(minutes=minutes)))
moments = st.datetimes(timezones=st.none() | offsets)
written_times = st.one_of(
    st.integers(0, 40).map(at),
    moments.map(lambda moment: moment.isoformat()),
    st.sampled_from(["2022-11-06 01:30", "2022-03-13 02:30", "0001-01-01T00:00+23:59", "24:00"]),
)
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just(10**400),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)
lab_texts = st.text("<>≤=-+ .,eE0123456789٣²", max_size=8)
label_fields = {
    "time": written_times,
    "value": st.floats() | lab_texts,
    "id": st.sampled_from(["a", "b", 7]),
    "arrived": written_times,
    "batch": st.sampled_from(["", "L1"]),
    "fault": st.sampled_from(["normal", "trip", "Unknown"]),
    "end": written_times,
    "note": st.text(),
    "action": st.sampled_from(["retract", "restore", "confirm"]),
}
labels = st.one_of(
    *(
        st.fixed_dictionaries(
            {name: label_fields[name] for name in required.split()},
            optional={name: label_fields[name] for name in optional.split()},
        )
        for required, optional in [
            ("time value", "id arrived batch note"),
            ("id value", "batch"),
            ("fault", "time id end batch note"),
            ("action", "id time end batch"),
        ]
    ),
    st.dictionaries(st.sampled_from(sorted(label_fields)), anything | written_times),
)


@given(st.text("0123456789.dhmins -", max_size=45) | st.text())
def test_a_duration_is_refused_or_survives_being_written(text):
    with suppress(ValueError):
        duration = times.parse_duration(text)
        try:
            assert times.parse_duration(times.format_duration(duration)) == duration
        except ValueError as error:
            pytest.fail(f"what was written cannot be read: {error}")


@given(moments, zones.map(ZoneInfo))
def test_a_time_is_refused_or_keeps_its_meaning(moment, zone):
    assert isinstance(times.bound_of(moment, zone, 0), int)
    with suppress(InvalidError):
        instant = to_datetime(times.instant_of(moment, zone, "time"))
        assert instant == moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)


def test_any_labels_are_each_taken_or_named(site):
    site.put(timezone="America/New_York")
    site.post("/samples", samples=[one | {"batch": "L1"} for one in site.process.samples(0, 40)])

    @one_site
    @given(st.lists(labels, min_size=1, max_size=4))
    def post(items):
        answer = site.http.post("/labels", content=json.dumps({"sensor": "s", "labels": items}))
        assert answer.status_code in (200, 422)
        if answer.is_success:
            assert answer.json()["accepted"] + len(answer.json()["rejected"]) == len(items)

    post()
    stored = site.get("/sensors/s/labels")["labels"]
    assert stored
    assert all(math.isfinite(one["value"]) for one in stored)
    site.finish_jobs()


@st.composite
def bodies(draw):
    """A request that may be odd, then perhaps packed, then perhaps damaged."""
    values = st.dictionaries(st.sampled_from(TAGS) | st.text(), anything, max_size=3)
    fields = {"values": values, "time": written_times}
    request = {"sensor": "s"} | draw(st.fixed_dictionaries(fields, optional={"batch": anything}))
    text = json.dumps(draw(st.just(request) | anything))
    content = text.encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))
    packed = draw(st.booleans())
    content = gzip.compress(content, mtime=0) if packed else content
    if draw(st.booleans()):
        cut = draw(st.integers(0, len(content)))
        content = (
            content[:cut] + draw(st.binary(max_size=3)) + content[cut + draw(st.integers(0, 9)) :]
        )
    return content, draw(st.sampled_from(["gzip" if packed else "identity", "GZIP", "br"]))


def test_any_body_is_answered_or_refused(site):
    site.trained()
    seen = set()

    @one_site
    @given(bodies())
    def post(body):
        answer = site.http.post("/predict", content=body[0], headers={"Content-Encoding": body[1]})
        seen.add(answer.status_code)

    post()
    assert seen - {404} == {200, 422}


SENSOR = "debutanizer"  # the one that the document's examples name
SCHEMATHESIS = f"""
[parameters]
"path.sensor" = "{SENSOR}"
"query.sensor" = "{SENSOR}"
"body.sensor" = "{SENSOR}"
"""


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(launcher, site, database_url, tmp_path):
    site.trained(SENSOR)
    with Replica(launcher, tmp_path, database_url=database_url) as server:
        (tmp_path / "schemathesis.toml").write_text(SCHEMATHESIS)
        options = {
            "--header": f"Authorization: Bearer {ADMIN_KEY}",
            "--checks": "not_a_server_error,content_type_conformance,response_schema_conformance",
            "--phases": "examples,fuzzing",
            "--max-examples": str(8 * DEPTH),
            "--seed": "1",
            "--request-timeout": "120",
            "--suppress-health-check": "all",
            # The first would take the sensor from all the others, the second starts a process,
            # and the third rightly answers 503 while no worker is alive.
            "--exclude-name-regex": (
                r"^(DELETE /sensors/\{sensor\}|POST /files/backtest|GET /health/workers)$"
            ),
        }
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
        command += [word for option in options.items() for word in option]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-6000:] + done.stderr
        metrics = server.http.get("/metrics").text
    for route in ("/predict", "/labels", "/sensors/{sensor}/samples"):  # it got past 404 and 422
        assert f'route="{route}",status="200"' in metrics
    assert 'status="500"' not in metrics
