"""`relight explain`: the cause of the failure in any log or traceback."""

import gzip
import json
import sys
import zlib
from argparse import Namespace
from pathlib import Path

from relight.core.diagnosis import diagnose_text
from relight.core.errors import InputError
from relight.core.evidence import Diagnosis
from relight.core.log_lines import decode


def explain(arguments: Namespace) -> int:
    diagnosis = diagnose_text(decode(_read(arguments.file)))
    if arguments.json:
        print(json.dumps(diagnosis.model_dump(include={"cause", "evidence", "advice"})))
    else:
        _show(diagnosis)
    return 0


def _read(path: str) -> bytes:
    try:
        raw = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
        return gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"Cannot read {path}: {reason}. Give a log file, or - for stdin."
        ) from None


def _show(diagnosis: Diagnosis) -> None:
    from rich.console import Console
    from rich.text import Text

    console = Console(highlight=False, soft_wrap=True)
    console.print(Text.assemble(("Cause: ", "bold"), (diagnosis.cause, "bold red")))
    if diagnosis.evidence:
        console.print(Text("Evidence:", "bold"))
    for line in diagnosis.evidence:
        printable = "".join(letter if letter.isprintable() else " " for letter in line)
        encoded = printable.encode(console.encoding, "replace")
        console.print(Text("  " + encoded.decode(console.encoding)))
    console.print(Text.assemble(("Fix: ", "bold"), diagnosis.advice))
