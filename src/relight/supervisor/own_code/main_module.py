"""Running a script as Python would, in a process that will not exit as Python does."""

import atexit
import gc
import sys
import threading
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import Any


def run_as_main(path: str) -> None:
    """After an exception, all is left standing as evidence."""
    script = sys.modules["__main__"] = ModuleType("__main__")
    script.__file__ = str(Path(path).absolute())
    earlier, at_exit = set(threading.enumerate()), _exit_handlers()
    exit_ = None
    try:
        exec(compile(Path(path).read_bytes(), script.__file__, "exec"), vars(script))
    except SystemExit as asked:
        exit_ = SystemExit(asked.code)  # Without its frames, which hold the script's variables.
    for thread in set(threading.enumerate()) - earlier:
        pooled = "concurrent." in str(getattr(getattr(thread, "_target", thread), "__module__", ""))
        if not (thread.daemon or pooled or "concurrent." in type(thread).__module__):
            thread.join()
    at_exit.close()
    vars(script).clear()  # This closes the files that it left open, so that they are whole.
    gc.collect()
    if exit_ and exit_.code:
        raise exit_


def _exit_handlers() -> ExitStack:
    """Those that are registered from now on. Dask's and Prefect's own must not run yet."""
    handlers = ExitStack()

    def register(function: Any, /, *arguments: Any, **named: Any) -> Any:
        return handlers.callback(function, *arguments, **named)

    atexit.register = register
    return handlers
