from nowlab_storage.db import leases
from nowlab_storage.db.database import Database


def test_one_holder_has_a_lease_until_it_ends_or_is_released(database_url):
    database = Database(database_url, durable=False)
    database.migrate()
    with database.write() as connection:
        assert leases.acquire(connection, "writer", "a", 60)
        assert not leases.acquire(connection, "writer", "b", 60)
        assert leases.acquire(connection, "writer", "a", -1)
        assert leases.acquire(connection, "writer", "b", 60)
        leases.release(connection, "writer", "a")
        assert not leases.acquire(connection, "writer", "a", 60)
        leases.release(connection, "writer", "b")
        assert leases.acquire(connection, "writer", "a", 60)
    database.close()
