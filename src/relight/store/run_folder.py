"""A run's folder: who may write it, what it was computed from, and its log of events."""

import hashlib
import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from relight.core.errors import InputError
from relight.core.result import Result
from relight.store.bundle import FORMAT_VERSION
from relight.store.folder import Folder, open_folder
from relight.store.locks import hold_folder

RUN, RESULT, EVENTS = "run.json", "result.json", "events.jsonl"
PROMOTION, REPORT, VERSIONS = "promotion.json", "report.html", "versions.json"
SAMPLE, PREVIOUS = "sample.npy", "previous"
ANSWERS = ("model", "predictions")
REPORTS = (RESULT, PROMOTION, REPORT, VERSIONS, "attempts")
CONTENTS = (*ANSWERS, "checkpoints", SAMPLE, EVENTS, *REPORTS)
UPLOAD_SECONDS = 2.0


def fingerprint(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def check_output(url: str | None, inputs: Iterable[str]) -> None:
    """Refuse a folder that cannot be opened, or in which a run would replace one of its inputs."""
    if url is None:
        return
    folder = open_folder(url, "output.path")
    resolve = os.path.realpath if folder.local else str
    replaced = tuple(f"{resolve(folder.url)}/{name}/" for name in (*CONTENTS, PREVIOUS))
    for path in inputs:
        if f"{resolve(path)}/".startswith(replaced):
            raise InputError(f"output.path: a run in {url} would replace its own input, {path}.")


class RunFolder:
    def __init__(self, folder: Folder, locks: list[int]) -> None:
        self.folder = folder
        self.locks = locks
        """Descriptors that hold the folder. Whatever writes it should keep them open."""
        self.notices: list[str] = []
        self.killed_flow_run: str | None = None
        """The flow run that held the folder before, if it left no result."""
        self._events = bytearray()
        self._uploaded_at = 0.0

    @classmethod
    @contextmanager
    def open(cls, url: str, *, kind: str, answer: str, flow_run_id: str) -> Iterator["RunFolder"]:
        """Take the folder. What it holds is resumed if it has the fingerprint `answer`."""
        folder = Folder(url)
        with hold_folder(folder) as locks:
            run = cls(folder, locks)
            run._prepare(kind, answer)
            identity = {"kind": kind, "fingerprint": answer, "flow_run_id": flow_run_id}
            folder.write(RUN, json.dumps({"format_version": FORMAT_VERSION, **identity}))
            yield run

    def log(self, event: str, **fields: Any) -> None:
        line = json.dumps({"time": time.time(), "event": event, **fields}).encode() + b"\n"
        # If the disk is full or the store is away, the next checkpoint or chunk says so better.
        with suppress(Exception):
            if self.folder.local:
                with Path(self.folder.path(EVENTS)).open("ab") as file:
                    file.write(line)
                return
            self._events += line
            frequent = event in ("chunk-done", "checkpoint")
            if not frequent or time.monotonic() - self._uploaded_at > UPLOAD_SECONDS:
                self._uploaded_at = time.monotonic()
                self.folder.fs.pipe_file(self.folder.path(EVENTS), bytes(self._events))

    def write_result(self, result: Result) -> None:
        self.folder.write(RESULT, result.model_dump_json(indent=1))

    def _prepare(self, kind: str, answer: str) -> None:
        folder = self.folder
        present = [name for name in folder.names() if name in (*CONTENTS, RUN, PREVIOUS)]
        earlier = self._identity()
        if present and not earlier:
            raise InputError(
                f"{folder} holds {present[0]}, which no Relight run wrote. Choose another folder."
            )
        if earlier and earlier["kind"] != kind:
            raise InputError(f"{folder} belongs to a {earlier['kind']} run. Choose another folder.")
        self.killed_flow_run = None if RESULT in present else earlier.get("flow_run_id")
        folder.remove_partial_files(CONTENTS)
        if earlier and earlier["fingerprint"] != answer:
            self._set_aside([name for name in present if name in CONTENTS])
        for stale in REPORTS:
            folder.remove(stale)
        if not folder.local and folder.exists(EVENTS):
            self._events += folder.read(EVENTS)

    def _identity(self) -> dict[str, Any]:
        try:
            identity = json.loads(self.folder.read(RUN))
        except (FileNotFoundError, ValueError):
            return {}
        ours = isinstance(identity, dict) and {"kind", "fingerprint"} <= identity.keys()
        return identity if ours else {}

    def _set_aside(self, names: list[str]) -> None:
        folder = self.folder
        notice = "The data or parameters changed since this folder's last run: starting afresh."
        if any(name in ANSWERS for name in names):
            folder.remove(PREVIOUS)
            folder.fs.makedirs(folder.path(PREVIOUS), exist_ok=True)
            for name in names:
                folder.fs.mv(folder.path(name), folder.path(f"{PREVIOUS}/{name}"), recursive=True)
            notice += f" The earlier results are now in {folder}/{PREVIOUS}."
        for name in names:
            folder.remove(name)
        self.notices.append(notice)
