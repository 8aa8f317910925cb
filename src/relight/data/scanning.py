"""Scanning every file of a data set, in parallel."""

from collections.abc import Callable, Sequence
from functools import partial

import pyarrow as pa

from relight.core.data_spec import FilesData
from relight.core.errors import InputError
from relight.data.base import Mapper, R, T
from relight.data.files import DataFile
from relight.data.formats import inspect
from relight.data.names import MATRIX, Names, listed
from relight.data.pieces import Ask, Findings, Layout, Part
from relight.data.roles import distinct_spellings, is_saved_index

PARTS_PER_WAVE = 256  # Bounds the findings that the driver holds at once.


def in_this_process(function: Callable[[T], R], items: Sequence[T], /) -> list[R]:
    return [function(item) for item in items]


def plan_file(
    first: Layout, spec: FilesData, ask: Ask, file: DataFile
) -> tuple[list[Part], list[str]]:
    """The file's parts and notices, once it is known to have what the first file has."""
    if spec.header is None and first.columns and not first.named:
        spec = spec.model_copy(update={"header": False})
    layout = first if file == first.file else inspect(file, spec)
    if not layout.parts:
        return [], []
    if first.decimal_marks == {","} and layout.decimal_marks == set():
        layout = inspect(file, spec.model_copy(update={"decimal": ","}))
    if layout.matrix_names != first.matrix_names:
        raise InputError(
            f"{file} has other columns than {first.file}, or has them in another order: "
            f"{len(layout.matrix_names):,} against {len(first.matrix_names):,}."
        )
    if not first.named and len(layout.columns) != len(first.columns):
        raise InputError(
            f"{file} has {len(layout.columns)} columns, but {first.file} has {len(first.columns)}."
        )
    names = Names([*layout.all_columns, *layout.matrix_names], str(file))
    reason = f"which {first.file} has; data.exclude leaves a column out"
    distinct_spellings([name for name in ask.wanted if name != MATRIX], names, reason)
    known = Names(first.all_columns, str(first.file))
    extra = [
        name
        for name in (() if layout is first or spec.features else layout.all_columns)
        if known.find(name) is None and not is_saved_index(name, layout)
    ]
    notices = [f"Left out {listed(extra)}: not in the first file."] if extra else []
    return layout.parts, layout.notices + notices


def _scan_part(ask: Ask, part: Part) -> Findings:
    with part.file.reading():
        findings = part.scan(ask)
    pa.default_memory_pool().release_unused()
    return findings


def scan_parts(parts: list[Part], ask: Ask, mapper: Mapper) -> Findings:
    """A part that began inside a quoted cell is scanned again from where the one before ended."""
    scan, total = partial(_scan_part, ask), Findings()
    wave: list[Part] = []
    found: list[Findings] = []
    for first in range(0, len(parts), PARTS_PER_WAVE):
        new = parts[first : first + PARTS_PER_WAVE]
        wave, found = wave[-1:] + new, found[-1:] + mapper(scan, new)
        while misplaced := _misplaced(wave, found):
            again = [wave[i].starting_at(offset) for i, offset in misplaced.items()]
            for i, findings in zip(misplaced, mapper(scan, again), strict=True):
                found[i] = findings
        for findings in found[-len(new) :]:
            total.add(findings)
    return total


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
