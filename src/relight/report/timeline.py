"""Lay the attempts, their stages and their checkpoints along the run's time."""

from itertools import pairwise
from typing import NamedTuple

from relight.core.events import Checkpointed, Event, StageEntered
from relight.core.result import Attempt, Result
from relight.report.wording import outcome

MOST_CHECKPOINT_MARKS = 100


class Span(NamedTuple):
    stage: str
    seconds: float
    left: float
    width: float
    """Both in per cent of the run."""


class Lane(NamedTuple):
    attempt: Attempt
    outcome: str
    seconds: float
    spans: list[Span]
    checkpoints: list[float]


def lanes(result: Result, events: list[tuple[float, Event | None]]) -> list[Lane]:
    if not result.attempts:
        return []
    start = result.attempts[0].started
    latest = max([result.attempts[-1].started, *(time for time, _ in events)])
    next_starts = [*(attempt.started for attempt in result.attempts[1:]), latest]
    ends = [
        attempt.ended or next_start
        for attempt, next_start in zip(result.attempts, next_starts, strict=True)
    ]
    scale = 100 / (max(ends) - start or 1.0)
    laid_out = []
    for attempt, end in zip(result.attempts, ends, strict=True):
        # By time rather than number: the log also holds earlier runs in the same folder.
        own = [(time, event) for time, event in events if attempt.started <= time <= end]
        stages = [(time, event.stage) for time, event in own if isinstance(event, StageEntered)]
        spans = [
            Span(stage, until - since, (since - start) * scale, (until - since) * scale)
            for (since, stage), (until, _) in pairwise(
                [(attempt.started, "start"), *stages, (end, "")]
            )
        ]
        saved = [(time - start) * scale for time, event in own if isinstance(event, Checkpointed)]
        marks = saved[:: len(saved) // MOST_CHECKPOINT_MARKS + 1]
        laid_out.append(
            Lane(attempt, outcome(attempt, result), end - attempt.started, spans, marks)
        )
    return laid_out
