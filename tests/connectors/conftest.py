import pytest

from nowlab_storage.db.database import sqlite_url
from tests.connectors.certificates import make_certificates
from tests.connectors.mosquitto import Mosquitto
from tests.connectors.polled import PlantDatabase, Polled
from tests.support.site import Site


@pytest.fixture
def lite(tmp_path):
    """A site with the sensor `s`, for what does not depend on the kind of database."""
    with Site(sqlite_url(tmp_path / "nowlab.db")) as site:
        site.put()
        yield site


@pytest.fixture(scope="module")
def module_site(tmp_path_factory):
    with Site(sqlite_url(tmp_path_factory.mktemp("site") / "nowlab.db")) as site:
        yield site


@pytest.fixture
def quick(module_site):
    """Like `lite`, but only the sensor `s` is new, which is quicker."""
    module_site.put()
    yield module_site
    module_site.call("DELETE", "/sensors/s")


@pytest.fixture
def broker(tmp_path, certificates):
    with Mosquitto(tmp_path, certificates) as running:
        yield running


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def plant(tmp_path):
    """A LIMS and a historian in SQLite, which holds times as text."""
    return PlantDatabase(f"sqlite:///{tmp_path}/plant.db")


@pytest.fixture
def polled(quick, plant, tmp_path):
    """Makes a connector of `plant`, from the rest of its settings."""
    return lambda rest: Polled(quick, tmp_path, f'[sql]\nurl = "{plant.url}"\n{rest}')
