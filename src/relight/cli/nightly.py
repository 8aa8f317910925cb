"""`relight retrain` and `relight up`."""

from argparse import Namespace
from pathlib import Path

from rich.console import Console

from relight.cli.display import Display, show_summary
from relight.cli.jobs import overrides
from relight.core.dated_paths import day_of
from relight.core.job_file import load_job
from relight.core.promotion import Promotion
from relight.flows.launch import failures_recorded, launch
from relight.flows.night import parse_day, prepare_night
from relight.flows.prepare import prepare_drill
from relight.store.folder import Folder
from relight.store.written import PROMOTION


def retrain(arguments: Namespace) -> int:
    out = {"output.path": arguments.out} if arguments.out else {}
    name = Path(arguments.job).stem  # Until the job can be read.
    with failures_recorded("retrain", lambda: name):
        job = load_job(arguments.job, overrides(arguments) | out)
        name = job.name
        day = parse_day(arguments.date) if arguments.date else day_of(job)
        prepare_drill(arguments.drill, job)
        night = prepare_night(job, day)
    parameters = job.model_dump() | {"date": day.isoformat(), "drill": arguments.drill}
    with Display(verbose=arguments.verbose) as display:
        result = launch(night, parameters, display.show, name="retrain")
    if not result.attempts:
        _say("Skipped.")
        return 0
    show_summary(result)
    gate = Promotion.model_validate_json(Folder(str(night.job.output.path)).read(PROMOTION))
    _say(f"Version {gate.version}: {gate.summary}")
    return 0


def up(arguments: Namespace) -> int:
    from relight.deployments.service import serve

    serve(arguments.jobs, port=arguments.port, notify=arguments.notify, say=_say)
    return 0


def _say(text: str) -> None:
    Console(highlight=False, markup=False, emoji=False, soft_wrap=True).print(text)
