"""`relight`: parse the command line, run the command, and turn errors into exit codes."""

import argparse
import atexit
import os
import select
import signal
import sys
import time
import traceback
from collections.abc import Sequence
from contextlib import nullcontext
from pkgutil import resolve_name
from types import FrameType

from relight.cli.arguments import build_parser
from relight.cli.requeue import TRY_AGAIN, requeue_job
from relight.core import preemption
from relight.core.startup import relax_collector
from relight.supervisor.server.child import head_start

FAILED, BAD_INPUT = 1, 2
INSIST_SECONDS = 20.0
"""After this long, another Ctrl-C cuts the tidying short."""
_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_RESUMING = ("jobs:run", "nightly:retrain", "script:execute")
_SUPERVISING = (*_RESUMING, "jobs:demo", "jobs:predict")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    relax_collector()
    stop = _Stop()
    for each in _STOPPING:
        if each == signal.SIGTERM or signal.getsignal(each) != signal.SIG_IGN:  # nohup wins.
            signal.signal(each, stop.hear)
            # Python drops its handlers as it ends, and one more signal would replace the exit code.
            atexit.register(signal.signal, each, signal.SIG_IGN)
    try:
        if _resumes(arguments) and not os.isatty(0):  # The job would not run a typed one again.
            preemption.command_resumes.set()
        supervises = arguments.handler in _SUPERVISING
        with head_start() if supervises else nullcontext() as arguments.early_server:
            code = _run(arguments)
        if preemption.command_resumes.is_set() and code != TRY_AGAIN:
            from relight.job.today import command_has_ended

            command_has_ended()
        return code
    except BaseException as error:
        # Prefect raises its own exception for SIGTERM while a flow runs.
        typed = isinstance(error, KeyboardInterrupt)
        if number := signal.SIGINT if typed else getattr(error, "signal", None):
            _leave_dead_streams()
            print(_farewell(arguments), file=sys.stderr)
            return 128 + int(number)
        raise


def _run(arguments: argparse.Namespace) -> int:
    from relight.cli.terminal import say
    from relight.core.errors import InputError, OutOfTime, RelightError

    try:
        return int(resolve_name(f"relight.cli.{arguments.handler}")(arguments))
    except OutOfTime:
        return requeue_job()
    except RelightError as error:
        say(f"relight: {error}", stderr=True)
        return BAD_INPUT if isinstance(error, InputError) else FAILED
    except Exception:
        say(traceback.format_exc().rstrip(), stderr=True)  # It may quote the user's text.
        return FAILED


def _resumes(arguments: argparse.Namespace) -> bool:
    """Without --out, each demo takes a new folder."""
    return bool(arguments.handler in _RESUMING or getattr(arguments, "out", None))


def _farewell(arguments: argparse.Namespace) -> str:
    return "Cancelled. The same command resumes." if _resumes(arguments) else "Cancelled."


class _Terminated(BaseException):
    def __init__(self, number: int) -> None:
        self.signal = number


class _Stop:
    """The first signal stops the command. More of them must not stop it from leaving a result."""

    def __init__(self) -> None:
        self._heard_at: float | None = None

    def hear(self, number: int, _frame: FrameType | None) -> None:
        _leave_dead_streams()
        if self._heard_at is not None and time.monotonic() - self._heard_at < INSIST_SECONDS:
            return
        self._heard_at = time.monotonic()
        signal.signal(signal.SIGTERM, self.hear)  # Prefect has its own while a flow runs.
        raise KeyboardInterrupt if number == signal.SIGINT else _Terminated(number)


def _leave_dead_streams() -> None:
    """Writing to a closed terminal or pipe would fail the command while it is being cancelled."""
    streams = select.poll()
    for descriptor in (1, 2):
        streams.register(descriptor, 0)
    for descriptor, _ in streams.poll(0):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
