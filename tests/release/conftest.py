import tarfile
from pathlib import Path

import pytest

ARCHIVES = sorted(Path(__file__).parent.glob("format-*/stored.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.parent.name)
def stored(request, tmp_path, monkeypatch):
    """What a release left on disk (see make_archive.py), in a new place, as the working folder."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RELIGHT_HOME", str(tmp_path / "home"))
    return tmp_path
