"""Telling a file's format, and handing it to the reader for that format."""

from importlib import import_module

from relight.core.errors import InputError
from relight.data.limits import MAX_COLUMNS, check_limit
from relight.data.names import loose
from relight.data.readers.files import DataFile
from relight.data.readers.pieces import Layout
from relight.data.spec import FileFormat, FilesData

READERS: dict[FileFormat, str] = {
    "csv": "csv.parts",
    "parquet": "parquet",
    "npy": "arrays.parts",
    "npz": "arrays.parts",
    "zarr": "arrays.parts",
    "h5ad": "arrays.parts",
}
SUFFIXES: dict[str, FileFormat] = {
    **dict.fromkeys(("csv", "tsv", "tab", "psv"), "csv"),
    **dict.fromkeys(("parquet", "parq", "pq"), "parquet"),
    "npy": "npy",
    "npz": "npz",
    **dict.fromkeys(("h5ad", "h5", "hdf5"), "h5ad"),
}
MAGIC: dict[bytes, FileFormat] = {b"PAR1": "parquet", b"\x93NUMPY": "npy", b"\x89HDF": "h5ad"}
COMPRESSED = ("gz", "gzip", "zst", "zstd", "bz2", "xz", "zip")
FOREIGN = {
    **dict.fromkeys(("xlsx", "xls", "xlsm", "ods"), "a spreadsheet"),
    **dict.fromkeys(("json", "jsonl", "ndjson"), "JSON"),
    **dict.fromkeys(("pkl", "pickle"), "a pickle, which could run code"),
}
NOT_DATA = (
    *("md", "crc", "log", "toml", "yaml", "yml", "png", "pdf", "html", "py", "ini"),
    *("tmp", "bak", "old", "orig"),
)
PLAIN = ("", "txt", "dat", "data", "snappy")
"""Endings that name no format, and do not mark a copy either."""


def _stem_and_suffix(name: object) -> tuple[str, str]:
    """Of a path, without the ending of its compression."""
    folder, slash, leaf = str(name).split("::")[0].rpartition("/")
    parts = leaf.split(".")
    while len(parts) > 1 and parts[-1].lower() in COMPRESSED:
        parts.pop()
    suffix = parts.pop().lower() if len(parts) > 1 else ""
    return folder + slash + ".".join(parts), suffix


def _suffix(name: object) -> str:
    return _stem_and_suffix(name)[1]


def is_never_data(name: object) -> bool:
    return _suffix(name) in NOT_DATA or str(name).endswith("~")


def may_be_parquet(name: str) -> bool:
    return SUFFIXES.get(_suffix(name)) == "parquet" or _suffix(name) in ("", "orc", "avro")


def _named_format(file: DataFile) -> FileFormat | None:
    return "zarr" if file.is_folder else SUFFIXES.get(_suffix(file))


def data_files(files: list[DataFile], spec: FilesData) -> tuple[list[DataFile], list[DataFile]]:
    """The files to read, and those that only lie beside them, such as a README."""
    formats = {_named_format(file) for file in files} - {None}
    if spec.format in formats:
        formats = {spec.format}
    if len(formats) > 1:
        raise InputError(
            f"data.path covers files of several formats: {', '.join(sorted(map(str, formats)))}. "
            "Choose one with data.format or a glob."
        )
    unnamed = [
        file
        for file in files
        if not (_named_format(file) or is_never_data(file) or _suffix(file) in FOREIGN)
    ]
    named = [file for file in files if _named_format(file) in formats]
    kept = set(named + _alike(named[0], unnamed, spec) if named else unnamed or files)
    data = [file for file in files if file in kept]
    _refuse_copies(data)
    return data, [file for file in files if file not in kept]


def _alike(model: DataFile, others: list[DataFile], spec: FilesData) -> list[DataFile]:
    """The files that hold the same table as `model`, though their names do not say so."""
    if not others or not (table := _table(model, spec)):
        return []
    odd = {_suffix(file): file for file in others if _suffix(file) not in PLAIN}
    for file in odd.values():
        if _table(file, spec) == table:
            raise InputError(
                f"{file} has the columns of {model}, and may be more rows or a copy. "
                "Choose the files with a glob in data.path, or rename it."
            )
    return [file for file in others if _suffix(file) in PLAIN and _table(file, spec) == table]


def _table(file: DataFile, spec: FilesData) -> set[str] | None:
    """The names of its columns, if it can be read at all."""
    try:
        layout = inspect(file, spec)
    except InputError:
        return None
    return set(map(loose, layout.columns + layout.matrix_names))


def _refuse_copies(files: list[DataFile]) -> None:
    """Unpacking a file often leaves the packed one beside it."""
    by_name: dict[str, DataFile] = {}
    for file in files:
        stem, suffix = _stem_and_suffix(file)
        other = by_name.setdefault(stem, file)
        endings = {suffix, _suffix(other)}  # Those of data.0 and data.1 tell parts apart.
        if other is not file and (len(endings) == 1 or endings <= {*SUFFIXES, *PLAIN}):
            raise InputError(
                f"{file} may be a copy of {other}, whose rows would then count twice. "
                "Choose the files with a glob in data.path, or rename one."
            )


def _format(file: DataFile) -> FileFormat:
    if file.is_folder:
        return "zarr"
    with file.open() as stream:
        start = stream.read(8)
    for magic, name in MAGIC.items():
        if start.startswith(magic):
            return name
    if what := FOREIGN.get(_suffix(file)):
        raise InputError(f"{file} is {what}. Save it as CSV or Parquet.")
    return _named_format(file) or "csv"


def inspect(file: DataFile, spec: FilesData) -> Layout:
    with file.reading():
        found = spec.format or _format(file)
        reader = import_module(f"{__package__}.{READERS[found]}")
        layout: Layout = reader.inspect(file, spec.model_copy(update={"format": found}))
    check_limit(len(layout.columns), MAX_COLUMNS, "columns", str(file))
    return layout
