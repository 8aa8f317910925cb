"""A nameless temporary file, which is gone as soon as its process is."""

import os
import tempfile
import weakref

from relight.core.errors import StorageError


class Scratch:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, data: bytes) -> int:
        """Returns where the data begins."""
        begin = self._file.tell()
        try:
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise StorageError(
                f"Cannot rearrange the data by rows in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a larger disk, or save the data as CSR or in C order."
            ) from error
        return begin

    def read(self, begin: int, size: int) -> bytes:
        return os.pread(self._file.fileno(), size, begin)
