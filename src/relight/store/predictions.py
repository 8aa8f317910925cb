"""A run's predictions: one Parquet file per range of rows, each there whole or not at all."""

import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise

import pyarrow as pa
import pyarrow.parquet as pq

from relight.core.errors import OwnCodeError, RelightError
from relight.core.parallel import threads
from relight.store.folder import Folder

RowRange = tuple[int, int]
"""Start and stop."""

CHUNK = re.compile(r"part-(\d{12})-(\d{12})\.parquet")
PREDICTIONS, REJECTED, WRITER = "predictions", "rejected", ".writer"
SCORED = ".scored"
"""Which rows of a scoring run come from which file."""
GROUP_BYTES = 2**25
"""Of a row group, decoded. Threads read several at once."""


@dataclass(frozen=True)
class Predictions:
    run: Folder
    token: str

    @classmethod
    def claim(cls, run: Folder) -> "Predictions":
        """Shut out workers of earlier attempts, which on a shared cluster may still wake up."""
        token = uuid.uuid4().hex
        run.write(WRITER, token)
        return cls(run, token)

    @property
    def folder(self) -> Folder:
        return self.run / PREDICTIONS

    @property
    def rejected(self) -> Folder:
        return self.run / REJECTED

    def commit(self, rows: RowRange, table: pa.Table, rejected: pa.Table | None = None) -> None:
        """The rejected rows are written first, and count once their chunk is there."""
        if table.num_rows != rows[1] - rows[0]:
            raise RelightError(f"{table.num_rows} predictions for rows {rows[0]} to {rows[1]}")
        if rejected is not None:
            with self.rejected.create(_name(rows)) as file:
                pq.write_table(rejected, file)
                self._require_token()
        with self.folder.create(_name(rows)) as file:
            # Fractions do not compress, and trying costs more than the rest of the write.
            others = [each.name for each in table.schema if not pa.types.is_floating(each.type)]
            coded = [name for name in others if name == "prediction"]
            packed = {each: "snappy" if each in others else "none" for each in table.column_names}
            group = min(2**20, 1 + GROUP_BYTES * len(table) // (1 + table.nbytes))
            pq.write_table(table, file, group, use_dictionary=coded, compression=packed)
            self._require_token()

    def link(self, rows: RowRange, other: "Predictions") -> None:
        """Commit a chunk of another generation as it is."""
        self._require_token()
        other.rejected.copy([_name(rows)], self.rejected)
        other.folder.copy([_name(rows)], self.folder)

    def read(self, rows: RowRange) -> tuple[pa.Table, pa.Table | None]:
        """A chunk, and the rows that it set aside."""

        def table(folder: Folder) -> pa.Table:
            with folder.open(_name(rows)) as file:
                return pq.ParquetFile(file).read()

        return table(self.folder), table(self.rejected) if self.rejects(rows) else None

    def rejects(self, rows: RowRange) -> bool:
        return self.rejected.exists(_name(rows))

    def is_whole(self, rows: RowRange) -> bool:
        listed = not self.rejects(rows) or self._count(self.rejected, _name(rows))
        return bool(listed) and self._count(self.folder, _name(rows)) == rows[1] - rows[0]

    def listed(self) -> list[RowRange]:
        """The chunks by their names alone, in order."""
        found = filter(None, map(CHUNK.fullmatch, self.folder.names()))
        return [(int(each[1]), int(each[2])) for each in found]

    def _require_token(self) -> None:
        if self.run.read(WRITER).decode() != self.token:
            raise RelightError("A later attempt has taken over these predictions.")

    def set_aside(self, *chunks: RowRange) -> int:
        """How many rows these chunks rejected."""
        names = set(self.rejected.names()) & set(map(_name, chunks))
        return sum(self._count(self.rejected, name) or 0 for name in names)

    def columns(self, rows: RowRange | None = None) -> pa.Schema | None:
        """Of that chunk, or of any."""
        for name in [_name(rows)] if rows else filter(CHUNK.fullmatch, self.folder.names()):
            with self.folder.open(name) as file:
                return pq.read_schema(file)
        return None

    def require_columns(self, rows: RowRange, expected: pa.Schema | None) -> None:
        """Takes a chunk back if its columns are not those of an earlier run's."""
        if expected and (found := self.columns(rows)) and not found.equals(expected):
            self.folder.remove(_name(rows))
            shown = (", ".join(f"{c.name} ({c.type})" for c in each) for each in (found, expected))
            raise OwnCodeError(
                "The model's columns now give {}, but the finished chunks have {}. They must be "
                "the same for every chunk.".format(*shown)
            )

    def read_range(
        self, chunks: Sequence[RowRange], rows: RowRange, columns: list[str]
    ) -> pa.Table:
        """Some rows of the finished `chunks`. Only the row groups that hold them are decoded."""

        def overlaps(span: RowRange) -> bool:
            return max(span[0], rows[0]) < min(span[1], rows[1])

        def groups(chunk: RowRange) -> Iterator[tuple[RowRange, int, int]]:
            sizes = (group.num_rows for group in self._groups(chunk))
            spans = enumerate(pairwise(accumulate(sizes, initial=chunk[0])))
            return ((chunk, number, span[0]) for number, span in spans if overlaps(span))

        def read(group: tuple[RowRange, int, int]) -> pa.Table:
            chunk, number, start = group
            with self.folder.open(_name(chunk)) as file:
                table = pq.ParquetFile(file).read_row_group(number, columns, use_threads=False)
            return table[max(0, rows[0] - start) : rows[1] - start]

        covering = threads.map(groups, list(filter(overlaps, chunks)))
        return pa.concat_tables(threads.map(read, list(chain(*covering))))

    def batches(self, rows: RowRange, columns: list[str]) -> Iterator[pa.RecordBatch]:
        """A chunk, a little at a time."""
        with self.folder.open(_name(rows)) as file:
            parquet = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
            yield from parquet.iter_batches(2**14, columns=columns, use_threads=False)

    def decoded_bytes(self, rows: RowRange) -> int:
        return sum(group.total_byte_size for group in self._groups(rows))

    def _groups(self, rows: RowRange) -> list[pq.RowGroupMetaData]:
        with self.folder.open(_name(rows)) as file:
            footer = pq.read_metadata(file)
        return list(map(footer.row_group, range(footer.num_row_groups)))

    def has(self, rows: RowRange) -> bool:
        return self.folder.exists(_name(rows))

    def finished(self, *, with_rejected: bool = True) -> list[RowRange]:
        """The committed ranges, in order. Files that are damaged or overlap are deleted.

        Without `with_rejected`, so are the chunks that set rows aside.
        """
        ranges: list[RowRange] = []
        listed = set(filter(CHUNK.fullmatch, self.rejected.names()))
        for name in self.folder.names():
            if match := CHUNK.fullmatch(name):
                start, stop = map(int, match.groups())
                unwanted = name in listed and not (
                    with_rejected and self._count(self.rejected, name)
                )
                if (
                    unwanted
                    or (ranges and start < ranges[-1][1])
                    or self._count(self.folder, name) != stop - start
                ):
                    self.run.remove(f"{PREDICTIONS}/{name}")
                else:
                    ranges.append((start, stop))
        if stale := listed - set(map(_name, ranges)):
            self.run.remove(*(f"{REJECTED}/{name}" for name in stale))
        return ranges

    def _count(self, folder: Folder, name: str) -> int | None:
        try:
            with folder.open(name) as file:
                return int(pq.read_metadata(file).num_rows)
        except pa.ArrowInvalid:
            return None
        except OSError as error:
            if error.errno is None and "thrift" in str(error).lower():  # A garbled footer.
                return None
            raise


def unfinished(wanted: Iterable[RowRange], finished: list[RowRange]) -> list[RowRange]:
    """What is left of each wanted range. Both lists are in order, and free of overlaps."""
    left = []
    index = 0
    for start, stop in wanted:
        while index < len(finished) and finished[index][0] < stop:
            done_start, done_stop = finished[index]
            if done_start > start:
                left.append((start, done_start))
            start = max(start, done_stop)
            if done_stop > stop:
                break
            index += 1
        if start < stop:
            left.append((start, stop))
    return left


def _name(rows: RowRange) -> str:
    return f"part-{rows[0]:012}-{rows[1]:012}.parquet"
