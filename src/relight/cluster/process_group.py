"""A command in a process group of its own, which cannot outlive this process."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from relight.cluster import guard


class ProcessGroup:
    def __init__(
        self,
        command: Sequence[str],
        *,
        env: Mapping[str, str],
        log: Path,
        grace: float,
        pass_fds: Sequence[int] = (),
        locks: Sequence[int] = (),
        if_orphaned: Sequence[str] = (),
    ) -> None:
        """`locks` stay held until the group is gone. `if_orphaned` runs if this process dies."""
        self._grace = grace
        self._guard = subprocess.Popen(
            [sys.executable, "-I", "-S", guard.__file__, str(grace), *if_orphaned],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=env,
            pass_fds=locks,
            process_group=0,
        )
        try:
            with log.open("ab") as output:
                self.process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=env,
                    pass_fds=pass_fds,
                    process_group=self._guard.pid,
                )
        except BaseException:
            self._dismiss_guard()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def members(self) -> list[int]:
        # The group's id is ours for as long as its leader has not been reaped.
        return guard.members(self._guard.pid) if self._guard.returncode is None else []

    def any_stopped(self) -> bool:
        for pid in self.members():
            with suppress(psutil.Error):
                if psutil.Process(pid).status() == psutil.STATUS_STOPPED:
                    return True
        return False

    def signal(self, pid: int, number: int) -> None:
        """Signal a process, but only if it belongs to this group."""
        with suppress(ProcessLookupError):
            if pid in self.members():
                os.kill(pid, number)

    def end(self) -> None:
        if self._guard.returncode is not None:
            return
        try:
            guard.end_members(self._guard.pid, self._grace)
        finally:
            os.killpg(self._guard.pid, signal.SIGKILL)
            self._dismiss_guard()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(5)

    def _dismiss_guard(self) -> None:
        self._guard.kill()
        self._guard.communicate()
