"""The user's code as work for the supervisor."""

import copyreg
import os
import sys
import time
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from relight.cluster.evidence import OWN_OUTPUT
from relight.cluster.spec import ClusterSpec
from relight.core.credentials import Url
from relight.core.errors import InputError
from relight.core.events import (
    AttemptFailed,
    Notice,
    Progressed,
    Queued,
    Resumed,
    Waiting,
    WorkerLeaving,
    parse_event,
)
from relight.core.fingerprints import fingerprint
from relight.core.mistakes import describe_mistakes
from relight.core.plan import EngineTraits
from relight.core.result import Result
from relight.core.table import Table
from relight.core.text import printable
from relight.report.wording import crew_news
from relight.store.checkpoints import Checkpoints
from relight.store.folder import Folder
from relight.store.generations import Basis
from relight.store.own_files import CHECKPOINTS
from relight.supervisor.context import Context
from relight.supervisor.drill import Drill
from relight.supervisor.own_code.calls import answer_with
from relight.supervisor.spec import RecoverySpec
from relight.supervisor.work import Work

ON_OUR_CLUSTER = EngineTraits("dask", collective="among several", elastic=False)
ON_ITS_OWN_CLUSTER = EngineTraits("its own cluster", collective="always", starts_cluster=True)
PROGRESS_SECONDS = 10.0


class _Output(Table):
    path: Url | None = None


class Settings(Table):
    name: str
    cluster: ClusterSpec = ClusterSpec()
    recovery: RecoverySpec = RecoverySpec()
    output: _Output = _Output()
    drill: str | None = None

    @classmethod
    def parse(cls, tables: Mapping[str, Any]) -> "Settings":
        try:
            return cls.model_validate({k: v for k, v in tables.items() if v is not None})
        except ValidationError as error:
            raise InputError("\n".join(describe_mistakes(error, cls))) from None

    def work(self, tokens: dict[str, str], engine: EngineTraits = ON_OUR_CLUSTER) -> Work:
        """`tokens` stand for all that decides the answer, each under words that name it."""
        if self.drill and (self.cluster.attached or engine.starts_cluster):
            raise InputError("drill: Relight harms no cluster that it did not start.")
        self.cluster.check()
        path = self.output.path
        return Work(
            name=self.name,
            kind="function",
            fingerprint=fingerprint(tokens),
            basis=Basis(settings=tokens),
            cluster=self.cluster,
            recovery=self.recovery,
            output=path and (path if "://" in path else Folder(path).url),
            engines=(engine,),
            drill=Drill.parse(self.drill) if self.drill else None,
            own_code=True,
            python_path=tuple(os.path.abspath(each) for each in sys.path),  # noqa: PTH100
        )


def hand_over(context: Context, run_id: str) -> None:
    """Prepares an attempt's process for the user's code."""
    context.enter("run")
    answer_with(context)
    _share_cached_results(run_id)
    assert context.memory
    for descriptor, name in enumerate(OWN_OUTPUT, 1):
        with (context.memory.parent / name).open("ab") as file:
            os.dup2(file.fileno(), descriptor)


def _share_cached_results(run_id: str) -> None:
    """By default Prefect keeps a task's result for one flow run, and each attempt is its own."""
    from prefect.cache_policies import CacheKeyFnPolicy, RunId

    RunId.compute_key = lambda *_, **__: run_id  # type: ignore[method-assign]
    on_workers: Any = CacheKeyFnPolicy, (), vars(CacheKeyFnPolicy(cache_key_fn=lambda *_: run_id))
    copyreg.pickle(RunId, lambda _: on_workers)


def forget_checkpoints(folder: Folder, result: Result) -> None:
    """The next call starts afresh, since the files that the code reads may have changed."""
    Checkpoints(folder / CHECKPOINTS, "").clear()


class Narrator:
    """Says little, since the terminal belongs to the user's code."""

    def __init__(self) -> None:
        self._told_at = time.monotonic()

    def __call__(self, fields: dict[str, Any]) -> None:
        match event := parse_event(fields):
            case Notice() | Queued():
                say(event.text)
            case AttemptFailed() if event.cause != "user-code":
                say(f"{event.cause}: {' '.join(event.evidence[:1])} {event.remedy}")
            case WorkerLeaving():
                say(crew_news(event))
            case Waiting(text=str(text)):
                say(f"Waiting for workers. {text}")
            case Resumed():
                say(f"Resuming from step {event.step:,}.")
            case Progressed() if time.monotonic() - self._told_at >= PROGRESS_SECONDS:
                self._told_at = time.monotonic()
                say(f"{event.done:,} of {event.total:,}" if event.total else f"{event.done:,} done")


def say(text: str) -> None:
    print(printable(f"relight: {text}"), file=sys.stderr, flush=True)
