import fsspec
import pytest


@pytest.fixture
def s3_bucket(monkeypatch):
    """A bucket on a server on loopback, which every process finds through its environment."""
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    s3 = fsspec.filesystem("s3")
    s3.mkdir("runs")
    yield "s3://runs"
    s3.clear_instance_cache()
    server.stop()
