"""Build the wheel from a copy of the checkout."""

import shutil
import subprocess

import pytest

from support.machine import ROOT

FOLDERS = {"src/relight": "relight"} | {
    name: f"relight/{name}" for name in ("flows", "tasks", "deployments")
}


def build_wheel(copy):
    if not shutil.which("uv"):
        pytest.skip("needs uv to build the wheel")
    for name in FOLDERS:
        shutil.copytree(ROOT / name, copy / name)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    subprocess.run(["uv", "build", "--quiet", "--wheel"], cwd=copy, check=True)
    (built,) = copy.glob("dist/*.whl")
    return built
