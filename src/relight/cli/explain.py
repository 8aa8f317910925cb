"""`relight explain`: the cause of the failure in any log or traceback."""

import io
import sys
from argparse import Namespace
from pathlib import Path

from rich.text import Text
from xopen import xopen

from relight.cli.terminal import Terminal, say_json
from relight.core.errors import InputError
from relight.core.evidence import Diagnosis
from relight.core.text import decode
from relight.diagnosis.diagnose import diagnose_text

MAX_EXPANDED_BYTES = 512 * 2**20


def explain(arguments: Namespace) -> int:
    # A log that was rotated under its writer begins with a run of zero bytes.
    diagnosis = diagnose_text(decode(_read(arguments.file)).replace("\0", ""))
    if arguments.json:
        say_json(diagnosis.model_dump(include={"cause", "evidence", "advice"}), indent=None)
    else:
        _show(diagnosis)
    return 0


def _read(path: str) -> bytes:
    try:
        stored = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
        limit = max(len(stored), MAX_EXPANDED_BYTES)
        with xopen(io.BytesIO(stored), "rb", threads=0) as file:
            content = file.read(limit + 1)
    except Exception as error:  # Each decompressor has errors of its own.
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"Cannot read {path}: {reason}. Give a log file, or - for stdin."
        ) from None
    if len(content) > limit:
        raise InputError(
            f"{path} expands to over {limit >> 20} MiB. Unpack it, and give the part that matters."
        )
    return content


def _show(diagnosis: Diagnosis) -> None:
    terminal = Terminal()
    terminal.say(Text.assemble(("Cause: ", "bold"), (diagnosis.cause, "bold red")))
    if diagnosis.evidence:
        terminal.say("Evidence:", "bold")
    for line in diagnosis.evidence:
        terminal.say(f"  {line}")
    terminal.say(Text.assemble(("Fix: ", "bold"), diagnosis.advice))
