"""One self-contained page about a run."""

from datetime import datetime
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from relight.core.error_secrets import redacting_errors
from relight.core.text import printable
from relight.report import wording
from relight.report.run_files import RUN_ROWS, read_run
from relight.report.timeline import lanes
from relight.store.folder import Folder
from relight.store.written import REPORT


@redacting_errors
def write_report(folder: Folder) -> None:
    """Write report.html from the files in a run's folder."""
    from relight.report.charts import charts  # matplotlib is slow to import.

    run = read_run(folder)
    timeline = lanes(run.result, run.events)
    pages = Environment(
        loader=PackageLoader("relight.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "figure": wording.figure,
        "duration": wording.duration,
        "counted": wording.counted,
        "named_workers": wording.named_workers,
        "clock": _clock,
        "cell": _cell,
    }
    page = pages.get_template("page.html").render(
        result=run.result,
        headline=wording.headline(run.result),
        causes=wording.CAUSES,
        spec=run.model.meta["spec"] if run.model else None,
        promotion=run.promotion,
        lanes=timeline,
        stages=list(dict.fromkeys(span.stage for lane in timeline for span in lane.spans)),
        charts=charts(run),
        preview={name: values[:RUN_ROWS] for name, values in run.predictions.items()},
    )
    folder.write(REPORT, printable(page))


def _clock(time: float) -> str:
    return datetime.fromtimestamp(time).astimezone().strftime("%a %d %b %Y, %H:%M %Z")


def _cell(value: Any) -> str:
    if isinstance(value, float | list):
        return wording.figure(value)
    return "" if value is None else str(value)
