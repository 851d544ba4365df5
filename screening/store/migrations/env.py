"""Alembic's entry point. `Database` supplies the connection and its transaction."""

from alembic import context

from screening.store import access_tables, review_tables  # noqa: F401
from screening.store.tables import Base

context.configure(connection=context.config.attributes["connection"], target_metadata=Base.metadata)
context.run_migrations()
