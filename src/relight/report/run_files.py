"""Read what the report shows from a run's folder. All but the result may be absent or damaged."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from pydantic import TypeAdapter

from relight.core.errors import InputError
from relight.core.events import Event, parse_event
from relight.core.evidence import MemorySample
from relight.core.result import Result
from relight.store.folder import Folder
from relight.store.own_files import EVENTS, RESULT

T = TypeVar("T")


@dataclass(frozen=True)
class RunFiles:
    result: Result
    events: list[tuple[float, Event | None]]
    memory: list[MemorySample]


def read_run(folder: Folder) -> RunFiles:
    result = Result.model_validate_json(folder.read(RESULT))

    def parsed(name: str, parse: Callable[[bytes], T]) -> T | None:
        return if_readable(lambda: parse(folder.read(name)))

    samples = TypeAdapter(list[MemorySample]).validate_json
    return RunFiles(
        result=result,
        events=parsed(EVENTS, _events) or [],
        memory=[
            sample
            for number in range(1, len(result.attempts) + 1)
            for sample in parsed(f"attempts/{number}/memory.json", samples) or []
        ],
    )


def if_readable(read: Callable[[], T]) -> T | None:
    try:
        return read()
    except (OSError, EOFError, ValueError, InputError):
        return None


def _events(content: bytes) -> list[tuple[float, Event | None]]:
    events = []
    for line in content.splitlines():
        with suppress(ValueError):  # A killed run may have cut a line short.
            fields = json.loads(line)
            events.append((fields["time"], parse_event(fields)))
    return events
