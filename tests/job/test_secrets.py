"""A job's secrets reach the library that needs them, and nothing that is shown or stored."""

import errno
import pickle
import traceback

import pytest
from pydantic import SecretStr

from relight.core import redact as redaction
from relight.core.credentials import revealed, with_credentials_of, without_credentials
from relight.core.error_secrets import redacting_errors
from relight.core.errors import InputError
from relight.core.redact import redact
from relight.core.result import Result
from relight.job.file import parse_job
from relight.job.secrets import has_secrets, secrets_for, without_secrets

SECRET = "Zq8vLw3Xk9Tr"
JOB = {"data": {"path": "/rows.csv"}, "model": {"kind": "kmeans"}}
SETTINGS = [
    {"data.path": f"ftp://me:{SECRET}@host/rows.csv"},
    {"data.path": f"https://{SECRET}@host/rows.csv"},
    {"data.path": f"https://host/rows.csv?v=1&sig={SECRET}"},
    {"data.path": f"zip://rows.csv::https://host/a.zip?token={SECRET}"},
    {"output.path": f"sftp://me:{SECRET}@host:22/out"},
    {"cluster.address": f"wss://me:{SECRET}@host:8786"},
    {"data.storage_options": {"key": SECRET, "anon": False}},
    {"data.storage_options": {"client_kwargs": {"aws_secret_access_key": SECRET}}},
    {"data.storage_options": {"headers": {"X-Ours": SECRET}}},
    {"data.storage_options": {"proxy": f"http://me:{SECRET}@proxy"}},
    {"cluster.options": {"env": {"HF_TOKEN": SECRET, "LANG": "C"}}},
    {"cluster.options": {"job_script_prologue": [f"export DB_PASSWORD={SECRET}"]}},
]


@pytest.fixture(autouse=True)
def _nothing_remembered(monkeypatch):
    monkeypatch.setattr(redaction, "_remembered", set())


@pytest.mark.parametrize("setting", SETTINGS, ids=range(len(SETTINGS)))
def test_a_secret_is_held_but_never_shown(setting):
    job = parse_job(JOB, setting)
    public = without_secrets(job.model_dump())
    assert SECRET not in f"{job} {job!r} {job.model_dump_json()} {public}"
    assert SECRET not in redact(f"the library refused <{SECRET}>")
    ((key, given),) = setting.items()
    table, name = key.split(".")
    assert revealed(getattr(getattr(pickle.loads(pickle.dumps(job)), table), name)) == given

    deployed = parse_job(public)
    assert has_secrets(job) and not has_secrets(deployed)
    assert parse_job(dict(deployed), secrets_for(deployed, job)) == job


def test_only_credentials_are_concealed():
    options = {"endpoint_url": "http://127.0.0.1:9000", "secret": SECRET, "key_file": "/etc/key"}
    held = parse_job(JOB, {"data.storage_options": options}).data.storage_options
    assert held == options | {"secret": SecretStr(SECRET)}


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("ftp://me:a@b@host/x", "ftp://host/x"),
        ("s3://id:left/right@bucket/x", "s3://bucket/x"),
        ("https://host/x?opaque", "https://host/x"),
        ("az://box/x?sv=1&sig=a", "az://box/x"),
        ("zip://a.csv::ftp://me:pw@host/a@b.zip", "zip://a.csv::ftp://host/a@b.zip"),
        *(
            (kept, kept)
            for kept in (
                "abfs://box@account.dfs.core.windows.net/x",
                "sftp://me@host:22/a@b",
                "ftp://host:21/a@b",
                "http://[::1]:80/a@b",
                "s3://bucket/year=202?/month=1",
                "/data/a:b@c?d=e",
            )
        ),
    ],
)
def test_a_result_has_a_path_without_credentials(url, public):
    assert without_credentials(url) == Result(name="n", status="failed", path=url).path == public


@pytest.mark.parametrize(
    ("url", "used"),
    [
        ("https://host/a.csv", "https://me:pw@host/a.csv?sig=1"),
        ("https://host/b.csv", "https://me:pw@host/b.csv"),
        *((same, same) for same in ("https://host.other/a.csv", "http://host/a.csv", "/a.csv")),
        ("https://you:own@host/a.csv", "https://you:own@host/a.csv"),
    ],
)
def test_credentials_go_only_to_their_own_server(url, used):
    assert with_credentials_of("https://me:pw@host/a.csv?sig=1", url) == used


@pytest.mark.parametrize(
    "setting",
    [
        {"data.storage_options": SECRET},
        {"data": f"ftp://{'m' * 62}:{SECRET}{SECRET}@host"},
        {"cluster.n_workers": {"pass": SECRET}},
    ],
)
def test_a_mistake_quotes_no_secret(setting):
    with pytest.raises(InputError) as raised:
        parse_job(JOB, setting)
    assert SECRET[:6] not in str(raised.value)


class Stubborn(Exception):
    def __str__(self):
        return f"403 from https://host/x?sig={SECRET}"


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda url: InputError(f"cannot open {url}"), InputError),
        (lambda url: FileNotFoundError(url), FileNotFoundError),
        (lambda url: OSError(errno.EIO, "failed", url), OSError),
        (lambda url: Stubborn(), RuntimeError),
    ],
)
def test_an_error_and_its_causes_lose_their_secrets(make, kind):
    @redacting_errors
    def fail():
        try:
            raise Stubborn
        except Stubborn as cause:
            raise make(f"ftp://me:{SECRET}@host") from cause

    with pytest.raises(kind) as raised:
        fail()
    shown = "".join(traceback.format_exception(raised.value))
    assert SECRET not in shown + repr(raised.value)
    assert "Stubborn: 403 from https://host/x" in shown
