"""prefect.yaml, from an installed wheel, on a process work pool."""

import os
import shutil

from support.service import Api


def test_a_worker_runs_the_deployments_of_the_installed_prefect_yaml(prefect_url, wheel, tmp_path):
    site = tmp_path / "site"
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
    # Only the task that stands for the attempt: tagged ones cannot start in a server's outage.
    assert api.post("/task_runs/count", task_runs={"tags": {"all_": ["relight"]}}) == 1


def _template():
    from prefect.workers.process import ProcessWorker

    return ProcessWorker.get_default_base_job_template()
