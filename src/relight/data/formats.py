"""Telling a file's format, and handing it to the reader for that format."""

from importlib import import_module

from relight.core.data_spec import FileFormat, FilesData
from relight.core.errors import InputError
from relight.data.files import DataFile
from relight.data.limits import MAX_COLUMNS, MAX_FEATURES, check_limit
from relight.data.pieces import Layout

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
    "md",
    "crc",
    "log",
    "toml",
    "yaml",
    "yml",
    "tmp",
    "bak",
    "png",
    "pdf",
    "html",
    "py",
    "ini",
)


def _suffix(file: DataFile) -> str:
    _, *suffixes = str(file).split("::")[0].rpartition("/")[2].lower().split(".")
    return next((suffix for suffix in reversed(suffixes) if suffix not in COMPRESSED), "")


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

    def is_data(file: DataFile) -> bool:
        return (
            _named_format(file) in formats
            if formats
            else _suffix(file) not in (*NOT_DATA, *FOREIGN)
        )

    kept = [file for file in files if is_data(file)]
    return (kept, [file for file in files if not is_data(file)]) if kept else (files, [])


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
        reader = import_module(f"relight.data.{READERS[found]}")
        layout: Layout = reader.inspect(file, spec.model_copy(update={"format": found}))
    check_limit(len(layout.columns), MAX_COLUMNS, "columns", str(file))
    check_limit(len(layout.matrix_names), MAX_FEATURES, "features", str(file))
    return layout
