import pytest

from relight.cluster.checks import transfers
from support.checks import checked, with_status
from support.clusters import compute_on
from support.namespaces import namespace_cluster


@pytest.fixture(scope="module")
def whole_cluster(tmp_path_factory):
    with namespace_cluster(["a", "b", "c"], tmp_path_factory.mktemp("namespaces")) as cluster:
        yield cluster


@pytest.fixture
def cluster(whole_cluster):
    yield whole_cluster
    whole_cluster.heal()


def test_the_check_names_the_pair_that_cannot_talk(cluster, monkeypatch):
    with cluster.client() as client:
        compute = compute_on(client, "xgboost")
        cluster.cut("a", "c")
        with monkeypatch.context() as patch:
            patch.setattr(transfers, "CONNECT_SECONDS", 5)
            results = checked(compute)
        (evidence,) = with_status(results, "fail").values()
        assert f"worker a ({compute.workers[0]}) cannot reach worker c" in evidence
        assert "worker b" not in evidence
        diagnosis = results["transfers"].diagnosis
        assert (diagnosis.cause, diagnosis.suspects) == ("network", ["c"])

        cluster.heal()
        assert {"transfers", "interfaces", "xgboost"} <= set(with_status(checked(compute), "pass"))
