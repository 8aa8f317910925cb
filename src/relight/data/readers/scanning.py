"""Scanning every file of a data set, in parallel."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, groupby

from relight.core.arrays import spans
from relight.core.errors import InputError
from relight.core.parallel import threads
from relight.data.base import Mapper, R, T, Tell
from relight.data.readers.files import DataFile
from relight.data.readers.pieces import Findings, Part, ScanQuery

SMALL_FILES_A_TASK = 32
PARTS_PER_WAVE = 256  # Bounds the findings that the driver holds at once.


def in_this_process(
    function: Callable[[T], R], items: Sequence[T], /, tell: Tell | None = None
) -> list[R]:
    return [function(item) for item in items]


def map_files(
    mapper: Mapper,
    function: Callable[[T], R],
    items: Sequence[T],
    files: Sequence[DataFile],
    tell: Tell | None = None,
) -> list[R]:
    """Small local files go together, since a task takes longer to send than they take to read."""
    runs: list[list[T]] = []
    for is_small, pairs in groupby(zip(items, files, strict=True), lambda pair: pair[1].is_small):
        alike = [item for item, _ in pairs]
        runs += (alike[span] for span in spans(len(alike), SMALL_FILES_A_TASK if is_small else 1))
    return list(chain.from_iterable(mapper(partial(in_this_process, function), runs, tell)))


def _scan_part(ask: ScanQuery, part: Part) -> Findings:
    with part.file.reading():
        findings = part.scan(ask)
    threads.release_memory()
    return findings


def scan_parts(
    parts: list[Part], ask: ScanQuery, mapper: Mapper, tell: Tell | None = None
) -> Findings:
    """A part that began inside a quoted cell is scanned again from where the one before ended."""
    scan, total = partial(_scan_part, ask), Findings()
    wave: list[Part] = []
    found: list[Findings] = []
    for first in range(0, len(parts), PARTS_PER_WAVE):
        new = parts[first : first + PARTS_PER_WAVE]
        files = [part.file for part in new]
        of_wave = tell and partial(_tell_of_wave, tell, first, len(new), len(parts))
        wave, found = wave[-1:] + new, found[-1:] + map_files(mapper, scan, new, files, of_wave)
        while misplaced := _misplaced(wave, found):
            again = [wave[i].starting_at(offset) for i, offset in misplaced.items()]
            for i, findings in zip(misplaced, mapper(scan, again), strict=True):
                found[i] = findings
        for findings in found[-len(new) :]:
            total.add(findings)
    return total


def _tell_of_wave(tell: Tell, before: int, size: int, parts: int, done: int, tasks: int) -> None:
    tell(before + size * done // tasks, parts)


def _misplaced(parts: list[Part], found: list[Findings]) -> dict[int, int]:
    """Where each part should have begun. Raises the first error that is certain."""
    misplaced = {}
    for i, findings in enumerate(found):
        before = found[i - 1] if i and parts[i - 1].file == parts[i].file else Findings()
        if before.span and findings.span and before.span[1] != findings.span[0]:
            if not before.error:
                misplaced[i] = before.span[1]
        elif findings.error and not misplaced:
            raise InputError(str(findings.error))
    return misplaced
