"""Take the examples out of the README and the manual, and run them as a reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path

from support.machine import ROOT
from support.runs import PATIENCE

PAGES = [
    "README.md",
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md")),
]


def blocks(page, *languages):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```$", (ROOT / page).read_text(), re.M | re.S)
    return [text for language, text in fenced if language in languages]


def shell(script, folder, env=os.environ):
    return _run(["bash", "-euo", "pipefail", "-c", script], folder, env)


def python(script, folder):
    return _run([sys.executable, "-c", script], folder, os.environ)


def _run(command, folder, env):
    env = {key: value for key, value in env.items() if value is not None}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    done = subprocess.run(
        command, cwd=folder, env=env, capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
