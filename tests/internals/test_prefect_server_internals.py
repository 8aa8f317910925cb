"""Each of these fails if Prefect changes something in its server that Relight reaches into."""

import asyncio
import inspect
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from relight.internals import prefect_server as internals


def test_a_server_that_only_records_polls_rarely_and_stops_between_polls(monkeypatch):
    from docket import Docket
    from prefect.server.api import background_workers

    monkeypatch.setattr(background_workers, "Worker", background_workers.Worker)  # To undo it.
    internals.poll_rarely()
    assert "Worker(docket)" in inspect.getsource(background_workers.background_worker)

    async def start_and_stop():
        async with Docket(url="memory://rare") as docket:
            async with background_workers.Worker(docket) as worker:
                working = asyncio.create_task(worker.run_forever())
                await asyncio.sleep(0.5)
                working.cancel()
            return worker.minimum_check_interval.seconds, worker.scheduling_resolution.seconds

    async def within_half_a_poll():
        done, _ = await asyncio.wait([asyncio.create_task(start_and_stop())], timeout=30)
        return [each.result() for each in done]

    assert asyncio.run(within_half_a_poll()) == [(60, 60)]


def contents(path):
    """Alembic writes a table's constraints in no fixed order."""
    with closing(sqlite3.connect(path)) as database:
        return sorted(
            sorted(line.strip(" \t,") for line in statement.splitlines())
            for statement in database.iterdump()
        )


@pytest.mark.slow
def test_a_new_database_is_the_one_that_prefect_would_make(tmp_path):
    code = f"""
import asyncio
from prefect.server.database import provide_database_interface
from relight.internals.prefect_server import create_database
create_database({str(tmp_path / "ours.db")!r})
asyncio.run(provide_database_interface().create_db())
"""
    env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    subprocess.run([sys.executable, "-c", code], env=env | {"PREFECT_HOME": tmp_path}, check=True)
    assert contents(tmp_path / "ours.db") == contents(tmp_path / "prefect.db")
