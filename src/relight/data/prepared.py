"""Files as `data.prepare` leaves them: the user's function runs on each piece as it is read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from relight.core.code import Code
from relight.core.fingerprints import fingerprint
from relight.data.base import Dataset, Mapper, Tell
from relight.data.columns.carried import frame_of
from relight.data.file_dataset import FileDataset
from relight.data.file_source import SAMPLE_ROWS, FileSource, Interpreter
from relight.data.in_memory import column_of
from relight.data.names import Names
from relight.data.preparing.call import prepared
from relight.data.preparing.trial import Trial
from relight.data.readers.files import DataFile
from relight.data.readers.pieces import REASON, Findings, Layout, Part, Piece, Raw, ScanQuery
from relight.data.readers.scanning import in_this_process
from relight.data.schema.encoder import Encoder
from relight.data.schema.screening import Reasons
from relight.data.schema.whole_tables import WholeTables
from relight.data.spec import FilesData


@dataclass
class PreparedPiece(Piece, Part):
    file: DataFile
    rows: int
    inner: Piece
    reader: Encoder
    code: Code

    def concurrent(self) -> bool:
        return self.inner.concurrent()

    def place(self, row: int) -> object:
        return self.inner.place(row)

    def reading(self) -> str:
        return self.inner.reading() + self.reader.types + self.code.inputs

    def frames(self, start: int, stop: int) -> Iterator[tuple[Any, pa.Array]]:
        """The function's input, without the rows that are set aside, and each row's reason."""
        notation = replace(self.reader.notation, comma_columns=self.inner.comma_columns)
        for raw in self.inner.read(start, stop, self.reader.columns):
            table = self.reader.carrier.table(raw, notation, reasons := Reasons(raw))
            column = reasons.as_column()
            yield frame_of(table.filter(column.is_null()), nullable=False), column

    def read(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[Raw]:
        return self.own_columns(start, stop, columns)

    def own_columns(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[Raw]:
        for given, reasons in self.frames(start, stop):
            frame = prepared(self.code, given)
            names = Names(list(frame.columns), "What data.prepare returns")
            raw = {name: column_of(frame, names.position(name)) for name in columns}
            if reasons.null_count < len(reasons):
                good = reasons.is_null().to_numpy(zero_copy_only=False)
                index = pa.array(good.cumsum() - 1, mask=~good)
                raw = {name: each.take(index) for name, each in raw.items()} | {REASON: reasons}
            yield raw

    def scan(self, ask: ScanQuery) -> Findings:
        findings = Findings(pieces=[self])
        findings.observe_piece(self, self.rows, ask.wanted, ask)
        return findings

    def sample(self, ask: ScanQuery, rows: int) -> Findings:
        return replace(self, rows=min(rows, self.rows)).scan(ask)


class PreparedSource(FileSource):
    def __init__(
        self,
        spec: FilesData,
        code: Code,
        interpret: Callable[[Code, Layout], Interpreter],
        check: Callable[[Dataset], None] | None = None,
        *,
        training: bool = False,
    ) -> None:
        """For `training`, `code` is the user's whole files. Otherwise it is a stored model's."""
        # The function may be what makes these columns.
        plain = spec.model_copy(update={"target": None, "id": None, "features": None})
        raw = self._raw = FileSource(plain, partial(WholeTables, plain))
        self._spec, self._check, self._code, self._holds_out = spec, check, code, False
        self._notices, self._dataset, self._split_by = raw.notices, None, None
        self.format, self.paths, self.storage_options = raw.format, raw.paths, raw.storage_options
        self.contents, self.rows, self.rows_exact = raw.contents, raw.rows, raw.rows_exact
        first = self._pieces(raw.seen)[0]
        rows, _ = next(first.frames(0, min(first.rows, SAMPLE_ROWS)))
        trial = Trial.of_files(code, rows) if training else Trial(code, rows)
        code = self._code = first.code = trial.code
        settings = spec.reading_settings()
        self.fingerprint = fingerprint(raw.fingerprint, settings, code.digest, code.inputs)
        layout = Layout(first.file, raw.format, [*trial.result.columns], 0, [first])
        self._interpreter = interpret(trial.stored, layout)
        self._notices = [
            *raw.notices,
            *trial.judge(self._interpreter.ask.wanted, training=training),
        ]
        if raw.scanned:
            seen = self._dataset = self._scan(in_this_process, thorough=True)
        else:
            findings = first.sample(self._interpreter.ask, SAMPLE_ROWS)
            while self._interpreter.needs_rescan(findings):
                findings = first.sample(self._interpreter.ask, SAMPLE_ROWS)
            seen = self._assemble(findings, whole=False)
        self._describe(seen)

    def count_up_to(self, enough: int) -> int:
        return self._raw.count_up_to(enough)

    def _scan(
        self, mapper: Mapper, *, thorough: bool, known: object = None, tell: Tell | None = None
    ) -> FileDataset:
        pieces = self._pieces(self._raw.scan(mapper, tell))
        dataset = self._read_through([*pieces], mapper, True, [], tell)
        if self._check:
            self._check(dataset)
        return dataset

    def _pieces(self, tables: FileDataset) -> list[PreparedPiece]:
        return [
            PreparedPiece(each.file, each.rows, each, tables.encoder, self._code)
            for each in tables.pieces
        ]
