"""Dates in a job's paths: `{date}`, `{date-1}` for the day before, `{date:%Y/%m/%d}`."""

import re
from datetime import UTC, date, datetime, timedelta

from relight.job.spec import Job

_PLACEHOLDER = re.compile(r"\{date([+-]\d{1,4})?(?::([^{}]+))?\}")


def day_of(job: Job, moment: datetime | None = None) -> date:
    """The date in the job's time zone, by default today's."""
    return (moment or datetime.now(UTC)).astimezone(job.schedule.zone).date()


def scheduled_day(job: Job) -> date:
    """That of the current flow run. A run that starts late, or is retried, keeps it."""
    from prefect.runtime import flow_run

    return day_of(job, flow_run.get_scheduled_start_time())


def reads_by_date(job: Job) -> bool:
    return bool(_PLACEHOLDER.search(getattr(job.data, "path", "")))


def fill_dates(job: Job, day: date | None = None) -> Job:
    day = day or day_of(job)

    def written(match: re.Match[str]) -> str:
        return (day + timedelta(days=int(match[1] or 0))).strftime(match[2] or "%Y-%m-%d")

    filled = {
        key: table.model_copy(update={"path": _PLACEHOLDER.sub(written, path)})
        for key, table in (("data", job.data), ("output", job.output))
        if (path := getattr(table, "path", None))
    }
    return job.model_copy(update=filled)
