"""What a log says: the lines that match a signature, and the diagnosis that they support."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from relight.core.evidence import Diagnosis
from relight.core.redact import redact
from relight.diagnosis.log_lines import candidate_lines
from relight.diagnosis.signatures import Signature
from relight.diagnosis.signatures_comms import NCCL, NETWORK, NETWORK_ADVICE, UCX
from relight.diagnosis.signatures_platforms import KUBERNETES, QUEUES, STORES
from relight.diagnosis.signatures_process import (
    GPU,
    MEMORY,
    PAUSED,
    PROCESS,
    RESUMED,
)
from relight.diagnosis.signatures_setup import BUGS, ENVIRONMENT, INPUT, UNKNOWN_ADVICE

_PLATFORMS = (*QUEUES, *KUBERNETES, *STORES)
SIGNATURES = (
    *NCCL,
    *UCX,
    *_PLATFORMS,
    *MEMORY,
    *GPU,
    *ENVIRONMENT,
    *INPUT,
    *NETWORK,
    *PROCESS,
    *BUGS,
)
MOST_LINES = 5
_LONGEST_QUOTE = 400
_CHATTER = re.compile(r"nccl info|[a-z]warning: |warnings\.warn")


@dataclass(frozen=True)
class Finding:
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


def find_signatures(text: str) -> list[Finding]:
    """Every line that a signature matches, the most telling first."""
    words = {max(pieces, key=len) for signature in SIGNATURES for pieces in signature.patterns}
    lines = candidate_lines(text, words)
    lowered = [f"\n{line.lower()}\n" for line in lines]
    everything = "".join(lowered)
    present = {word for word in words if word in everything}
    found: dict[int, Finding] = {}
    for signature in SIGNATURES:
        for pieces in signature.patterns:
            if max(pieces, key=len) in present:
                for position, column in _matches(signature, pieces, lowered):
                    earlier = found.get(position)
                    if earlier is None or earlier.signature.rank < signature.rank:
                        found[position] = Finding(signature, position, lines[position], column)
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


def conclude(findings: list[Finding]) -> Diagnosis:
    if not findings:
        return Diagnosis(cause="unknown", evidence=[], advice=UNKNOWN_ADVICE)
    best = findings[0].signature
    agreeing = [finding for finding in findings if finding.signature.cause == best.cause]
    quotes: dict[str, str] = {}
    for finding in agreeing:
        # Many workers print the same error, with other ranks, ports and times.
        kind = re.sub(r"\d+", "", finding.line)
        if kind not in quotes and len(quotes) < MOST_LINES:
            quotes[kind] = finding.quote
    return Diagnosis(
        cause=best.cause,
        evidence=list(quotes.values()),
        advice=best.advice,
        settings=best.settings,
        lasting=best.lasting,
    )


def still_paused(text: str, findings: list[Finding]) -> Diagnosis | None:
    """Dask pauses a worker that is short of memory; one that never resumed hung or died of it."""
    pauses = [finding for finding in findings if PAUSED in finding.line.lower()]
    if pauses and (lowered := text.lower()).count(PAUSED) > lowered.count(RESUMED):
        return conclude(pauses[-1:])
    return None


def never_registered(text: str) -> Diagnosis | None:
    """A worker says once that it is waiting for the scheduler, and again only if that fails."""
    waiting = "Waiting to connect to"
    if "Registered to" in text or text.count(waiting) <= text.count("Start worker at") + 1:
        return None
    line = text[text.rindex(waiting) :][:_LONGEST_QUOTE].splitlines()[0]
    return Diagnosis(cause="network", evidence=[redact(line)], advice=NETWORK_ADVICE)
