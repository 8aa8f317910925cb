"""A registered version of a model, as MLflow's tags describe it."""

import re
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from relight.core.redact import redact_values
from relight.store.home import slug

TAG = "relight."


class Origin(BaseModel):
    """Where a version came from. Each field is a tag of it."""

    kind: str = ""
    fingerprint: str = ""
    """Of the data and the job together."""
    fit: str = ""
    """Of only what decides the model."""
    data_fingerprint: str = ""
    data_date: str = ""
    """The date in the data's path, if it has one."""
    flow_run_id: str = ""
    folder: str = ""
    attempts: int = 0


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    created: float
    run_id: str
    origin: Origin
    decision: str | None
    """The gate's reason; None if its night ended before it was settled."""
    replaced: int | None
    """The champion that it took over from."""
    staged: bool = False
    """Whether it is in MLflow's Staging or Production."""
    withdrawn: bool = False
    """Whether it counted as rolled back when Relight last moved the alias."""

    def __str__(self) -> str:
        return f"{self.name}@{self.number}"


def rolled_back(versions: list[Version], champion: Version | None) -> list[Version]:
    """Former champions that gave way to an older version, by a command or in MLflow itself."""
    if champion is None:
        return []
    replaced = {each.number: each.replaced for each in versions}
    line = [champion.number]
    while (earlier := replaced.get(line[-1])) and earlier < line[-1]:
        line.append(earlier)

    def gave_way(version: Version) -> bool:
        # A night that was never settled may have died before the alias reached its version.
        took_over = version.replaced and version.decision is not None
        return bool(took_over or version.number in replaced.values()) and version.number > line[-1]

    others = (each for each in versions if each.number not in line)
    return [each for each in others if each.withdrawn or gave_way(each)]


def registered_name(job_name: str) -> str:
    return job_name if re.fullmatch(r"[A-Za-z0-9_][\w-]{0,66}", job_name, re.A) else slug(job_name)


def version_of(found: Any) -> Version:
    tags = {key.removeprefix(TAG): value for key, value in found.tags.items() if TAG in key}
    replaced = int(tags["replaced"]) if "replaced" in tags else None
    return Version(
        found.name,
        int(found.version),
        found.creation_timestamp / 1000,
        found.run_id or "",
        Origin.model_validate(tags),
        redact_values(tags.get("decision")),
        replaced,
        found.current_stage in ("Staging", "Production"),
        tags.get("withdrawn") == "true",
    )
