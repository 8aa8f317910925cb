"""The wheel, outside the checkout, with no Prefect server set."""

import shutil
import site
import socket
import sqlite3
import subprocess
import sys
import venv
import zipfile
from contextlib import closing

from support.machine import ROOT
from support.runs import Command
from support.wheel import FOLDERS


def test_the_wheel_holds_every_source_file_in_one_package(wheel):
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    sources = {
        f"{package}/{path.relative_to(ROOT / folder)}"
        for folder, package in FOLDERS.items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert packed == sources


def test_the_demo_runs_from_the_wheel_on_an_embedded_server(wheel, tmp_path, monkeypatch):
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    shutil.unpack_archive(wheel, packages, "zip")
    # The dependencies are borrowed. Their folder's own .pth files, and so the checkout, are not.
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "env/bin/python"))
    where = [sys.executable, "-c", "import relight; print(relight.__file__)"]
    assert subprocess.check_output(where, text=True, cwd=tmp_path).startswith(str(packages))

    # As on a batch node: a deep scratch folder, and a proxy that loopback calls must not go to.
    scratch = tmp_path / ("scratch" * 12)
    scratch.mkdir()
    home = {"RELIGHT_HOME": str(tmp_path / "home"), "TMPDIR": str(scratch)}
    deaf = socket.socket()
    deaf.bind(("127.0.0.1", 0))
    home |= {
        "http_proxy": f"http://127.0.0.1:{deaf.getsockname()[1]}",
        "no_proxy": None,
        "NO_PROXY": None,
    }
    with deaf:
        demo = Command("demo", out=tmp_path / "out", env=home, cwd=tmp_path).finish()
    assert demo.result["metrics"]["adjusted_rand"] >= 0.99
    assert len(demo.predictions()) == 1_000_000
    assert demo.processes() == []
    with closing(sqlite3.connect(tmp_path / "home/prefect/prefect.db")) as database:
        states = "select state_type from flow_run union select state_type from task_run"
        assert database.execute(states).fetchall() == [("COMPLETED",)]
