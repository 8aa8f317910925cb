"""The commands and their flags. It imports nothing, so that `--help` answers at once."""

import argparse
from typing import Any

_DRILLS = (
    "inject a real fault: kill-worker, freeze-worker, segfault-worker, exit-worker, block-worker, "
    "exhaust-memory, exhaust-gpu-memory, kill-scheduler or freeze-scheduler; "
    "add @predict to fire it during inference"
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="relight",
        description="KMeans, PCA, neighbour and XGBoost jobs on Dask that survive their cluster.",
        epilog="Exit codes: 0 done, 1 failed, 2 a mistake in the job or its data.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, handler: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.set_defaults(handler=handler)
        return added

    demo = command("demo", "jobs:demo", "cluster a million generated points, with no set-up")
    run = command("run", "jobs:run", "train and predict; the same command resumes")
    run.add_argument("job", metavar="JOB", help="a TOML job file")
    for each in (demo, run):
        each.add_argument("--out", metavar="DIR", help="the run's folder, or an fsspec URL")
        each.add_argument("--drill", metavar="FAULT", help=_DRILLS)

    predict = command("predict", "jobs:predict", "apply a stored model to new files")
    predict.add_argument("model", metavar="MODEL", help="a model's folder, or name@champion")
    predict.add_argument("data", metavar="DATA", help="a file, folder, glob or fsspec URL")
    predict.add_argument("--out", metavar="DIR", required=True, help="where the predictions go")

    validate = command("validate", "jobs:validate", "check a job and its data, without a cluster")
    validate.add_argument("job", metavar="JOB", help="a TOML job file")

    doctor = command("doctor", "doctor:doctor", "check this machine, or a job's cluster")
    doctor.add_argument("job", metavar="JOB", nargs="?", help="a TOML job file")

    explain = command("explain", "main:explain", "diagnose any log or traceback")
    explain.add_argument("file", metavar="FILE", help="a log; - reads standard input")

    for each in (demo, run, predict, validate, doctor):
        each.add_argument(
            "--set",
            metavar="KEY=VALUE",
            action="append",
            default=[],
            help="change one value of the job, such as model.n_clusters=8",
        )
    for each in (demo, run, predict, doctor):
        each.add_argument("-v", "--verbose", action="store_true", help="show the libraries' output")
    for each in (doctor, explain):
        each.add_argument("--json", action="store_true", help="print JSON")
    return parser


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:  # type: ignore[override]
        from importlib.metadata import version

        print(f"relight {version('relight')}")
        parser.exit()
