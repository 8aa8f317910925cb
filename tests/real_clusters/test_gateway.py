"""A job through a real Dask Gateway, which starts its clusters as local processes."""

import sys
from pathlib import Path

import httpx
import pytest

from support.daemons import daemon, output_of
from support.runs import assert_same_but_for_rounding, wait_for

pytestmark = pytest.mark.clusters

URL = "http://127.0.0.1:8000"
CONFIGURATION = f"""
c.DaskGateway.backend_class = "dask_gateway_server.backends.local.UnsafeLocalBackend"
c.ClusterConfig.scheduler_cmd = ["dask", "scheduler"]
c.ClusterConfig.worker_cmd = ["dask", "worker"]
c.Proxy.address = "{URL.removeprefix("http://")}"
c.ClusterConfig.environment = {{"PATH": "{Path(sys.executable).parent}:/usr/bin:/bin"}}
"""


def test_a_gateways_cluster_runs_the_job_and_is_stopped(start, tmp_path, clean):
    (tmp_path / "dask_gateway_config.py").write_text(CONFIGURATION)
    with daemon(tmp_path, Path(sys.executable).with_name("dask-gateway-server")):
        wait_for(lambda: output_of("curl", "--fail", f"{URL}/api/health"), "it", interval=0.5)
        run = start({"cluster_class": "dask_gateway.GatewayCluster", "options": {"address": URL}})
        assert run.finish().causes == [None]
        assert_same_but_for_rounding(run, clean)
        assert httpx.get(f"{URL}/api/v1/clusters/", auth=("root", "")).json() == {}
        run.assert_left_nothing()
