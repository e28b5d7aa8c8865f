"""A change names the state that its author saw, and a creation may be sent again."""

import json
from functools import partial

import pytest

from nowlab.client import ServiceError
from tests.support.control import sqlite_only
from tests.support.history_files import held, history_file
from tests.support.process import SETTINGS, at

LINEAR = SETTINGS | {"method": "linear"}
pytestmark = pytest.mark.filterwarnings("ignore:.*'timeout' argument")


def etag(site, path="/sensors/s"):
    return site.http.get(path).headers["ETag"]


def test_every_change_fails_once_someone_has_decided_otherwise(site):
    site.trained(rows=150, method="linear", adapt="bias", timezone="Asia/Tokyo")
    site.post("/models", method="lwpls")
    site.finish_jobs()
    period = {"start": at(-9), "end": at(-8)}
    excluded = site.call("POST", "/sensors/s/exclusions", period)["id"]
    seen, whole, settings = etag(site), etag(site, "/site"), site.get("/sensors/s")
    site.post("/labels", **site.process.label(145))
    site.finish_jobs()
    assert (etag(site), etag(site, "/site")) == (seen, whole)  # the lab and the worker go on

    [shadow] = site.models(shadow=True)
    site.post("/models/approve", version=shadow["version"])
    before, first = site.get("/audit"), {"sensor": "s", "version": 1}
    changes = [
        *(("POST", f"/models/{move}", first) for move in ("approve", "promote", "pin", "rollback")),
        ("POST", "/models/unpin", {"sensor": "s"}),
        ("POST", "/models/name", first | {"name": "old"}),
        ("POST", "/models", {"sensor": "s", "method": "lwpls"}),
        ("DELETE", "/sensors/s/models/lwpls", None),
        ("POST", "/sensors/s/bias", {"bias": 1}),
        ("POST", "/sensors/s/exclusions", period | {"end": at(-7)}),
        ("DELETE", f"/sensors/s/exclusions/{excluded}", None),
        ("POST", "/labels", {"sensor": "s", **site.process.label(146)}),
        ("PUT", "/sensors/s", settings | {"coverage": 0.8}),
        ("POST", "/sensors/s/rename", {"name": "t"}),
        ("DELETE", "/sensors/s", None),
    ]
    for verb, path, body in changes:
        late = site.http.request(verb, path, json=body, headers={"If-Match": seen})
        assert late.status_code == 412, (path, late.text)
        assert "by admin" in late.text and "JST: version approved" in late.text
        late = site.http.request(verb, path, json=body, params={"based_on": seen.strip('"')})
        assert (late.status_code, late.json()["field"]) == (409, "based_on")
    assert site.http.put("/site", json={}, headers={"If-Match": whole}).status_code == 412
    assert site.get("/audit") == before

    # What has been done already needs no second look, and a proxy may weaken a tag.
    again = {"sensor": "s", "version": shadow["version"]}
    assert site.http.post("/models/approve", json=again, headers={"If-Match": seen}).is_success
    for verb, path, body in changes[5:-2]:
        present = {"If-Match": f'"other", W/{etag(site)}'}
        assert site.http.request(verb, path, json=body, headers=present).is_success, path


@sqlite_only
def test_a_name_that_is_taken_or_freed_and_a_dry_runs_state(site, client, run):
    new, made = {"If-None-Match": "*"}, site.put(asset="column")
    assert (
        site.http.put("/sensors/s", json=LINEAR | {"asset": "column"}, headers=new).status_code
        == 412
    )
    assert site.http.put("/sensors/t", json=LINEAR, headers={"If-Match": "*"}).status_code == 412
    both = site.http.put("/sensors/t?based_on=x", json=LINEAR, headers=new)
    assert (both.status_code, client.find_sensor("t")) == (422, None)
    client.delete_sensor("s", made["etag"])
    seen = etag(site, "/assets/column")
    site.put(asset="column")
    with pytest.raises(ServiceError, match="sensor created"):
        client.delete_sensor("s", made["etag"])  # the same settings, of another sensor

    file = json.dumps({"sensors": {"t": LINEAR}})
    tried = run("site", "set", file, "--dry-run").split()[-1].rstrip(".")
    client.delete_sensor("s")
    client.put_asset("column", {"hold": "1h"})
    with pytest.raises(ServiceError, match="The site was changed since"):
        run("site", "set", file, "--based-on", tried)
    assert site.http.delete("/assets/column", headers={"If-Match": seen}).status_code == 412
    assert client.put_site(
        json.loads(file), based_on=client.put_site(json.loads(file), True).etag
    ).changed


@sqlite_only
@pytest.mark.parametrize("path", ["/sensors/s", "/assets/column"])
def test_an_import_its_undo_and_a_removal_name_a_state_too(site, client, path):
    site.put(asset="column")
    first = client.import_file("s", history_file(site.process, range(20)).encode()).import_id
    seen = etag(site, path)
    site.put(asset="column", timezone="Asia/Tokyo")
    before = held(site)
    changes = [
        ("POST", f"{path}/import", {}, history_file(site.process, range(20, 30))),
        ("DELETE", f"{path}/samples", {"start": at(0), "end": at(4)}, None),
        ("DELETE", f"/imports/{first}", {}, None),
    ]
    for verb, url, query, file in changes:
        send = partial(site.http.request, verb, url, content=file)
        assert send(params=query, headers={"If-Match": seen}).status_code == 412
        assert send(params=query | {"based_on": seen.strip('"')}).status_code == 409
    assert held(site) == before
    for verb, url, query, file in changes:
        present = {"If-Match": etag(site, path)}
        assert site.http.request(verb, url, params=query, content=file, headers=present).is_success
    assert site.counts()["samples"] == 10


def test_a_creation_knows_its_own_retry_from_anothers_name(site, client):
    history = site.process.csv(60).encode()
    made = client.create_sensor("s", LINEAR, history, idempotency_key="a")
    again = client.create_sensor("s", LINEAR, history, idempotency_key="a")
    assert (again.imports, again.sensor.counts) == (made.imports, made.sensor.counts)
    assert len(site.audited("sensor.created")) == 1
    for key, file, why in [("b", history, "exists"), ("a", history[:-99], "another request")]:
        with pytest.raises(ServiceError, match=why):
            client.create_sensor("s", LINEAR, file, idempotency_key=key)
    client.delete_sensor("s")
    site.put()
    with pytest.raises(ServiceError, match="exists"):
        client.create_sensor("s", LINEAR, history, idempotency_key="a")

    lost, kept = (client.create_key("k", "viewer", idempotency_key="c").key for _ in range(2))
    answers = [site.http.get("/me", headers={"Authorization": f"Bearer {x}"}) for x in (lost, kept)]
    assert [one.status_code for one in answers] == [401, 200]
    with pytest.raises(ServiceError, match="is or was named"):
        client.create_key("k", "viewer", idempotency_key="d")
    client.revoke_key("k")
    with pytest.raises(ServiceError, match="is or was named"):
        client.create_key("k", "viewer", idempotency_key="c")
