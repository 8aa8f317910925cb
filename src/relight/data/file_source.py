"""Files as a source: what the driver can tell from a little of them, and their scan."""

import hashlib
import json
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from relight.core.credentials import revealed
from relight.core.data_spec import FilesData
from relight.core.errors import InputError
from relight.data.base import Dataset, Mapper, Source, SplitBy
from relight.data.file_dataset import FileDataset
from relight.data.files import DataFile
from relight.data.formats import data_files, inspect
from relight.data.listing import list_files
from relight.data.names import listed
from relight.data.pieces import Findings, Layout
from relight.data.scanning import in_this_process, plan_file, scan_parts
from relight.data.splitting import steadiest_split
from relight.data.stored_schema import StoredSchema
from relight.data.understanding import NewSchema

SMALL_BYTES = 32 * 2**20
SMALL_DECODED_BYTES = 128 * 2**20
SMALL_FILES = 256
COUNTED_FILES = 16
SAMPLE_ROWS = 4000

Interpreter = NewSchema | StoredSchema


class FileSource(Source):
    """Small inputs are scanned at once, so that their mistakes show before a cluster starts."""

    def __init__(
        self,
        spec: FilesData,
        interpret: Callable[[Layout], Interpreter],
        check: Callable[[Dataset], None] | None = None,
        expected: Collection[str] = (),
    ) -> None:
        """A first row that holds all the `expected` names is a header, even if they are numbers."""
        self._spec, self._check = spec, check
        files, ignored = data_files(list_files(spec.path, revealed(spec.storage_options)), spec)
        size = sum(file.size for file in files)
        small = size <= SMALL_BYTES and len(files) <= SMALL_FILES
        self._files = [file.with_digest() for file in files] if small else files
        self._first = self._first_with_rows()
        if expected and spec.header is None and self._first.columns and not self._first.named:
            with_header = spec.model_copy(update={"header": True})
            if set(expected) <= set(inspect(self._first.file, with_header).columns):
                self._spec = with_header
                self._first = self._first_with_rows()
        self._interpreter = interpret(self._first)
        names = (str(file).rpartition("/")[2] for file in ignored)
        self._notices = [f"Ignored files of other kinds: {listed(names)}."] if ignored else []
        self._dataset: FileDataset | None = None
        self._split_by: SplitBy | None = None
        self.format = self._first.format
        self.paths = [file.url for file in files]
        self.fingerprint = _fingerprint(self._files, spec)
        self.rows, self.rows_exact = self._count_rows(size)
        if (
            small
            and self._first.decoded_bytes * size <= SMALL_DECODED_BYTES * self._first.file.size
        ):
            known = self._dataset = self._scan(in_this_process, thorough=True)
            self.rows, self.rows_exact = known.rows, True
        else:
            known = self._sample()
        self._rows_seen = known.rows
        self.schema, self.row_bytes = known.schema, known.row_bytes
        self.notices, self.columns = known.notices, known.columns

    @property
    def scanned(self) -> bool:
        return self._dataset is not None

    def scan(self, mapper: Mapper) -> Dataset:
        return self._dataset or self._scan(mapper, thorough=self._interpreter.ask.thorough)

    def count_up_to(self, enough: int) -> int:
        """The number of rows, or any number from `enough` on. It reads no further than that."""
        if self.rows_exact:
            return self.rows
        if self._rows_seen >= enough:
            return self._rows_seen
        count = 0
        for file in self._files:
            layout = inspect(file, self._spec)
            with file.reading():
                counted = layout.parts[0].count_up_to(enough - count) if layout.parts else None
            if (count := count + (layout.rows if counted is None else counted)) >= enough:
                break
        return count

    def _first_with_rows(self) -> Layout:
        for file in self._files:
            if (layout := inspect(file, self._spec)).parts:
                return layout
        raise self._no_rows()

    def _no_rows(self) -> InputError:
        return InputError(f"{DataFile(self._spec.path, 0, '')} has no rows.")

    def _count_rows(self, size: int) -> tuple[int, bool]:
        first = self._first
        if first.rows_exact and len(self._files) <= COUNTED_FILES:
            others = (inspect(file, self._spec) for file in self._files if file != first.file)
            return first.rows + sum(layout.rows for layout in others), True
        return max(1, round(first.rows * size / first.file.size)), False

    def _sample(self) -> FileDataset:
        part = self._first.parts[0]
        with part.file.reading():
            findings = part.sample(self._interpreter.ask, SAMPLE_ROWS)
        if findings.error:
            raise InputError(str(findings.error))
        if not findings.profiles:
            return self._scan(in_this_process, thorough=False)
        if isinstance(self._interpreter, NewSchema):
            self._interpreter.learn_from(findings)
        findings.notices = self._first.notices
        return self._assemble(findings, whole=False)

    def _scan(self, mapper: Mapper, *, thorough: bool) -> FileDataset:
        ask = replace(self._interpreter.ask, thorough=thorough)
        plan = partial(plan_file, self._first, self._spec, ask)
        planned = (mapper if len(self._files) > 1 else in_this_process)(plan, self._files)
        parts = [part for file_parts, _ in planned for part in file_parts]
        findings = scan_parts(parts, ask, mapper)
        if not any(piece.rows for piece in findings.pieces):
            raise self._no_rows()
        if more := self._interpreter.unlabelled(findings):
            findings = scan_parts(parts, replace(ask, labelled=ask.labelled | more), mapper)
        of_layouts = [notice for _, notices in planned for notice in notices]
        findings.notices = list(dict.fromkeys(of_layouts + findings.notices))
        dataset = self._assemble(findings, whole=True)
        if self._check:
            self._check(dataset)
        return dataset

    def _assemble(self, findings: Findings, *, whole: bool) -> FileDataset:
        findings.notices = self._notices + findings.notices
        understood = self._interpreter.understand(findings, whole=whole)
        if isinstance(self._interpreter, NewSchema) and understood.schema.features:
            self._split_by = self._split_by or steadiest_split(findings, understood)
            understood.schema.split_by = self._split_by
        return FileDataset(findings, understood)


def _fingerprint(files: list[DataFile], spec: FilesData) -> str:
    """Small files count by content alone, so that they can be moved or saved again."""
    contents = [
        (file.digest or (str(file), file.size, file.stamp), file.partitions) for file in files
    ]
    options = spec.model_dump(
        exclude={"path", "test_fraction", "storage_options"}, exclude_defaults=True
    )
    return hashlib.sha256(json.dumps([contents, options], sort_keys=True).encode()).hexdigest()
