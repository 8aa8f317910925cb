"""From evidence to a cause. Pure: no clock and no I/O."""

import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass

from relight.core.evidence import Cause, Diagnosis, Evidence, MemorySample
from relight.core.log_lines import candidate_lines
from relight.core.redact import redact
from relight.core.signatures import Rank, Signature
from relight.core.signatures_comms import NCCL, NETWORK, UCX
from relight.core.signatures_process import (
    DEVICE_MEMORY_ADVICE,
    GPU,
    HOST_MEMORY_ADVICE,
    MEMORY,
    PROCESS,
    WORKER_LOST_ADVICE,
)
from relight.core.signatures_setup import BUGS, ENVIRONMENT, INPUT, UNKNOWN_ADVICE

SIGNATURES = (*NCCL, *UCX, *MEMORY, *GPU, *ENVIRONMENT, *INPUT, *NETWORK, *PROCESS, *BUGS)
NEARLY_FULL = 0.92
_MOST_LINES = 5
_LONGEST_QUOTE = 400
_CHATTER = re.compile(r"nccl info|[a-z]warning: |warnings\.warn")
_WAITING_FRAME = re.compile(r"nccl|ucx|collective|rabit|raft_dask|cuml|xgboost|cupy|relight.eng")


@dataclass(frozen=True)
class _Finding:
    signature: Signature
    position: int
    line: str
    column: int

    @property
    def quote(self) -> str:
        # Redact first: cutting could part a secret from the name that gives it away.
        line = redact(self.line)
        start = max(0, min(self.column - _LONGEST_QUOTE // 4, len(line) - _LONGEST_QUOTE))
        return line[start : start + _LONGEST_QUOTE]


def diagnose_text(text: str) -> Diagnosis:
    """The most likely cause of the failure in any log or traceback."""
    return _conclude(_findings(text))


def diagnose(evidence: Evidence) -> Diagnosis:
    """What was observed, unless logs, signals or memory samples show a deeper cause."""
    findings = _findings("\n".join([evidence.exception, *evidence.logs.values()]))
    logged = _conclude(findings)
    rank = findings[0].signature.rank if findings else Rank.HINT
    observed = evidence.observed or _death_by_signal(evidence, rank)
    if observed is None:
        diagnosis = logged
        if logged.cause == "unknown" and evidence.exception.strip():
            last = evidence.exception.strip().splitlines()[-1]
            diagnosis = logged.model_copy(update={"evidence": [redact(last)[:_LONGEST_QUOTE]]})
    elif _explains(logged.cause, rank, observed):
        diagnosis = _deepen(observed, logged)
    else:
        agreeing = logged.evidence if logged.cause == observed.cause else []
        diagnosis = observed.model_copy(update={"evidence": observed.evidence + agreeing})
    if diagnosis.cause == "worker-lost" and (full := _full_memory(evidence, diagnosis.suspects)):
        diagnosis = _deepen(diagnosis, full)
    lines = diagnosis.evidence + _signal_lines(evidence)
    if diagnosis.cause == "stall":
        lines += _waiting_frames(evidence.stacks)
    return diagnosis.model_copy(update={"evidence": list(dict.fromkeys(map(redact, lines)))})


def _findings(text: str) -> list[_Finding]:
    """Every line that a signature matches, the most telling first."""
    words = {max(pieces, key=len) for signature in SIGNATURES for pieces in signature.patterns}
    lines = candidate_lines(text, words)
    lowered = [f"\n{line.lower()}\n" for line in lines]
    everything = "".join(lowered)
    present = {word for word in words if word in everything}
    found: dict[int, _Finding] = {}
    for signature in SIGNATURES:
        for pieces in signature.patterns:
            if max(pieces, key=len) in present:
                for position, column in _matches(signature, pieces, lowered):
                    earlier = found.get(position)
                    if earlier is None or earlier.signature.rank < signature.rank:
                        found[position] = _Finding(signature, position, lines[position], column)
    return sorted(found.values(), key=lambda finding: (-finding.signature.rank, finding.position))


def _matches(
    signature: Signature, pieces: list[str], lines: list[str]
) -> Iterator[tuple[int, int]]:
    for position, line in enumerate(lines):
        if pieces[0] not in line or not _in_order(pieces, line):
            continue
        if not signature.in_warnings and _CHATTER.search(line):
            continue
        if signature.unless and re.search(signature.unless, line):
            continue
        if re.search(signature.only_if, line):
            yield position, line.index(pieces[0])


def _in_order(pieces: list[str], line: str) -> bool:
    start = 0
    for piece in pieces:
        start = line.find(piece, start)
        if start < 0:
            return False
        start += len(piece)
    return True


def _conclude(findings: list[_Finding]) -> Diagnosis:
    if not findings:
        return Diagnosis(cause="unknown", evidence=[], advice=UNKNOWN_ADVICE)
    best = findings[0].signature
    agreeing = [finding for finding in findings if finding.signature.cause == best.cause]
    quotes: dict[str, str] = {}
    for finding in agreeing:
        # Many workers print the same error, with other ranks, ports and times.
        kind = re.sub(r"\d+", "", finding.line)
        if kind not in quotes and len(quotes) < _MOST_LINES:
            quotes[kind] = finding.quote
    return Diagnosis(
        cause=best.cause,
        evidence=list(quotes.values()),
        advice=best.advice,
        settings=best.settings,
        lasting=best.lasting,
    )


def _explains(cause: Cause, rank: Rank, observed: Diagnosis) -> bool:
    """Does what the logs say lie behind what was observed?"""
    if observed.lasting or observed.cause == "input":
        return False
    if observed.cause == "unknown":
        return rank > Rank.BUG
    if observed.cause == "worker-lost":
        return rank >= Rank.ROOT or (rank == Rank.FAILURE and cause != "stall")
    if observed.cause == "stall":
        return rank >= Rank.DEATH and cause != "stall"
    if observed.cause in ("nccl", "ucx") and cause == observed.cause:
        return rank >= Rank.FAILURE and not observed.settings
    return rank == Rank.RESOURCE and cause != observed.cause


def _deepen(observed: Diagnosis, deeper: Diagnosis) -> Diagnosis:
    return deeper.model_copy(
        update={
            "evidence": deeper.evidence + observed.evidence,
            "suspects": deeper.suspects or observed.suspects,
        }
    )


def _death_by_signal(evidence: Evidence, rank: Rank) -> Diagnosis | None:
    if not evidence.exit_signals or rank > Rank.DEATH:
        return None
    return Diagnosis(cause="worker-lost", evidence=[], advice=WORKER_LOST_ADVICE)


def _signal_lines(evidence: Evidence) -> list[str]:
    names = {member.value: member.name for member in signal.Signals}
    return [
        f"{process} was ended by {names.get(abs(number), f'signal {number}')}"
        for process, number in list(evidence.exit_signals.items())[:_MOST_LINES]
    ]


def _full_memory(evidence: Evidence, suspects: list[str]) -> Diagnosis | None:
    """A lost worker's memory, if it was nearly full when last seen."""
    histories: dict[str, list[MemorySample]] = {}
    for sample in evidence.memory:
        histories.setdefault(sample.worker, []).append(sample)
    for worker in suspects or histories:
        for cause, where, advice, used, limit in _gauges(histories.get(worker, [])):
            # A pool that was taken at start-up is full and flat, and says nothing.
            grew = cause == "host-memory" or used[-1] - min(used) >= 0.02 * limit
            if limit and used[-1] >= NEARLY_FULL * limit and grew:
                line = (
                    f"worker {worker} was out of {where} memory when last seen: "
                    f"{used[-1] / 2**30:.2f} of {limit / 2**30:.2f} GiB in use"
                )
                return Diagnosis(cause=cause, evidence=[line], advice=advice, suspects=[worker])
    return None


def _gauges(history: list[MemorySample]) -> Iterator[tuple[Cause, str, str, list[int], int]]:
    if on_gpu := [sample for sample in history if sample.device_used and sample.device_limit]:
        used = [sample.device_used or 0 for sample in on_gpu]
        yield "device-memory", "GPU", DEVICE_MEMORY_ADVICE, used, on_gpu[-1].device_limit or 0
    # A dead process reads as zero.
    if alive := [sample for sample in history if sample.host_used]:
        used = [sample.host_used for sample in alive]
        yield "host-memory", "host", HOST_MEMORY_ADVICE, used, alive[-1].host_limit


def _waiting_frames(stacks: str) -> list[str]:
    """Where a stall sits: the innermost frame of each thread that is in computing code."""
    frames = []
    for thread in re.split(r"(?im)^(?:current )?thread |\n\n", stacks):
        lines = [line.strip() for line in thread.splitlines() if line.lstrip().startswith("File ")]
        if "most recent call first" not in thread:
            lines.reverse()
        running_a_task = any(
            "in apply_function" in line or "in _run_task" in line for line in lines
        )
        known = [line for line in lines if _WAITING_FRAME.search(line.lower())]
        if running_a_task:
            frames.append(lines[0])
        frames += known[:1]
    return [f"waiting at {frame}" for frame in dict.fromkeys(frames)][:_MOST_LINES]
