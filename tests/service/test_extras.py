"""A new sensor's exclusions, fault labels and transfer are made with it, or nothing is."""

import json

import pytest
from sqlalchemy import func, select

from nowlab_storage.db import tables
from tests.support.process import SETTINGS, at

PERIOD = {"start": at(0), "end": at(5), "tag": "TI101"}
FAULT = {"time": at(10), "end": at(12), "fault": "fouling"}


def create(site, headers=None, source=None, **extras):
    """Returns the last event, or the problem."""
    history = site.process.csv(200, every=4).encode()
    source = {"name": "sister", "settings": SETTINGS, "history_bytes": len(history)} | (
        source or {}
    )
    whole = {"exclusions": [PERIOD], "faults": [FAULT]} | extras
    tail = json.dumps({"transfer": {"method": "lle-gfk", "source": source}} | whole).encode()
    head = json.dumps(SETTINGS | {"asset": "column"}).encode() + b"\n"
    answer = site.http.post(
        "/sensors/s",
        content=head + history + history + tail,
        params={"extras_bytes": len(tail)},
        headers=headers,
    )
    return json.loads(answer.text.splitlines()[-1])


def test_all_is_made_together_and_a_retry_finds_it(site):
    for _ in range(2):
        assert create(site, {"Idempotency-Key": "a"})["event"] == "done"
    assert (
        site.counts()["fault_labels"] == len(site.get("/sensors/s/exclusions")["exclusions"]) == 1
    )
    assert site.counts("sister")["labels"] == 50
    assert site.audited("model.requested")[0]["detail"]["source"] == "sister"


@pytest.mark.parametrize(
    ("wrong", "status"),
    [
        ({"exclusions": [PERIOD | {"tag": "typo"}]}, 422),
        ({"faults": [FAULT, {"fault": "no time"}]}, 422),
        ({"source": {"settings": SETTINGS | {"inputs": ["TI101"]}}}, 422),
        ({"source": {"settings": SETTINGS | {"asset": "column"}}}, 422),
        ({"source": {"name": "s"}}, 422),
        ({"source": {"history_bytes": 10**7}}, 422),
        ({"limited": ["s"]}, 403),
    ],
)
def test_one_refusal_leaves_nothing(site, wrong, status):
    headers = site.key("admin", wrong["limited"]) if "limited" in wrong else None
    assert create(site, headers, **({} if headers else wrong))["status"] == status
    with site.database.read() as connection:
        left = (tables.sensors, tables.assets, tables.blocks, tables.results)
        assert not any(connection.scalar(select(func.count()).select_from(one)) for one in left)
