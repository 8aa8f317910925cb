import gzip
import io
import json

import pytest

from relight.cli import explain as command
from relight.cli.arguments import build_parser
from relight.core.errors import InputError

LINE = "[/bold] caf\xe9 NCCL WARN Duplicate GPU detected : rank 1 and rank 0"


def explain(file, *flags):
    return command.explain(build_parser().parse_args(["explain", str(file), *flags]))


@pytest.mark.parametrize(
    "content",
    [
        *(LINE.encode(name) for name in ("utf-8-sig", "latin-1", "utf-16", "utf-16-be", "utf-32")),
        gzip.compress(LINE.encode(), mtime=0),
    ],
    ids=range(6),
)
def test_json_from_any_encoding(content, tmp_path, capsys):
    (tmp_path / "log").write_bytes(content)
    assert explain(tmp_path / "log", "--json") == 0
    answer = json.loads(capsys.readouterr().out)
    assert list(answer) == ["cause", "evidence", "advice"]
    assert answer["cause"] == "nccl"


def test_standard_input_is_shown_as_text(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(LINE.encode())))
    assert explain("-") == 0
    assert LINE in capsys.readouterr().out


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.log"):
        explain(tmp_path / "absent.log")
