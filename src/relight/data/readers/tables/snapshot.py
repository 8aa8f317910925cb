"""What a table's library says of its current snapshot."""

from dataclasses import dataclass, field


class UnsupportedError(Exception):
    """The table is sound, but uses something that Relight cannot apply to its rows."""


@dataclass
class Member:
    """One Parquet file."""

    path: str
    """Within the table's file system."""
    constants: dict[str, str | None] = field(default_factory=dict)
    deleted: bytes = b""
    """The positions of its deleted rows, as int64."""


@dataclass
class Snapshot:
    name: str
    members: list[Member]
    columns: dict[str | int, str]
    """Each column's name, by the field id or the name that files hold it under."""
