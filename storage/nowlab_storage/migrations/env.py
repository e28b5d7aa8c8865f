"""Alembic's entry. `Database.migrate` hands it a connection that is in a transaction."""

from alembic import context

from nowlab_storage.db.tables import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    render_as_batch=True,
)
with context.begin_transaction():
    context.run_migrations()
