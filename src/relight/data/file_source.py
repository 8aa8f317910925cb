"""Files as a source: what the driver can tell from a little of them, and their scan."""

from collections.abc import Callable, Collection
from dataclasses import replace

from relight.core.credentials import revealed, without_credentials
from relight.core.errors import InputError
from relight.core.fingerprints import fingerprint
from relight.data.base import Dataset, Mapper, Source, SplitBy, Tell
from relight.data.file_dataset import FileDataset
from relight.data.leaks import screen_for_leaks
from relight.data.names import listed
from relight.data.readers.alignment import Alignment
from relight.data.readers.files import DataFile
from relight.data.readers.formats import data_files, inspect, with_common_width
from relight.data.readers.listing import list_files
from relight.data.readers.pieces import Findings, Layout, Part
from relight.data.readers.scanning import in_this_process, scan_parts
from relight.data.schema.new_schema import NewSchema
from relight.data.schema.splitting import steadiest_split
from relight.data.schema.stored_schema import StoredSchema
from relight.data.schema.whole_tables import WholeTables
from relight.data.spec import FilesData

SMALL_BYTES = 32 * 2**20
SMALL_DECODED_BYTES = 128 * 2**20
SMALL_FILES = 256
GLANCED_FILES = 16
SAMPLE_ROWS = 4000

Interpreter = NewSchema | StoredSchema | WholeTables


class FileSource(Source):
    """Small inputs are scanned at once, so that their mistakes show before a cluster starts."""

    def __init__(
        self,
        spec: FilesData,
        interpret: Callable[[Layout], Interpreter],
        check: Callable[[Dataset], None] | None = None,
        expected: Collection[str] = (),
        holds_out: bool = False,
    ) -> None:
        """A first row that holds all the `expected` names is a header, even if they are numbers."""
        self._spec, self._check, self._interpret = spec, check, interpret
        self._expected, self._holds_out = expected, holds_out
        files, ignored = data_files(list_files(spec.path, revealed(spec.storage_options)), spec)
        size = sum(file.size for file in files)
        small = size <= SMALL_BYTES and len(files) <= SMALL_FILES
        self._files = [file.with_digest() for file in files] if small else files
        self._files = with_common_width(self._files, spec, expected)
        self._first = self._first_with_rows()
        if expected and spec.header is None and self._first.columns and not self._first.named:
            with_header = spec.model_copy(update={"header": True})
            if set(expected) <= set(inspect(self._first.file, with_header).columns):
                self._spec = with_header
                self._first = self._first_with_rows()
        known = self._glance(self._files if small else _spread(self._files))
        names = (str(file).rpartition("/")[2] for file in ignored)
        self._notices = [f"Ignored files of other kinds: {listed(names)}."] if ignored else []
        self._dataset: FileDataset | None = None
        self._split_by: tuple[SplitBy, bool] | None = None
        self.format = self._first.format
        self.paths, self.storage_options = [file.url for file in files], spec.storage_options
        self.fingerprint = _fingerprint(self._files, spec)
        self.contents = _fingerprint(self._files, FilesData(path=spec.path))
        if any(layout.corrected for layout in known.layouts):
            self.fingerprint, self.contents = map(fingerprint, (self.fingerprint, self.contents))
        self.rows, self.rows_exact = self._count_rows(known, size)
        if small and _decode_within(known.layouts, SMALL_DECODED_BYTES):
            seen = self._dataset = self._scan(in_this_process, thorough=True, known=known)
            self.rows, self.rows_exact = seen.rows, True
        else:
            seen = self._sample(known)
        self._describe(seen)

    def _describe(self, seen: FileDataset) -> None:
        self._rows_seen, self.carried = seen.rows, seen.carried
        if isinstance(self._interpreter, WholeTables):
            self.seen = seen
        self.schema, self.row_bytes = seen.schema, seen.row_bytes
        self.notices, self.columns = seen.notices, seen.columns

    @property
    def scanned(self) -> bool:
        return self._dataset is not None

    def scan(self, mapper: Mapper, tell: Tell | None = None) -> FileDataset:
        thorough = self._interpreter.ask.thorough
        return self._dataset or self._scan(mapper, thorough=thorough, tell=tell)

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
        return InputError(f"{without_credentials(self._spec.path)} has no rows.")

    def _glance(self, files: list[DataFile]) -> Alignment:
        """Gives roles to the columns of these files."""
        known = Alignment(self._first, self._spec, files, in_this_process)
        try:
            self._interpreter = self._interpret(known.merged)
        except InputError:
            if len(files) == len(self._files):
                raise
            return self._glance(self._files)  # Another file may have the column that is sought.
        self._columns = known.merged.columns
        return known

    def _count_rows(self, known: Alignment, size: int) -> tuple[int, bool]:
        rows = sum(layout.rows for layout in known.layouts)
        covered = sum(layout.file.size for layout in known.layouts)
        if covered == size and all(layout.rows_exact for layout in known.layouts):
            return rows, True
        return max(1, round(rows * size / covered)), False

    def _sample(self, known: Alignment) -> FileDataset:
        ask = self._interpreter.ask
        for layout in known.settled(ask, self._expected, in_this_process):
            with layout.file.reading():
                findings = layout.parts[0].sample(ask, SAMPLE_ROWS)
            if findings.error:
                raise InputError(str(findings.error))
            if findings.profiles or findings.carried:
                break
        else:
            if not _decode_within(known.layouts, SMALL_DECODED_BYTES):
                raise InputError(
                    f"{self._first.file} starts with nothing but empty lines. Remove them."
                )
            return self._scan(in_this_process, thorough=False)
        if self._interpreter.needs_rescan(findings):
            return self._sample(known)
        if isinstance(self._interpreter, NewSchema):
            self._interpreter.learn_from(findings)
        findings.notices = self._first.notices
        return self._assemble(findings, whole=False)

    def _scan(
        self,
        mapper: Mapper,
        *,
        thorough: bool,
        known: Alignment | None = None,
        tell: Tell | None = None,
    ) -> FileDataset:
        inspector = mapper if len(self._files) > 1 else in_this_process
        known = known or Alignment(self._first, self._spec, self._files, inspector)
        if known.merged.columns != self._columns:
            self._interpreter, self._columns = self._interpret(known.merged), known.merged.columns
            thorough = True  # The sample did not see these columns.
        layouts = known.settled(self._interpreter.ask, self._expected, inspector)
        parts = [part for layout in layouts for part in layout.parts]
        notices = [notice for layout in layouts for notice in layout.notices]
        dataset = self._read_through(parts, mapper, thorough, notices, tell)
        known.account_for(dataset, layouts)
        if self._check:
            self._check(dataset)
        return dataset

    def _read_through(
        self,
        parts: list[Part],
        mapper: Mapper,
        thorough: bool,
        notices: list[str],
        tell: Tell | None,
    ) -> FileDataset:
        def scanned() -> Findings:
            ask = replace(self._interpreter.ask, thorough=thorough)
            return scan_parts(parts, ask, mapper, tell)

        findings = scanned()
        if not any(piece.rows for piece in findings.pieces):
            raise self._no_rows()
        while self._interpreter.needs_rescan(findings):
            findings = scanned()
        findings.notices = list(dict.fromkeys(notices + findings.notices))
        dataset = self._assemble(findings, whole=True)
        if isinstance(self._interpreter, NewSchema):
            dataset.settle_times(mapper, labelled=self._interpreter.needs.supervised)
            if entity := screen_for_leaks(dataset, self._interpreter, mapper):
                findings.notices.append(self._interpreter.group_by(entity, dataset.schema))
                return self._assemble(findings, whole=True)
        return dataset

    def _assemble(self, findings: Findings, *, whole: bool) -> FileDataset:
        findings.notices = list(dict.fromkeys(self._notices + findings.notices))
        understood = self._interpreter.understand(findings, whole=whole)
        if isinstance(self._interpreter, NewSchema) and understood.schema.features:
            self._split_by = self._split_by or steadiest_split(findings, understood)
            understood.schema.split_by, is_new = self._split_by
            understood.schema.new_readings += ["the held-out rows"] * (is_new and self._holds_out)
        return FileDataset(findings, understood)


def _spread(files: list[DataFile]) -> list[DataFile]:
    """A few of them, from the first to the last."""
    steps = (at * (len(files) - 1) // (GLANCED_FILES - 1) for at in range(GLANCED_FILES))
    return [files[at] for at in dict.fromkeys(steps)]


def _decode_within(layouts: list[Layout], budget: int) -> bool:
    """A file that is small on disk can unpack to any size."""
    for layout in layouts:
        if layout.parts:
            with layout.file.reading(verify=False):
                measured = layout.parts[0].bytes_up_to(budget + 1)
            if (budget := budget - (measured or layout.decoded_bytes)) < 0:
                return False
    return True


def _fingerprint(files: list[DataFile], spec: FilesData) -> str:
    return fingerprint([file.identity for file in files], spec.reading_settings())
