import pytest

from relight.core.redact import redact

SECRET = "Zq8vLw3Xk9Tr"


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://me:{}@db:5432/runs",
        "https://{}@example.com/repo.git",
        "redis://:a@{}@cache",
        "s3://id:left/{}@bucket/data",
        "AWS_SECRET_ACCESS_KEY={}",
        "export PREFECT_API_KEY='{} and more'",
        "{{'DB_PASSWORD': '{}', 'HOME': '/root'}}",
        '{{"client_secret": "{}"}}',
        '"{{\\"token\\": \\"{}\\"}}"',
        "storage_options={{'key': '{}', 'anon': False}}",
        "MINIO_PASS: {}",
        "tool --api-token {} --verbose",
        "Authorization: Basic {}==",
        "{{'Authorization': 'Bearer {}'}}",
        "Cookie: a=1; session={}",
        "https://b.example/x?X-Amz-Credential={0}%2F&X-Amz-Signature={0}&X-Amz-Security-Token={0}",
        "https://a.example/c?sv=2024&sig={}",
        "AccountName=a;AccountKey={}==;",
        "-----BEGIN RSA PRIVATE KEY-----\nabc\n{}\n-----END RSA PRIVATE KEY-----",
        "denied for ghp_{0}{0}",
        "eyJhbGciOiJIUzI1NiJ9.{0}.{0}",
    ],
)
def test_secret_is_removed(template):
    cleaned = redact(template.format(SECRET))
    assert SECRET not in cleaned
    assert "[redacted]" in cleaned
    assert redact(cleaned) == cleaned


@pytest.mark.parametrize(
    "text",
    [
        "Timed out trying to connect to tcp://10.0.0.1:8786 after 30 s",
        "KeyError: 'price'",
        "Key:       ('read-parquet-5615b966', 3)",
        "TokenizationError: tokenize(x) is not deterministic",
        "NCCL_SOCKET_IFNAME=eth0 PWD=/work",
        "http://host:8787/status?user=me@example.com",
    ],
)
def test_evidence_is_kept(text):
    assert redact(text) == text


def test_values_of_secret_variables_are_removed_wherever_they_appear(monkeypatch):
    monkeypatch.setenv("WAREHOUSE_PASSWORD", SECRET)
    monkeypatch.setenv("SECRET_FILE", "/etc/warehouse")
    monkeypatch.setenv("USE_TOKEN", "1")
    assert redact(f"1 bad {SECRET} in /etc/warehouse") == "1 bad [redacted] in /etc/warehouse"
