"""`relight exec`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from relight.core.errors import RunFailedError
from relight.job.file import parse_setting, set_value
from relight.supervisor.own_code.script import run_script
from relight.supervisor.own_code.work import Settings, say


def execute(arguments: Namespace) -> int:
    path = Path(arguments.script)
    tables: dict[str, Any] = {
        "name": path.stem,
        "output": {"path": arguments.out},
        "drill": arguments.drill,
    }
    for setting in arguments.set:
        set_value(tables, *parse_setting(setting))
    try:
        result = run_script(path, arguments.arguments, Settings.parse(tables))
    except RunFailedError as error:
        diagnosis = error.result.attempts[-1].diagnosis
        if diagnosis and diagnosis.cause == "user-code" and diagnosis.exit_code is not None:
            return diagnosis.exit_code
        raise
    if result.fallback:
        say(result.fallback)
    return 0
