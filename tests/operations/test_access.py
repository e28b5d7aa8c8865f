"""Every route of the app, with every kind of key. A new route fails here until it is listed."""

import re

import pytest
from fastapi.routing import iter_route_contexts

from nowlab_storage.clock import now
from nowlab_storage.db.database import sqlite_url
from nowlab_storage.historian import fetch_log
from tests.support.process import TAGS, at
from tests.support.site import Site

ROLES = {"gateway", "lab", "viewer", "admin"}
READERS, GATEWAYS, LABS = {"viewer", "lab", "admin"}, {"gateway", "admin"}, {"lab", "admin"}
ADMINS = {"admin"}

# What a key that is limited to another sensor gets:
REFUSED = "403"
FILTERED = "an answer without this sensor, or 403 if the query names it"
UNRELATED = "an answer, since no stored sensor is involved"

PUBLIC = {
    "GET /",
    "GET /console/{name}",
    "GET /docs",
    "GET /openapi.json",
    "GET /static-offline-docs/{path}",
    "GET /health/live",
    "GET /health/ready",
    "GET /health/workers",
}
_IN_A_CHILD = {"POST /files/backtest", "POST /files/screening"}
GUARDED = {
    "POST /predict": (GATEWAYS, REFUSED),
    "POST /samples": (GATEWAYS, REFUSED),
    "POST /diagnose": (GATEWAYS, REFUSED),
    "POST /gateways/kepware": (GATEWAYS, FILTERED),
    "POST /gateways/telegraf": (GATEWAYS, FILTERED),
    "POST /labels": (LABS, REFUSED),
    "POST /labels/match": (LABS, REFUSED),
    "GET /sensors": (ROLES, FILTERED),
    "GET /sensors/{sensor}": (ROLES, REFUSED),
    "PUT /sensors/{sensor}": (ADMINS, REFUSED),
    "DELETE /sensors/{sensor}": (ADMINS, REFUSED),
    "POST /sensors/{sensor}/rename": (ADMINS, REFUSED),
    "GET /site": (READERS, REFUSED),
    "PUT /site": (ADMINS, REFUSED),
    "POST /sensors/{sensor}": (ADMINS, REFUSED),
    "POST /sensors/{sensor}/backtest": (READERS, REFUSED),
    "GET /sensors/{sensor}/screening": (READERS, REFUSED),
    "POST /sensors/{sensor}/remedies": (ADMINS, REFUSED),
    "POST /sensors/{sensor}/import": (ADMINS, REFUSED),
    "GET /sensors/{sensor}/samples": (READERS, REFUSED),
    "DELETE /sensors/{sensor}/samples": (ADMINS, REFUSED),
    "GET /sensors/{sensor}/misdated": (READERS, REFUSED),
    "POST /sensors/{sensor}/misdated/restore": (ADMINS, REFUSED),
    "GET /assets/{asset}/misdated": (READERS, REFUSED),
    "POST /assets/{asset}/misdated/restore": (ADMINS, REFUSED),
    "GET /sensors/{sensor}/labels": (READERS, REFUSED),
    "GET /sensors/{sensor}/faults": (READERS, REFUSED),
    "GET /sensors/{sensor}/estimates": (READERS, REFUSED),
    "GET /sensors/{sensor}/pseudo-labels": (READERS, REFUSED),
    "GET /sensors/{sensor}/report": (READERS, REFUSED),
    "GET /sensors/{sensor}/trend": (READERS, REFUSED),
    "GET /sensors/{sensor}/comparisons": (READERS, REFUSED),
    "GET /sensors/{sensor}/explanation": (READERS, REFUSED),
    "GET /sensors/{sensor}/spectra": (READERS, REFUSED),
    "GET /sensors/{sensor}/models/{method}/jobs/{job}": (READERS, REFUSED),
    "DELETE /sensors/{sensor}/models/{method}": (ADMINS, REFUSED),
    "GET /sensors/{sensor}/gains": (ROLES, REFUSED),
    "GET /sensors/{sensor}/equation": (ROLES, REFUSED),
    "POST /sensors/{sensor}/bias": (ADMINS, REFUSED),
    "POST /what-if": (ROLES, REFUSED),
    "GET /sensors/{sensor}/exclusions": (ROLES, REFUSED),
    "POST /sensors/{sensor}/exclusions": (ADMINS, REFUSED),
    "DELETE /sensors/{sensor}/exclusions/{exclusion}": (ADMINS, REFUSED),
    "GET /imports": (READERS, FILTERED),
    "DELETE /imports/{import_id}": (ADMINS, REFUSED),
    "GET /sources": (ADMINS, UNRELATED),
    "POST /fetches": (ADMINS, REFUSED),
    "GET /fetches": (ADMINS, FILTERED),
    "DELETE /fetches/{fetch_id}": (ADMINS, REFUSED),
    "GET /assets": (ROLES, FILTERED),
    "GET /assets/{asset}": (ROLES, REFUSED),
    "PUT /assets/{asset}": (ADMINS, REFUSED),
    "DELETE /assets/{asset}": (ADMINS, REFUSED),
    "POST /assets/{asset}/import": (ADMINS, REFUSED),
    "GET /assets/{asset}/samples": (READERS, REFUSED),
    "DELETE /assets/{asset}/samples": (ADMINS, REFUSED),
    "GET /methods": (READERS, UNRELATED),
    "GET /models/serving": (READERS, FILTERED),
    "GET /models": (READERS, FILTERED),
    "POST /models": (ADMINS, REFUSED),
    "POST /models/name": (ADMINS, REFUSED),
    "POST /models/{action}": (ADMINS, REFUSED),
    "GET /overview": (READERS, FILTERED),
    "GET /overview/names": (READERS, FILTERED),
    "POST /files/outline": (ADMINS, UNRELATED),
    "POST /files/backtest": (ADMINS, UNRELATED),
    "POST /files/screening": (ADMINS, UNRELATED),
    "GET /me": (ROLES, UNRELATED),
    "GET /keys": (ADMINS, REFUSED),
    "POST /keys": (ADMINS, REFUSED),
    "DELETE /keys/{name}": (ADMINS, REFUSED),
    "GET /connectors": (READERS, REFUSED),
    "DELETE /connectors": (ADMINS, REFUSED),
    "GET /audit": (READERS, FILTERED),
    "GET /metrics": (READERS, FILTERED),
}
SECRET = "secret-unit"
PATH_VALUES = {"method": "tsvr", "job": "1", "action": "pin", "name": "x", "path": "favicon.png"}
PATH_VALUES |= {"exclusion": "1", "import_id": "1", "fetch_id": "1"}
BODIES = {
    "PUT /site": {},
    "POST /sensors/{sensor}/rename": {"name": "own"},
    "PUT /assets/{asset}": {"tags": ["x"]},
    "POST /keys": {"name": "wider", "role": "admin"},
    "POST /gateways/kepware": {"values": [{"id": TAGS[0], "v": 1, "t": 1_710_000_000_000}]},
    "POST /gateways/telegraf": {"metrics": [{"fields": {TAGS[0]: 1}, "timestamp": 1_720_000_000}]},
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(sqlite_url(tmp_path_factory.mktemp("access") / "nowlab.db")) as opened:
        opened.put(SECRET, asset=SECRET)
        opened.http.post(f"/sensors/{SECRET}/import", content=opened.process.csv(1))
        with opened.database.write() as connection:
            fetch_log.add(connection, 1, "historian", now())
        opened.put("own", inputs=["other tag"])
        opened.keys = {role: make_key(opened, f"a {role}", role) for role in ROLES}
        opened.keys["limited"] = make_key(opened, "limited", "admin", sensors=["own"])
        opened.keys["revoked"] = make_key(opened, "revoked", "admin")
        assert send(opened, "GET /me", opened.keys["revoked"]).status_code == 200
        opened.call("DELETE", "/keys/revoked")
        yield opened


def make_key(site, name, role, **more):
    return site.call("POST", "/keys", {"name": name, "role": role, **more})["key"]


def send(site, route, key, sensor="absent", **query):
    verb, path = route.split()
    if verb == "DELETE" and path.endswith("/samples"):
        query |= {"start": at(0), "end": at(1)}
    if route == "DELETE /connectors":
        query |= {"name": "plc"}
    if path.endswith("/misdated/restore"):
        query |= {"shift": "0"}
    request = site.http.build_request(
        verb,
        path.format(sensor=sensor, asset=sensor, **PATH_VALUES),
        json=BODIES.get(route, {"sensor": sensor}) if verb in ("POST", "PUT") else None,
        # A method that does not exist spares the backtest its process.
        params=query | ({"method": "none"} if route in _IN_A_CHILD else {}),
        headers={"Authorization": f"Bearer {key}"},
    )
    if key is None:
        del request.headers["Authorization"]
    return site.http.send(request)


def test_the_tables_list_every_route(site):
    found = {
        f"{verb} {route.path_format}"
        for route in iter_route_contexts(site.app.routes)
        for verb in (route.methods or {"GET"}) - {"HEAD"}
    }
    assert found == PUBLIC | set(GUARDED)


@pytest.mark.parametrize("route", sorted(PUBLIC))
def test_public_routes_need_no_key_and_name_no_sensor(site, route):
    answer = send(site, route, None)
    assert answer.status_code not in (401, 403, 500)
    assert SECRET.encode() not in answer.content


@pytest.mark.parametrize("route", GUARDED)
def test_only_the_listed_roles_get_in(site, route):
    for key in (None, "", "nl_unknown", site.keys["revoked"]):
        answer = send(site, route, key, SECRET)
        assert (answer.status_code, answer.headers["www-authenticate"]) == (401, "Bearer")
    statuses = {role: send(site, route, site.keys[role]).status_code for role in ROLES}
    assert {role for role, status in statuses.items() if status != 403} == GUARDED[route][0]
    assert not {401, 500} & set(statuses.values())


@pytest.mark.parametrize("route", GUARDED)
def test_a_key_for_another_sensor_neither_sees_nor_changes_this_one(site, route):
    before, key, expected = site.get(f"/sensors/{SECRET}"), site.keys["limited"], GUARDED[route][1]
    answer = send(site, route, key, SECRET)
    assert (answer.status_code == 403) == (expected == REFUSED)
    if expected == FILTERED:
        assert answer.status_code == 200
        assert SECRET not in answer.text
        verb, path = route.split()
        headers = {"Authorization": f"Bearer {key}"}
        named = site.http.request(verb, path, params={"sensor": SECRET}, json={}, headers=headers)
        assert named.status_code == 403
    assert site.get(f"/sensors/{SECRET}") == before
    if expected == FILTERED:
        assert SECRET in send(site, route, site.keys["admin"], SECRET).text


def test_a_limited_key_uses_its_own_sensor_but_cannot_transfer_from_another(site):
    headers = {"Authorization": f"Bearer {site.keys['limited']}"}
    sample = {"sensor": "own", "time": at(0), "values": {"other tag": 1}}
    assert site.http.post("/predict", json=sample, headers=headers).status_code == 200
    transfer = {"sensor": "own", "method": "lle-gfk", "source": SECRET}
    assert site.http.post("/models", json=transfer, headers=headers).status_code == 403


def test_the_openapi_document_tells_the_same_roles(site):
    documented = {
        f"{verb.upper()} {path}": set(operation["x-roles"])
        for path, operations in site.get("/openapi.json")["paths"].items()
        for verb, operation in operations.items()
        if not path.startswith("/health/")
    }
    assert documented == {route: roles for route, (roles, _) in GUARDED.items()}


def test_no_key_is_stored_or_listed(site, tmp_path_factory):
    folder = next(tmp_path_factory.getbasetemp().glob("access*"))
    stored = b"".join(file.read_bytes() for file in folder.iterdir())
    shown = site.http.get("/keys").content + site.http.get("/audit").content
    assert b"limited" in stored
    assert not re.search(rb"nl_[\w-]{43}", stored + shown)


def test_a_key_loses_a_deleted_sensor_and_is_revoked_with_its_last(site):
    def key(name, *sensors):
        made = site.call("POST", "/keys", {"name": name, "role": "viewer", "sensors": sensors})
        return {"Authorization": f"Bearer {made['key']}"}

    def answers(headers):
        return [site.http.get(f"/sensors/{name}", headers=headers).status_code for name in "st"]

    site.put()
    only, both = key("only", "s"), key("both", "s", "t")  # before t exists
    site.put("t")
    assert (answers(only), answers(both)) == ([200, 403], [200, 200])
    site.call("DELETE", "/sensors/s")
    site.put()
    assert (answers(only), answers(both)) == ([401, 401], [403, 200])
