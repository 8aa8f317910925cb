"""The rows that a neighbour model searches, as .npz files in its folder."""

import io
import math
import struct
import zipfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

from relight.compute.rows import Rows
from relight.core import arrays
from relight.core.arrays import Array
from relight.core.plan import Device
from relight.store.bundle import DamagedBundleError
from relight.store.folder import Folder

# Small enough for any worker to load, whatever wrote it.
FILE_BYTES = 32 * 2**20
_CSR_PARTS = ("data", "indices", "indptr")
# What precedes a zip member ends with the lengths of its name and its extra field.
_MEMBER_HEADER = struct.Struct("<26xHH")
# Of a .npy file of one or two dimensions.
_MAGIC_BYTES, _HEADER_BYTES = 8, 128


class ReferenceFile(NamedTuple):
    """The usable rows from `start` to `stop`. Where there are none, no file exists."""

    start: int
    stop: int
    rows: int
    size: int
    checksums: list[int]
    """The CRC-32 of each array, as the zip format stores it."""
    band: int | None = None
    """In a model with cells, it has only the rows of the cells of this band."""

    @property
    def name(self) -> str:
        band = "" if self.band is None else f"-{self.band:02d}"
        return f"{self.start:012d}-{self.stop:012d}{band}.npz"


@dataclass
class IndexRows:
    features: Array
    positions: NDArray[np.int64]
    cells: NDArray[np.int32] | None = None

    @property
    def nbytes(self) -> int:
        return arrays.nbytes(self.features)


def write_files(
    folder: Folder,
    threads: int,
    rows: Rows,
    band: int | None = None,
    cells: NDArray[np.int32] | None = None,
) -> list[ReferenceFile]:
    if not len(rows):
        return [ReferenceFile(rows.start, rows.stop, 0, 0, [], band)]
    x, positions = rows.features, rows.positions()
    x = arrays.to_host(x) if arrays.is_sparse(x) else x
    count = -(-(arrays.nbytes(x) + positions.nbytes) // FILE_BYTES)

    def write(span: slice) -> ReferenceFile:
        start = int(positions[span.start]) if span.start else rows.start
        stop = int(positions[span.stop]) if span.stop < len(rows) else rows.stop
        file = ReferenceFile(start, stop, span.stop - span.start, 0, [], band)
        members = _members(x[span], positions[span])
        members |= {} if cells is None else {"cells": cells[span]}
        with folder.create(file.name) as stream:
            with zipfile.ZipFile(stream, "w") as archive:
                for name, array in members.items():
                    _write_member(archive, name, arrays.to_device(array, arrays.device_of(array)))
            return file._replace(size=stream.tell(), checksums=_checksums(archive))

    with ThreadPoolExecutor(threads) as pool:
        each = pool.map if min(threads, count) > 1 else map
        return list(each(write, arrays.spans(len(rows), -(-len(rows) // count))))


def read_files(
    folder: Folder, files: Sequence[ReferenceFile], width: int, device: Device, threads: int
) -> IndexRows:
    """The files' rows as one matrix on `device`."""
    with ThreadPoolExecutor(threads) as pool:
        pieces = list(pool.map(lambda file: _read(folder, file, width, device), files))
    positions = np.concatenate([piece.positions for piece in pieces])
    cells = [piece.cells for piece in pieces if piece.cells is not None]
    features = stack([piece.features for piece in pieces], device)
    return IndexRows(features, positions, np.concatenate(cells) if cells else None)


def stack(pieces: Sequence[Array], device: Device) -> Array:
    """Matrices, one below the other on `device`."""
    if len(pieces) == 1:
        return arrays.to_device(pieces[0], device)
    if arrays.is_sparse(pieces[0]):
        from scipy.sparse import vstack

        return arrays.to_device(vstack(pieces, format="csr"), device)
    return arrays.module_for(device).concatenate([arrays.to_device(x, device) for x in pieces])


def intact(folder: Folder, files: Sequence[ReferenceFile]) -> list[ReferenceFile]:
    """The files that are there with the right size. Their content is checked when it is read."""
    sizes = folder.sizes()
    return [file for file in files if not file.rows or sizes.get(file.name) == file.size]


def require_intact(folder: Folder, files: Sequence[ReferenceFile]) -> None:
    present = {file.name for file in intact(folder, files)}
    for file in files:
        if file.name not in present:
            raise damaged(folder, file, "it is missing, or has another size")


def damaged(folder: Folder, file: ReferenceFile, problem: object) -> DamagedBundleError:
    return DamagedBundleError(
        f"The model's file {folder}/{file.name} is damaged: {problem}. "
        "Copy the whole model folder again, or fit the model again."
    )


def _members(x: Array, positions: NDArray[np.int64]) -> dict[str, Array]:
    members = {name: getattr(x, name) for name in _CSR_PARTS} if arrays.is_sparse(x) else {"x": x}
    return members | {"positions": positions}


def _checksums(archive: zipfile.ZipFile) -> list[int]:
    return [member.CRC for member in archive.infolist()]


def _write_member(archive: zipfile.ZipFile, name: str, array: Array) -> None:
    """What `np.savez` writes, without its copy of the array."""
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
        np.lib.format.write_array_header_1_0(member, header)
        for piece in arrays.host_pieces(array):
            member.write(piece)


def _read_member(stream: IO[bytes], member: zipfile.ZipInfo, device: Device) -> Array:
    """Straight into the array: the small copies that `np.load` makes take several times as long."""
    stream.seek(member.header_offset)
    stream.seek(sum(_MEMBER_HEADER.unpack(stream.read(_MEMBER_HEADER.size))), io.SEEK_CUR)
    header = stream.read(_HEADER_BYTES)
    try:
        with arrays.parsing_a_header:
            shape, _, dtype = np.lib.format.read_array_header_1_0(io.BytesIO(header[_MAGIC_BYTES:]))
    except Exception as error:  # It is parsed as Python, before its checksum is known.
        raise ValueError(f"{member.filename} has no valid header") from error
    size = len(header) + math.prod(shape) * dtype.itemsize
    if dtype.kind not in "if" or size != member.file_size:
        raise ValueError(f"{member.filename} does not match its header")
    array, checksum = arrays.module_for(device).empty(shape, dtype), crc32(header)
    for piece in arrays.pieces_to_fill(array):
        count = stream.readinto(piece)  # type: ignore[attr-defined]
        checksum = crc32(piece[:count], checksum)
    if checksum != member.CRC:
        raise ValueError(f"{member.filename} does not match its checksum")
    return array


def _read(folder: Folder, file: ReferenceFile, width: int, device: Device) -> IndexRows:
    members = {}
    try:
        with folder.open(file.name) as stream, zipfile.ZipFile(stream) as archive:
            if _checksums(archive) != file.checksums:
                raise ValueError("it is not the file that the model was stored with")
            for member in archive.infolist():
                if not 0 <= member.header_offset <= file.size - member.file_size:
                    raise ValueError(f"{member.filename} lies outside it")
                name = member.filename.removesuffix(".npy")
                members[name] = _read_member(stream, member, device if name == "x" else "cpu")
        if "x" in members:
            return IndexRows(members["x"], members["positions"], members.get("cells"))
        from scipy.sparse import csr_matrix

        x = csr_matrix(tuple(members[name] for name in _CSR_PARTS), shape=(file.rows, width))
        x.check_format()
        return IndexRows(x, members["positions"], members.get("cells"))
    except (FileNotFoundError, zipfile.BadZipFile, struct.error, ValueError, KeyError) as error:
        raise damaged(folder, file, error) from error
