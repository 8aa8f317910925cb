"""A text file as a stream of bytes, whatever its compression and encoding."""

import codecs
import re
import threading
import zipfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import IO

import chardet
from xopen import xopen

from relight.core.errors import InputError
from relight.data.readers.cursors import read_range
from relight.data.readers.files import DataFile

CHUNK_BYTES = 2**20
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
"""Given more to choose from, chardet misses Windows-1252."""
CUT_ANYWHERE = (None, "utf-8", "ascii", "cp1252", "iso8859-1")
"""Encodings in which a line can be read without the lines before it."""
LINE_BREAK = re.compile(rb"\r\n?|\n")
_detecting = threading.Lock()


@dataclass(frozen=True)
class TextFile:
    """Offsets count decompressed bytes, and UTF-8 ones where the encoding is converted."""

    file: DataFile
    compressed: bool
    encoding: str | None
    """None while every byte seen is ASCII."""

    @property
    def seekable(self) -> bool:
        return not self.compressed and self.encoding in CUT_ANYWHERE

    def stream(self, stack: ExitStack) -> IO[bytes]:
        return _unpacked(self.file, stack)[0]

    def chunks(self, offset: int = 0, *, large: bool = False) -> Generator[bytes, None, None]:
        with ExitStack() as stack:
            stream = self.stream(stack)
            if self.seekable:
                stream.seek(offset)
                offset = 0
            chunks = iter(lambda: stream.read(CHUNK_BYTES * (4 if large else 1)), b"")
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
        with ExitStack() as stack:
            (stream := self.stream(stack)).seek(begin)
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
        encoding = self.encoding or (None if data.isascii() else _detected(data))
        return data.decode(encoding if encoding and encoding in CUT_ANYWHERE else "utf-8")

    def _converted(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from (text.encode() for text in codecs.iterdecode(chunks, str(self.encoding)))
        except UnicodeError as error:
            raise InputError(
                f"{self.file} is cut short, or is not {self.encoding} ({error}). "
                "data.encoding sets the encoding."
            ) from error


def open_text(file: DataFile, encoding: str | None) -> TextFile:
    with ExitStack() as stack:
        stream, compressed = _unpacked(file, stack)
        encoding = encoding or _detected(stream.read(CHUNK_BYTES))
    return TextFile(file, compressed, encoding and encoding.removesuffix("-sig"))


def _unpacked(file: DataFile, stack: ExitStack) -> tuple[IO[bytes], bool]:
    """The file's text, and whether it is compressed."""
    stored = stack.enter_context(file.open())
    if not stored.peek(4).startswith(b"PK\x03\x04"):
        stream = stack.enter_context(xopen(stored, "rb", threads=0))
        return stream, stream is not stored
    archive = stack.enter_context(zipfile.ZipFile(stored))
    members = [name for name in archive.namelist() if not re.search("^__|/$", name)]
    if len(members) != 1:
        raise InputError(f"{file} holds {len(members)} files. Unpack it first.")
    return stack.enter_context(archive.open(members[0])), True


def _detected(data: bytes) -> str | None:
    """The first text beyond ASCII decides, so that a bad byte further down gets reported."""
    first = 0 if data.isascii() else (len(data) - len(data.lstrip(bytes(range(128))))) // 4 * 4
    sample = data[max(0, first - 1024) : first + 256]
    with _detecting:  # Or each thread would load chardet's models.
        found = chardet.detect(sample, include_encodings=ENCODINGS, compat_names=False)["encoding"]
    return None if found == "ascii" else found
