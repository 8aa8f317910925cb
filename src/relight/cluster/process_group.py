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


class Guard:
    """Leads a new process group. If this process dies first, it ends the group and tidies up."""

    def __init__(
        self,
        *,
        env: Mapping[str, str],
        grace: float = 0,
        locks: Sequence[int] = (),
        if_orphaned: Sequence[str] = (),
    ) -> None:
        """`locks` stay held until the group is gone. `if_orphaned` is the command that tidies."""
        self.process = subprocess.Popen(
            [sys.executable, "-I", "-S", guard.__file__, str(grace), *if_orphaned],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=env,
            pass_fds=locks,
            process_group=0,
        )

    @property
    def group(self) -> int | None:
        """The group's id, which is ours only until its leader has been reaped."""
        return self.process.pid if self.process.returncode is None else None

    def dismiss(self) -> None:
        if self.group:
            os.killpg(self.group, signal.SIGKILL)
            self.process.communicate()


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
        self._grace = grace
        self._guard = Guard(env=env, grace=grace, locks=locks, if_orphaned=if_orphaned)
        try:
            with log.open("ab") as output:
                self.process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=env,
                    pass_fds=pass_fds,
                    process_group=self._guard.group,
                )
        except BaseException:
            self._guard.dismiss()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def members(self) -> list[int]:
        return guard.members(self._guard.group) if self._guard.group else []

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
        try:
            if self._guard.group:
                guard.end_members(self._guard.group, self._grace)
        finally:
            self._guard.dismiss()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(5)
