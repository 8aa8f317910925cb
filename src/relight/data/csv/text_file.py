"""A text file as a stream of bytes, whatever its compression and encoding."""

import codecs
import lzma
import re
import zipfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from relight.core.errors import InputError
from relight.data.cursors import read_range
from relight.data.files import DataFile

CHUNK_BYTES = 2**20
COMPRESSIONS = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"BZh91": "bz2",
    b"\xfd7zXZ": "xz",
    b"PK\x03\x04": "zip",
}
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
CUT_ANYWHERE = (None, "utf-8", "ascii", "cp1252", "iso8859-1")
"""Encodings in which a line can be read without the lines before it."""
LINE_BREAK = re.compile(rb"\r\n?|\n")


@dataclass(frozen=True)
class TextFile:
    """Offsets count decompressed bytes, and UTF-8 ones where the encoding is converted."""

    file: DataFile
    compression: str | None
    encoding: str | None
    """None while every byte seen is ASCII."""

    @property
    def seekable(self) -> bool:
        return not self.compression and self.encoding in CUT_ANYWHERE

    def chunks(self, offset: int = 0) -> Generator[bytes, None, None]:
        with ExitStack() as stack:
            stream = self._decompressed(stack)
            if self.seekable:
                stream.seek(offset)
                offset = 0
            chunks = iter(lambda: bytes(stream.read(CHUNK_BYTES)), b"")
            for chunk in chunks if self.encoding in CUT_ANYWHERE else self._converted(chunks):
                if offset < len(chunk):
                    yield chunk[offset:]
                offset = max(0, offset - len(chunk))

    def head(self, size: int) -> bytes:
        data = b""
        with closing(self.chunks()) as chunks:
            while len(data) < size and (chunk := next(chunks, b"")):
                data += chunk
        return data[:size]

    def read(self, begin: int, end: int) -> bytes:
        if not self.seekable:
            return b"".join(read_range(self, self.chunks, begin, end))
        with self.file.open() as stream:
            stream.seek(begin)
            return stream.read(end - begin)

    def lines_before(self, offset: int) -> int:
        lines, last = 0, b""
        with closing(self.chunks()) as chunks:
            while offset > 0 and (chunk := next(chunks, b"")[:offset]):
                lines += chunk.count(b"\n") + chunk.count(b"\r") - (last + chunk).count(b"\r\n")
                offset, last = offset - len(chunk), chunk[-1:]
        return lines

    def decode(self, data: bytes) -> str:
        """Raises UnicodeDecodeError."""
        if self.encoding is None:
            return data.decode(_eight_bit_encoding(data) or "ascii")
        return data.decode(self.encoding if self.encoding in CUT_ANYWHERE else "utf-8")

    def _decompressed(self, stack: ExitStack) -> Any:
        stream = stack.enter_context(self.file.open())
        if self.compression == "xz":
            return stack.enter_context(lzma.open(stream))
        if self.compression == "zip":
            archive = stack.enter_context(zipfile.ZipFile(stream))
            members = [name for name in archive.namelist() if not re.search("^__|/$", name)]
            if len(members) != 1:
                raise InputError(f"{self.file} holds {len(members)} files. Unpack it first.")
            return stack.enter_context(archive.open(members[0]))
        if self.compression:
            return stack.enter_context(pa.CompressedInputStream(stream, self.compression))
        return stream

    def _converted(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from (text.encode() for text in codecs.iterdecode(chunks, str(self.encoding)))
        except UnicodeError as error:
            raise InputError(
                f"{self.file} is cut short, or is not {self.encoding} ({error}). "
                "data.encoding sets the encoding."
            ) from error


def open_text(file: DataFile, encoding: str | None) -> TextFile:
    with file.open() as stream:
        magic = stream.read(8)
    compression = next(
        (name for start, name in COMPRESSIONS.items() if magic.startswith(start)), None
    )
    text = TextFile(file, compression, None)
    if encoding:
        return replace(text, encoding=encoding.removesuffix("-sig"))
    return replace(text, encoding=_guess_encoding(text.head(CHUNK_BYTES)))


def _guess_encoding(head: bytes) -> str | None:
    for mark, name in BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return name
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) // 8 and min(even, odd) < max(even, odd) / 10:
        return "utf-16-be" if even > odd else "utf-16-le"
    return _eight_bit_encoding(head)


def _eight_bit_encoding(data: bytes) -> str | None:
    """Text that is mostly UTF-8 counts as UTF-8, so that its bad bytes get reported."""
    if data.isascii():
        return None
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(data)
    invalid = text.count("\ufffd") - data.count("\ufffd".encode())
    beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
    return "utf-8" if 2 * invalid <= beyond_ascii else "cp1252"
