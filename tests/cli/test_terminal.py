"""Whatever a column, a path or a log holds, the terminal gets text."""

import bz2
import gzip
import lzma

import pytest
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from relight.cli import explain
from relight.cli.arguments import build_parser
from relight.cli.display import Display, show_summary
from relight.cli.main import _run
from relight.cli.terminal import Terminal
from relight.core.plan import Plan
from relight.core.result import Attempt, Result
from relight.report.markdown import escape_markdown
from support.runs import write_job

CODES = "\x1b\x07\r\x08\x9b\x9d\x7f\u202e\u2066"
HOSTILE = "a\x1b]0;title\x07\x1b[2J\r\x08\x9b31m\x9d\x7f\u202e\u2066[/bold]:smile:z"
FAULT = b"NCCL WARN Duplicate GPU detected : rank 1 and rank 0"


def relight(*arguments):
    return _run(build_parser().parse_args(list(map(str, arguments))))


def assert_only_text(capsys, expected="[/bold]:smile:z"):
    shown = "".join(capsys.readouterr())
    assert not set(shown) & set(CODES)
    assert expected in shown


@pytest.mark.parametrize("wrap", [str, Text, Panel, Table, lambda text: Table(title=text)])
def test_every_renderable_is_cleaned(wrap, capsys):
    Terminal().print(wrap(HOSTILE), HOSTILE)
    assert_only_text(capsys, r"a\x1b]0;title")


def test_a_run_shows_text(capsys):
    plan = Plan(engine="blockwise", device="cpu", protocol="tcp", n_workers=1)
    failed = {"attempt": 1, "cause": "input", "evidence": [HOSTILE], "remedy": HOSTILE}
    with Display(verbose=True) as display:
        display.show({"event": "notice", "text": HOSTILE})
        display.show({"event": "log", "line": HOSTILE})
        display.show({"event": "attempt-failed", **failed})
    words = {"name": HOSTILE, "path": HOSTILE, "fallback": HOSTILE, "metrics": {HOSTILE: 1.0}}
    show_summary(Result(status="completed", attempts=[Attempt(plan=plan, started=0)], **words))
    assert_only_text(capsys)


@pytest.mark.parametrize(("target", "code"), [("y", 0), ("absent", 2)])
def test_validate_shows_text(target, code, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    rows = "".join(f"{n * 7 % 11}.5,{n % 2}\n" for n in range(40))
    (data := tmp_path / "a\x1b[2J.csv").write_text(f'"{HOSTILE}",y\n{rows}')
    tables = {"data": {"path": data, "target": target}, "model": {"kind": "kmeans"}}
    assert relight("validate", write_job(tmp_path / "job.toml", **tables)) == code
    assert_only_text(capsys)


def test_a_traceback_shows_text(monkeypatch, capsys):
    def fail(_):
        raise RuntimeError(f"{HOSTILE} at ftp://me:hunter22@host")

    monkeypatch.setattr(explain, "explain", fail)
    assert relight("explain", "-") == 1
    assert_only_text(capsys, "at ftp://[redacted]@host")


def test_markdown_holds_no_control_code():
    assert not set(escape_markdown(HOSTILE)) & set(CODES)


@pytest.mark.parametrize(
    "content",
    [bz2.compress(FAULT, 1), lzma.compress(FAULT), FAULT, b"\0" * 5000 + FAULT],
    ids=["bzip2", "xz", "plain", "rotated"],
)
def test_a_log_is_opened_by_its_content(content, tmp_path, capsys):
    (tmp_path / "log.gz").write_bytes(content)
    assert relight("explain", tmp_path / "log.gz") == 0
    assert "Cause: nccl" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("content", "message"),
    [(gzip.compress(FAULT * 10**5), "expands to over 1 MiB"), (lzma.compress(FAULT)[:40], "read")],
    ids=["huge", "cut"],
)
def test_a_bad_archive_is_refused(content, message, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(explain, "MAX_EXPANDED_BYTES", 2**20)
    (tmp_path / "log").write_bytes(content)
    assert relight("explain", tmp_path / "log") == 2
    assert message in capsys.readouterr().err
