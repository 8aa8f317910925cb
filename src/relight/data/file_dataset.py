"""Scanned files as one run of rows."""

import sys
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, groupby, islice

import numpy as np
import pyarrow as pa

from relight.core.errors import InputError, OutageError
from relight.core.fingerprints import fingerprint
from relight.core.parallel import threads
from relight.core.plan import Device
from relight.data.base import Batch, Block, Dataset, FileRows, Mapper
from relight.data.readers.files import DataFile
from relight.data.readers.pieces import Findings, Piece, Raw, row_count
from relight.data.schema.encoder import Encoder
from relight.data.schema.hold_out import Floats, times_of, with_times
from relight.data.schema.new_schema import Interpretation
from relight.data.schema.screening import Reasons

MOST_TIMES = 2**18
FEW_ROWS, JOINED_STEPS = 256, 64
"""Encoding so few rows takes less time than the calls to do it, so such steps are joined."""
Span = tuple[Piece, int, int]
Step = tuple[Raw, frozenset[str]]


@dataclass
class FileBlock(Block):
    start: int
    stop: int
    spans: list[Span]
    encoder: Encoder

    def __post_init__(self) -> None:
        self.concurrent = all(piece.concurrent() for piece, _, _ in self.spans)

    def read(self, device: Device = "cpu", *, split: bool = False) -> Batch:
        files = list(dict.fromkeys(piece.file for piece, _, _ in self.spans))
        feeds = [
            (sum(stop - start for _, start, stop in run), _joined(self._steps(run)))
            for run in (_apart(self.spans) if self.concurrent else [self.spans])
        ]
        try:
            return self.encoder.encode(feeds, self.start, device, split=split)
        except InputError as error:
            if any(str(file) in str(error) for file in files):
                raise
            where = files[0] if len(files) == 1 else f"{files[0]} to {files[-1]}"
            raise InputError(f"{where}: {error}") from None
        finally:
            threads.release_memory()
            if not isinstance(sys.exception(), OutageError):
                threads.map(DataFile.verify, files)  # A change explains any other error, too.

    def read_beside(self, *, split: bool = False) -> Batch:
        encoder = self.encoder
        if encoder.sets_aside or (split and encoder.split_by == "content"):
            return self.read(split=split)
        bare = encoder.without_features()
        if not (bare.columns or split):
            return Batch(self.start, np.empty((self.stop - self.start, 0), bare.dtype))
        return (replace(self, encoder=bare) if bare.columns else self).read(split=split)

    def place(self, row: int) -> object:
        row -= self.start
        for piece, start, stop in self.spans:
            if row < stop - start:
                return piece.place(start + row)
            row -= stop - start
        raise IndexError(row)

    def _steps(self, spans: list[Span]) -> Iterator[Step]:
        for piece, start, stop in spans:
            with piece.file.reading(verify=False):
                for raw in piece.read(start, stop, self.encoder.columns):
                    yield raw, piece.comma_columns


def _apart(spans: list[Span]) -> Iterator[list[Span]]:
    """The runs that threads may read at the same time. Small local files stay together."""
    for is_small, alike in groupby(spans, lambda span: span[0].file.is_small):
        while run := list(islice(alike, JOINED_STEPS if is_small else 1)):
            yield run


def _joined(steps: Iterator[Step]) -> Iterator[Step]:
    for kind, alike in groupby(steps, _joinable_as):
        while some := list(islice(alike, JOINED_STEPS if kind else 1)):
            (first, commas), raws = some.pop(0), [raw for raw, _ in some]
            if raws:
                first = {n: pa.concat_arrays([first[n], *(r[n] for r in raws)]) for n in first}
            yield first, commas
            del first  # Or it would be held while the next is read.


def _joinable_as(step: Step) -> object:
    raw, commas = step
    if row_count(raw) > FEW_ROWS or not all(isinstance(each, pa.Array) for each in raw.values()):
        return None
    types = [each.type for each in raw.values()]
    plain = all(pa.types.is_primitive(each) or pa.types.is_string(each) for each in types)
    return (commas, list(raw), types) if plain else None


class FileDataset(Dataset):
    def __init__(self, findings: Findings, understood: Interpretation) -> None:
        self.schema, self.columns = understood.schema, understood.columns
        self.notices = findings.notices + understood.notices
        self.encoder, self.unlabelled = Encoder(understood, findings.ids), understood.unlabelled
        self.carried = [*understood.carrier.matrix_names, *filter(None, understood.carrier.types)]
        self.pieces = [piece for piece in findings.pieces if piece.rows]
        self._starts = [0, *accumulate(piece.rows for piece in self.pieces)]
        self.rows = self._starts[-1]
        value_bytes = np.dtype(self.schema.dtype).itemsize
        self.row_bytes = float(value_bytes * len(self.schema.features))
        if self.schema.sparse:
            thin = [each for each in findings.profiles.values() if "sparse" in each.traits]
            beside = len(self.schema.features) - sum(max(each.widths) for each in thin)
            per_row = max(0, beside) + sum(each.stored / each.rows for each in thin)
            self.row_bytes = per_row * (value_bytes + 4.0) + 4
        carried = (findings.carried[name] for name in understood.carrier.types)
        self.row_bytes += sum(max(1, each.stored / max(1, each.rows)) for each in carried)

    def settle_times(self, mapper: Mapper, *, labelled: bool) -> None:
        """Find the time from which rows are held out, in a sample that no plan changes.

        With `labelled`, rows that lack the target do not count: nothing could be scored on them.
        """
        if (rule := self.schema.hold_out) and rule.time:
            step, labelled = -(-self.rows // MOST_TIMES), labelled and self.unlabelled > 0
            sample = partial(_sampled_times, self.encoder, step, labelled)
            times, latest = zip(
                *mapper(sample, list(zip(self._starts, self.pieces, strict=False))), strict=True
            )
            self.schema.hold_out = self.encoder.hold_out = with_times(rule, np.concatenate(times))
            self.latest_time = max(latest)

    def block(self, start: int, stop: int) -> Block:
        stop = min(stop, self.rows)
        start = min(start, stop)
        covered = range(bisect_right(self._starts, start) - 1, bisect_left(self._starts, stop))
        spans = [
            (self.pieces[i], max(start, first) - first, min(stop, self._starts[i + 1]) - first)
            for i in (covered if start < stop else ())
            for first in [self._starts[i]]
        ]
        return FileBlock(start, stop, spans, self.encoder)

    @property
    def has_target(self) -> bool:
        return self.encoder.target is not None

    def files(self) -> list[FileRows]:
        schema = self.schema.model_dump_json(exclude={"new_readings"})
        common, found, start = fingerprint(schema, self.encoder.types), [], 0
        for _, group in groupby(self.pieces, lambda piece: piece.file.url):
            pieces = list(group)
            file, rows = pieces[0].file, sum(piece.rows for piece in pieces)
            # A table's snapshot does not count, or every commit would change all its files.
            table = file.table and (file.table.columns, zlib.crc32(file.table.deleted))
            beside = file.partitions, table, [each.identity for each in file.companions]
            reading = fingerprint(common, beside, sorted({piece.reading() for piece in pieces}))
            stamp = f"{file.size} {file.stamp}" if file.stamp else None
            marks = {"digest": file.digest, "stamp": stamp, "reading": reading}
            found.append(FileRows(path=str(file), start=start, stop=start + rows, **marks))
            start += rows
        return found

    def blocks(self, max_rows: int) -> list[Block]:
        blocks, start = [], 0
        while start < self.rows:
            stop = min(start + max_rows, self.rows)
            boundary = self._starts[bisect_right(self._starts, stop) - 1]
            if boundary > start + max_rows // 2:
                stop = boundary
            blocks.append(self.block(start, stop))
            start = stop
        return blocks


def _sampled_times(
    encoder: Encoder, step: int, labelled: bool, located: tuple[int, Piece]
) -> tuple[Floats, float]:
    """And the latest of them all."""
    (first, piece), rule, sample, latest = located, encoder.hold_out, [], -np.inf
    assert rule and rule.time
    name, target = encoder.splitters[rule.time.name], encoder.target if labelled else None
    notation = replace(encoder.notation, comma_columns=piece.comma_columns)
    columns = list(dict.fromkeys([name, target.column if target else name]))
    with piece.file.reading():
        for raw in piece.read(0, piece.rows, columns):
            reasons = Reasons(raw)
            if encoder.sets_aside:
                for each in filter(lambda each: each.column == name, encoder.inputs):
                    each.screened(raw[name], notation, reasons)
            unused = np.asarray(reasons.as_column().is_valid())
            times = times_of(raw[name], name, rule, notation, first, unused)
            if target:
                unused = unused | np.isnan(target.read(raw[target.column], notation))
            chosen = slice(-first % step, None, step)
            sample.append(times[chosen][~unused[chosen]])
            latest = max(latest, float(times[~unused].max(initial=-np.inf)))
            first += len(times)
    return np.concatenate(sample), latest
