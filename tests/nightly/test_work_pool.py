"""prefect.yaml, from an installed wheel, on a process work pool."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.service import Api

SOURCES = ("src", "flows", "tasks", "deployments")


@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv to build the wheel")
def test_a_worker_runs_the_deployments_of_the_installed_prefect_yaml(prefect_url, tmp_path):
    repository, copy, site = Path(__file__).parents[2], tmp_path / "copy", tmp_path / "site"
    for name in SOURCES:
        shutil.copytree(repository / name, copy / name)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(repository / name, copy)
    subprocess.run(["uv", "build", "-q", "--wheel"], cwd=copy, check=True)
    (wheel,) = copy.glob("dist/*.whl")
    shutil.unpack_archive(wheel, site, "zip")
    api = Api(prefect_url, {**os.environ, "PYTHONPATH": str(site)})

    api.post("/work_pools/", name="relight", type="process", base_job_template=_template())
    deployments = site / "relight/deployments/prefect.yaml"
    api.prefect("deploy", "--all", "--prefect-file", deployments, cwd=tmp_path)
    assert not api.deployment("retrain/nightly")["schedules"][0]["active"]
    assert "model" in api.deployment("predict/on-demand")["parameter_openapi_schema"]["properties"]
    run = api.start("train/on-demand", data={"kind": "blobs", "n_samples": 1000})
    api.prefect("worker", "start", "--pool", "relight", "--run-once", cwd=tmp_path)
    api.finish(run)
    assert api.result(run)["rows"] == 1000
    assert api.attempts(run)[0]["tags"] == ["relight"]


def _template():
    from prefect.workers.process import ProcessWorker

    return ProcessWorker.get_default_base_job_template()
