"""Cron expressions as Prefect's scheduler reads them. It carries a copy of the same croniter."""

import re
from datetime import datetime

_FIELDS = ("minute", "hour", "day of the month", "month", "weekday")
_HIGHEST = (59, 23, 31, 12, 6)
_LONGEST = 500


def checked_cron(cron: str) -> str:
    """The expression to give to Prefect. Raises ValueError if it would refuse or never run it."""
    fields = cron.split()
    if len(cron) > _LONGEST:
        raise _refusal(cron, f"it is over {_LONGEST} characters long")
    if len(fields) == len(_FIELDS):
        for index, field in enumerate(fields):
            if re.search(r"(?i)\b[rh]\b", field) or not _values(field, index):
                last = re.fullmatch(r"(?i)(\d)l", field) if index == 4 else None
                hint = f"; Prefect spells it L{last[1]}" if last else ""
                raise _refusal(cron, f"bad {_FIELDS[index]} {field!r:.40}{hint}")
            fields[index] = ",".join(_as_meant(term, index) for term in field.split(","))
    elif not (len(fields) == 1 and fields[0].startswith("@")):
        # Schedulers disagree on whether a sixth field, the seconds, comes first or last.
        raise _refusal(cron, "it needs five fields")
    from croniter import CroniterBadDateError

    try:
        next_time(meant := " ".join(fields), datetime.now())
    except CroniterBadDateError:
        raise _refusal(cron, "Prefect finds no day on which to run it") from None
    except (ValueError, TypeError):
        raise _refusal(cron, "Prefect cannot read it") from None
    return meant


def next_time(cron: str, after: datetime) -> datetime:
    """By the clock on the wall."""
    from croniter import croniter

    found: datetime = croniter(cron, after.replace(tzinfo=None)).get_next(datetime)
    return found


def _values(field: str, index: int) -> list[int | str]:
    """None at all for a field that is not valid."""
    from croniter import croniter

    alone = " ".join(field if place == index else "*" for place in range(len(_FIELDS)))
    try:
        return list(croniter.expand(alone)[0][index])
    except ValueError:
        return []


def _as_meant(term: str, index: int) -> str:
    """Prefect takes a range of one value, such as 2-2 or the hours 23/4, for the whole field."""
    span, _, step = term.partition("/")
    low, _, high = span.partition("-")
    if not (high or step) or (index == 4 and (low, high) == ("0", "7")):
        return term
    end = _values(high or str(_HIGHEST[index]), index)
    return low if _values(low, index) == end else term


def _refusal(cron: str, why: str) -> ValueError:
    return ValueError(f'{cron!r:.80} is not a cron expression, such as "0 2 * * *": {why}')
