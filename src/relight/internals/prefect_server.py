"""What makes Prefect's server quicker to start, to keep and to stop."""

import sqlite3
import warnings
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from typing import Any


def poll_rarely() -> None:
    """For a server that only records: its queue of chores is asked eight times a second."""
    from prefect.server.api import background_workers

    workers: Any = background_workers
    minute = timedelta(minutes=1)

    class Worker(workers.Worker):  # type: ignore[misc]
        def __init__(self, docket: Any) -> None:
            super().__init__(docket, minimum_check_interval=minute, scheduling_resolution=minute)

        async def __aexit__(self, *ending: object) -> None:
            await self.docket.add(_wake)()  # It stops only once its wait for a chore is over.
            await super().__aexit__(*ending)

    workers.Worker = Worker


async def _wake() -> None:
    pass


def create_database(path: Path) -> None:
    """Run Prefect's own migrations in memory, in half the time that its async driver takes."""
    import sqlalchemy
    from alembic.operations import Operations
    from alembic.runtime.migration import MigrationContext
    from alembic.script import ScriptDirectory
    from prefect.server.database import provide_database_interface
    from prefect.server.database.alembic_commands import alembic_config

    interface: Any = provide_database_interface()
    scripts = ScriptDirectory.from_config(alembic_config())
    scripts.version_locations = [interface.orm.versions_dir]
    with (
        closing(sqlite3.connect(":memory:")) as memory,
        sqlalchemy.create_engine("sqlite://", creator=lambda: memory).connect() as connection,
        warnings.catch_warnings(action="ignore", category=sqlalchemy.exc.SAWarning),
    ):
        options = {"target_metadata": interface.Base.metadata}
        context = MigrationContext.configure(connection, opts=options)
        with Operations.context(context):
            for revision in reversed(list(scripts.walk_revisions())):
                with context.begin_transaction(_per_migration=True):
                    revision.module.upgrade()
        context.stamp(scripts, "head")
        connection.commit()
        with closing(sqlite3.connect(path)) as file:
            memory.backup(file)  # One transaction, so a kill leaves no part of a schema.
