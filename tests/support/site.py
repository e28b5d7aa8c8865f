"""The whole API in this process, with jobs run when the test says so."""

from contextlib import ExitStack
from pathlib import Path

from anyio.from_thread import start_blocking_portal
from fastapi.testclient import TestClient

from nowlab.api.app import create_app
from nowlab.backtest.run import empty_snapshot
from nowlab.services.training.jobs import train_now
from nowlab.settings import Settings
from nowlab_storage.db.database import Database
from tests.support.process import SETTINGS, Process
from tests.support.server import ADMIN_KEY


class Site:
    def __init__(self, database_url, **settings):
        self.database = Database(database_url, durable=False)
        if self.database.is_sqlite and not (file := Path(self.database.url.database)).exists():
            file.write_bytes(empty_snapshot())
        else:
            self.database.migrate()
        self.app = create_app(self.database, Settings(**settings))
        self.service = self.app.state.service
        self.service.keyring.set_up_admin(ADMIN_KEY)
        self._open = ExitStack()
        self._open.callback(self.service.close)
        self._loop = self._open.enter_context(start_blocking_portal())
        self.http = self.connect({"Authorization": f"Bearer {ADMIN_KEY}"})
        self.process = Process()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._open.close()

    def connect(self, headers, **_):
        """Stands in for `httpx.Client`. All requests share one event loop, as in a server."""
        http = TestClient(self.app, headers=headers)
        http.portal = self._loop
        return http

    def call(self, verb, path, body=None, **query):
        response = self.http.request(verb, path, json=body, params=query)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def get(self, path, **query):
        return self.call("GET", path, **query)

    def put(self, name="s", **settings):
        return self.call("PUT", f"/sensors/{name}", SETTINGS | settings)

    def post(self, path, sensor="s", **body):
        return self.call("POST", path, {"sensor": sensor, **body})

    def finish_jobs(self, name="s"):
        train_now(self.database, name)
        assert self.get(f"/sensors/{name}")["pending_jobs"] == 0

    def trained(self, name="s", rows=300, **settings):
        """A sensor with `rows` samples, a result for every tenth, and a model."""
        self.put(name, **settings)
        self.post("/samples", name, samples=self.process.samples(0, rows))
        self.post("/labels", name, labels=self.process.labels(0, rows))
        self.finish_jobs(name)

    def predict(self, row, sensor="s", **fields):
        return self.post("/predict", sensor, **self.process.sample(row) | fields)

    def key(self, role, sensors=None):
        """The headers of a new key."""
        request = {
            "name": f"{role}{len(self.get('/keys')['keys'])}",
            "role": role,
            "sensors": sensors,
        }
        return {"Authorization": f"Bearer {self.call('POST', '/keys', request)['key']}"}

    def audited(self, action):
        return [one for one in self.get("/audit")["entries"] if one["action"] == action]

    def rows(self, path="/sensors/s", **query):
        """The readings of each stored sample."""
        samples = self.get(f"{path}/samples", **query)["samples"]
        return [list(sample["values"].values()) for sample in samples]

    def counts(self, name="s"):
        return self.get(f"/sensors/{name}")["counts"]

    def models(self, name="s", **wanted):
        found = self.get("/models", sensor=name)["models"]
        return [model for model in found if wanted.items() <= model.items()]


def codes(answer):
    return {reason["code"] for reason in answer["reasons"]}
