import pytest

from nowlab_storage.db.database import sqlite_url
from tests.connectors.certificates import make_certificates
from tests.support.site import Site


@pytest.fixture
def lite(tmp_path):
    """A site with the sensor `s`, for what does not depend on the kind of database."""
    with Site(sqlite_url(tmp_path / "nowlab.db")) as site:
        site.put()
        yield site


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("certificates"))
