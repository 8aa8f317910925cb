"""`relight up`: keep a server and a runner going, and leave nothing behind when stopped."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from relight.cluster.process_group import ProcessGroup
from relight.core.errors import InputError
from relight.core.job import Job
from relight.core.job_file import load_job
from relight.core.redact import redact
from relight.flows import server
from relight.flows.launch import CLIENT_RETRIES, prefect_session
from relight.flows.night import check_nightly
from relight.store.folder import Folder
from relight.store.home import relight_home
from relight.store.registry import registered_name

PORT = 4200
STOP_SECONDS = 60.0
RESTART_SECONDS = 2.0
LOG_BYTES = 2**24
_PASSWORDS = ("PREFECT_SERVER_API_AUTH_STRING", "PREFECT_API_AUTH_STRING")

Say = Callable[[str], None]


def serve(paths: Sequence[str], *, port: int | None, notify: str | None, say: Say) -> None:
    """Returns after Ctrl-C, SIGTERM or SIGHUP."""
    jobs = _load(paths)
    if password := next(filter(None, map(os.environ.get, _PASSWORDS)), None):
        for name in _PASSWORDS:
            os.environ[name] = os.environ.get(name) or password
    for name, value in server.NO_TELEMETRY.items():
        os.environ.setdefault(name, value)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, signal.default_int_handler)
        api = stack.enter_context(_Api(port))
        api.connect()
        ids = _register(jobs, notify, say)
        say(redact(f"Ready: the UI is at {api.url.removesuffix('/api')}. Ctrl-C stops it."))
        while True:
            with _runner(ids, api.url) as runner:
                while runner.poll() is None:
                    if api.revive():
                        say("Prefect's server had stopped, and was started again.")
                    time.sleep(1)
            say(f"The runner stopped, and starts again. Its log is {_log()}.")
            time.sleep(RESTART_SECONDS)


class _Api(ExitStack):
    """The configured server, or that of another `relight up`, or else one of our own."""

    url = ""
    _configured = False

    def __init__(self, port: int | None) -> None:
        super().__init__()
        if port is not None and not 0 <= port < 2**16:
            raise InputError(f"--port: {port} is not a port.")
        self._port = PORT if port is None else port

    def connect(self) -> None:
        from prefect.settings import get_current_settings

        self._configured = bool(configured := get_current_settings().api.url)
        self.url = configured or server.announced_server() or ""
        if self.url:
            self._port = urlsplit(self.url).port or self._port
        elif self._port and server.is_listening(self._port):
            raise InputError(
                f"Port {self._port} is in use. Choose another with --port, or set "
                "PREFECT_API_URL if that is a Prefect server to use."
            )
        else:
            self._start()

    def revive(self) -> bool:
        if self._configured or server.is_listening(self._port):
            return False
        self.close()
        self._start()
        return True

    def _start(self) -> None:
        meanwhile = ["relight.deployments.catalog"]
        started = server.start_server(port=self._port, full=True, meanwhile=meanwhile)
        self.url = self.enter_context(started)
        self._port = urlsplit(self.url).port or self._port
        note = server.announcement_file()
        Folder(note.parent).write(note.name, json.dumps({"url": self.url}))
        self.callback(note.unlink, missing_ok=True)


def _load(paths: Sequence[str]) -> dict[Path, Job]:
    jobs: dict[Path, Job] = {}
    named: dict[str, Path] = {}
    for path in (Path(each).expanduser().absolute() for each in paths):
        try:
            check_nightly(job := load_job(path))
        except InputError as error:
            raise InputError(
                str(error) if str(path) in str(error) else f"{path}: {error}"
            ) from None
        if (other := named.setdefault(registered_name(job.name), path)) != path:
            raise InputError(f"{other} and {path} are both named {job.name!r}. Rename one.")
        jobs[path] = job
    return jobs


def _register(jobs: dict[Path, Job], notify: str | None, say: Say) -> list[str]:
    from prefect.client.orchestration import get_client
    from prefect.client.schemas.schedules import CronSchedule

    from relight.deployments import automations, catalog

    ids = []
    with prefect_session(meanwhile=[]), get_client(sync_client=True) as client:
        automations.install(client, notify)
        for deployment in catalog.deployments(jobs):
            ids.append(catalog.register(client, deployment))
            stored = client.read_deployment(ids[-1])
            when = [
                f"{each.schedule.cron} ({each.schedule.timezone})"
                if isinstance(each.schedule, CronSchedule)
                else "on a schedule"
                for each in stored.schedules
                if each.active and not stored.paused
            ]
            say(f"{deployment.full_name:<32}{', '.join(when) or 'when asked'}")
    return list(map(str, ids))


@contextmanager
def _runner(ids: list[str], url: str) -> Iterator["subprocess.Popen[bytes]"]:
    """Its runs are in its process group, so they end with it however it ends."""
    from prefect.settings import temporary_settings

    from relight.deployments.automations import HEARTBEAT_SECONDS
    from relight.flows.record.settle import crash_killed_run

    defaults = {
        "PREFECT_CLIENT_MAX_RETRIES": str(CLIENT_RETRIES),
        "PREFECT_RUNNER_POLL_FREQUENCY": "3",
        "PREFECT_FLOWS_HEARTBEAT_FREQUENCY": str(HEARTBEAT_SECONDS),
    }
    env = defaults | dict(os.environ) | {"PREFECT_API_URL": url, "PYTHONSAFEPATH": "1"}
    log = _log()
    log.parent.mkdir(parents=True, exist_ok=True)
    if log.exists() and log.stat().st_size > LOG_BYTES:
        log.replace(log.with_suffix(".old.log"))
    command = [sys.executable, "-m", "relight.deployments.runner", *ids]
    with ProcessGroup(command, env=env, log=log, grace=20) as group:
        try:
            yield group.process
        finally:
            runs = _flow_runs(group)
            group.process.terminate()  # It cancels its runs.
            with suppress(subprocess.TimeoutExpired):
                group.process.wait(STOP_SECONDS)
            group.end()
            with temporary_settings({"api.url": url}):
                for run in runs:
                    crash_killed_run(run)


def _flow_runs(group: ProcessGroup) -> set[str]:
    found = set()
    for pid in group.members():
        with suppress(psutil.Error, KeyError):
            found.add(psutil.Process(pid).environ()["PREFECT__FLOW_RUN_ID"])
    return found


def _log() -> Path:
    return relight_home() / "runner.log"
