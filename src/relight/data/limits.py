"""The largest inputs that Relight takes. Past them it refuses at once."""

from relight.core.errors import InputError

MAX_COLUMNS = 100_000
MAX_FEATURES = 2_000_000
MAX_CLASSES = 10_000
MAX_CATEGORIES = 10_000
MAX_LINE_BYTES = 16 * 2**20
MAX_WHOLE_BYTES = 2**30
"""For what a library can only read in one piece."""
MAX_WORKBOOK_BYTES = 2**28
MAX_SHEET_CELLS = 10_000_000
MAX_CENTRE_VALUES = 2**27


def check_limit(count: int, limit: int, what: str, where: str) -> None:
    if count > limit:
        raise InputError(f"{where} has {count:,} {what}; the limit is {limit:,}.")


def check_size(size: int, what: str, limit: int = MAX_WHOLE_BYTES) -> None:
    if size > limit:
        raise InputError(
            f"{what} takes {size >> 20:,} MiB and must be read whole; the limit is "
            f"{limit >> 20:,} MiB. Save it as Parquet."
        )
