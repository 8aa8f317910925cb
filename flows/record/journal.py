"""Keep a run's record, and pass what happens to its event log, Prefect's UI and any listener."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from relight.cluster.link import Message
from relight.core.evidence import Diagnosis
from relight.core.plan import Plan
from relight.core.recovery import Decision
from relight.core.redact import redact
from relight.core.result import Attempt, CheckResult, Result
from relight.flows.record.ui import PrefectUi
from relight.store.run_folder import RunFolder

listener: ContextVar[Callable[[Message], None]] = ContextVar("listener", default=lambda _: None)
"""Hears every event of the runs in this context; the command line draws progress from it."""

_LOGGED = {
    "started",
    "attempt-started",
    "stage",
    "cluster-up",
    "resumed",
    "checkpoint",
    "chunk-done",
    "drill",
    "fault-noticed",
    "attempt-failed",
    "queued",
    "notice",
    "finished",
}


class Journal:
    def __init__(self, result: Result, run: RunFolder, ui: PrefectUi) -> None:
        self.result = result
        self.subflow: str | None = None
        """The id of the current attempt's flow run."""
        self.drilled = False
        self._run, self._ui = run, ui

    def tell(self, event: str, **fields: Any) -> None:
        self.hear({"event": event, **fields})

    def notify(self, text: str) -> None:
        self.tell("notice", text=text)

    def start_attempt(self, plan: Plan) -> None:
        self.result.attempts.append(Attempt(plan=plan, started=time.time()))
        self.subflow = None
        self.tell("attempt-started", plan=plan.model_dump())

    def end_attempt(self, diagnosis: Diagnosis | None) -> None:
        attempt = self.result.attempts[-1]
        attempt.ended, attempt.diagnosis = time.time(), diagnosis
        attempt.cause = diagnosis.cause if diagnosis else None

    def note_remedy(self, failure: Diagnosis, decision: Decision) -> None:
        failed = self.result.attempts[-1]
        failed.remedy, failed.fell_back = decision.reason, decision.plan not in (None, failed.plan)
        self.tell(
            "attempt-failed", cause=failure.cause, evidence=failure.evidence, remedy=decision.reason
        )

    def hear(self, message: Message) -> None:
        if message["event"] == "notice":
            message["text"] = redact(message["text"])
            if message["text"] in self.result.notices:
                return
            self.result.notices.append(message["text"])
        elif self.result.attempts:
            self._update(self.result.attempts[-1], message)
        message = {**message, "attempt": len(self.result.attempts)}
        if message["event"] in _LOGGED:
            self._run.log(**message)
        self._ui.show(message, self.result, self.subflow)
        listener.get()(message)

    def _update(self, attempt: Attempt, message: Message) -> None:
        match message["event"]:
            case "subflow":
                self.subflow = message["id"]
            case "stage" if message["stage"] != "teardown":
                attempt.stage = message["stage"]
            case "cluster-up":
                attempt.plan = Plan(**message["plan"])
            case "check":
                check = CheckResult(**message["check"])
                attempt.checks.append(check.model_copy(update={"evidence": redact(check.evidence)}))
            case "drill":
                self.drilled = True
            case "data":
                self.result.rows = message["rows"]
            case "resumed" if attempt.resumed_from is None:
                attempt.resumed_from = message["step"]
