"""The `[schedule]` and `[promotion]` tables of a job, which nightly retraining reads."""

from pydantic import Field

from relight.core.table import Table


class ScheduleSpec(Table):
    """When the job's nightly deployment runs."""

    cron: str = Field("0 2 * * *", description="A cron expression.")
    timezone: str = Field("UTC", description="An IANA time zone, such as Europe/Paris.")


class PromotionSpec(Table):
    """When a challenger replaces the champion."""
