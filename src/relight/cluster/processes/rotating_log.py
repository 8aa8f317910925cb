"""Copy standard input to a private log of bounded size: `rotating_log.py FILE`.

Run as a script, with the standard library alone. It ends when its last writer has.
"""

import logging
import os
import signal
import sys
from logging.handlers import RotatingFileHandler
from pathlib import Path

LOG_BYTES = 2**24
OLDER_LOGS = 2
LONGEST_LINE = 2**16


def main(log: Path) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)  # The writers have last words.
    os.umask(0o077)
    # Opened late, so that a log which cannot be written costs its lines and not its writers.
    handler = RotatingFileHandler(log, "a", LOG_BYTES, OLDER_LOGS, "utf-8", delay=True)
    handler.terminator = ""
    while line := sys.stdin.buffer.readline(LONGEST_LINE):
        handler.handle(logging.makeLogRecord({"msg": line.decode(errors="replace")}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
