"""A run's predictions: one Parquet file per range of rows, each there whole or not at all."""

import re
import uuid
from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from relight.core.errors import RelightError
from relight.store.folder import Folder

Rows = tuple[int, int]
"""Start and stop."""

CHUNK = re.compile(r"part-(\d{12})-(\d{12})\.parquet")
PREDICTIONS, WRITER = "predictions", ".writer"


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

    def commit(self, rows: Rows, table: pa.Table) -> None:
        if table.num_rows != rows[1] - rows[0]:
            raise RelightError(f"{table.num_rows} predictions for rows {rows[0]} to {rows[1]}")
        with self.folder.create(_name(rows)) as file:
            # Fractions do not compress, and trying costs more than the rest of the write.
            others = [each.name for each in table.schema if not pa.types.is_floating(each.type)]
            coded = [name for name in others if name == "prediction"]
            packed = {each: "snappy" if each in others else "none" for each in table.column_names}
            pq.write_table(table, file, use_dictionary=coded, compression=packed)
            if self.run.read(WRITER).decode() != self.token:
                raise RelightError("A later attempt has taken over these predictions.")

    def has(self, rows: Rows) -> bool:
        return self.folder.exists(_name(rows))

    def finished(self) -> list[Rows]:
        """The committed ranges, in order. Files that are damaged or overlap are deleted."""
        ranges: list[Rows] = []
        for name in self.folder.names():
            if match := CHUNK.fullmatch(name):
                start, stop = map(int, match.groups())
                if (ranges and start < ranges[-1][1]) or self._count(name) != stop - start:
                    self.run.remove(f"{PREDICTIONS}/{name}")
                else:
                    ranges.append((start, stop))
        return ranges

    def _count(self, name: str) -> int | None:
        try:
            with self.folder.open(name) as file:
                return int(pq.read_metadata(file).num_rows)
        except pa.ArrowInvalid:
            return None
        except OSError as error:
            if error.errno is None and "thrift" in str(error).lower():  # A garbled footer.
                return None
            raise


def unfinished(wanted: Iterable[Rows], finished: list[Rows]) -> list[Rows]:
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


def _name(rows: Rows) -> str:
    return f"part-{rows[0]:012}-{rows[1]:012}.parquet"
