"""A job that would exhaust the parser is refused, within a cap on memory and CPU time."""

import json
import subprocess
import sys

import pytest

from relight.core.errors import InputError
from relight.job.file import load_job, parse_job, parse_setting

LONG = ".".join(["a"] * 20_000)
JOB = '[data]\nkind = "blobs"\n[model]\nkind = "kmeans"\n'
FILES = [
    (f"{LONG} = 1", "dotted parts"),
    (f"[{LONG}]", "dotted parts"),
    (f"x = {{{LONG} = 1}}", "dotted parts"),
    (" . ".join(["'a'", '"\\""'] * 10_000) + " = 1", "dotted parts"),
    (f"x = '''a''''\ny = \"\"\"\\\"\"\"\"\n{LONG} = 1", "dotted parts"),
    ("".join(f"k{n}{'.a' * 25} = 1\n" for n in range(60_000)), "over 100,000 keys"),
    ("x = " + "[" * 400 + "]" * 400, "over 32 deep"),
    ("x = " + "{a = " * 5000, "over 32 deep"),
    ("x = " + "9" * 10**6, "not valid TOML"),
    ('x = "' + '\\"' * 10**6, "not valid TOML"),
    (JOB + "".join(f"k{n} = 1\n" for n in range(50_000)), "49,980 more mistakes"),
]
SETTINGS = [
    (f"{LONG}=1", "dotted parts"),
    (f"x={{{LONG} = 1}}", "dotted parts"),
    (f"x=1\n{LONG} = 1", "dotted parts"),
    ("x=" + "[" * 5000, "over 32 deep"),
    ("x=" + "[" * 400 + "]" * 400, "over 32 deep"),
]
CAPPED = """
import json, pathlib, resource, sys
from relight.core.errors import InputError
from relight.job.file import load_job, parse_setting

resource.setrlimit(resource.RLIMIT_DATA, (400 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
path = pathlib.Path(sys.argv[1])
for text, settings in json.load(sys.stdin):
    path.write_text(text)
    try:
        load_job(path, dict(map(parse_setting, settings)))
    except InputError as error:
        print(json.dumps(str(error)))
"""


def test_each_is_refused_within_the_caps(tmp_path):
    cases = [(text, []) for text, _ in FILES] + [(JOB, [text]) for text, _ in SETTINGS]
    command = [sys.executable, "-c", CAPPED, tmp_path / "job.toml"]
    refusals = subprocess.check_output(command, input=json.dumps(cases), text=True).splitlines()
    for refusal, (_, expected) in zip(refusals, FILES + SETTINGS, strict=True):
        assert expected in refusal and len(refusal) < 5000


def test_a_dict_that_holds_itself_is_refused():
    tables = {}
    tables["data"] = tables["model"] = tables
    with pytest.raises(InputError, match="over 32 deep"):
        parse_job(tables)


def test_dots_in_text_and_long_lists_are_ordinary(tmp_path):
    names, weights = [f"a.b.{n}" for n in range(110_000)], [0.5] * 110_000
    (tmp_path / "job.toml").write_text(
        f"# {LONG}\n[data]\npath = '{LONG}'\ntarget = '''\n{LONG}'''\nfeatures = {names}\n"
        f'[model]\nkind = "xgboost"\nparams.feature_weights = {weights}\n'
    )
    assert load_job(tmp_path / "job.toml").data.features == names
    assert parse_setting(f"name={LONG}") == ("name", LONG)
