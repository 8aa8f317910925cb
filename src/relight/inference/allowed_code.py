"""Which code a deployment may run. Whoever starts its runs is not the one who serves it."""

import os
from collections.abc import Iterable
from pathlib import Path

from relight.core.credentials import without_credentials
from relight.core.errors import InputError

VARIABLE = "RELIGHT_ALLOWED_CODE"
"""Folders, files, modules and URIs, one on each line or between commas."""


def allow(places: Iterable[str]) -> None:
    """For this process and its children, which may have other working folders."""
    anchored = (str(Path(each).absolute()) if Path(each).exists() else each for each in places)
    os.environ[VARIABLE] = "".join(f"{each}\n" for each in (*_allowed(), *anchored))


def require_allowed(place: str, key: str) -> None:
    """`place` is an absolute path, a module's name or a URI."""
    if not any(_is_within(place, each) for each in _allowed()):
        raise InputError(
            f"{key}: this deployment may not run code from {without_credentials(place)}. Its "
            f"operator can allow that with `relight up --allow-code PLACE`, or in {VARIABLE}."
        )


def _allowed() -> list[str]:
    listed = os.environ.get(VARIABLE, "")
    places = listed.splitlines() if "\n" in listed else listed.split(",")
    return [each.strip() for each in places if each.strip()]


def _is_within(place: str, allowed: str) -> bool:
    if Path(place).is_absolute():
        folder = Path(allowed).expanduser()
        return folder.is_absolute() and Path(place).resolve().is_relative_to(folder.resolve())
    if ".." in place or "%" in place:
        return False
    borders = ("/", "@") if ":" in allowed else (".",)
    rest = place.removeprefix(allowed := allowed.rstrip("/"))
    return place.startswith(allowed) and (not rest or rest.startswith(borders))
