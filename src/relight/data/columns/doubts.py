"""Notices about columns that were read one way, but may have been meant another."""

import re
from collections.abc import Sequence
from typing import Any

from relight.data.columns.kinds import mean_of
from relight.data.columns.profile import Profile
from relight.data.names import listed, loose

DATE_NAME = re.compile(
    r"(?i:(?<![a-z])(date|datetime|timestamp|day|dt|dob|fecha)(?![a-z])|datum|birthdate)|Date"
)
DATE_NUMBERS = {
    "a spreadsheet's serial dates": (20_000, 60_000),
    "dates such as 20240131": (19_000_101, 21_001_231),
}
MEASURE = re.compile(r"-?\d+[.,]\d+ ?[^\d\s]{1,5}")
ALSO_LABELS = ("NA", "None")


def is_named_like_a_date(name: str) -> bool:
    return bool(DATE_NAME.search(name))


def number_notices(name: str, profile: Profile) -> list[str]:
    if is_named_like_a_date(name):
        for what, (low, high) in DATE_NUMBERS.items():
            if low <= mean_of(profile, None) <= high:
                return [
                    f"{name!r} is read as plain numbers, but may hold {what}. "
                    "Save dates as 2024-01-31, or name the column in data.exclude."
                ]
    if "leading zeros" in profile.traits and "fraction" not in profile.traits:
        return [
            f"{name!r} is read as numbers, but has leading zeros, as codes do. "
            "data.categorical reads it as labels."
        ]
    return []


def category_notices(name: str, profile: Profile, categories: list[str]) -> list[str]:
    notices = lookalike_notices(name, categories)
    lost = [
        word for word in ALSO_LABELS if word in (profile.labels or ()) and word not in categories
    ]
    if lost:
        notices.append(f"In {name!r}, {listed(lost)} counts as missing; see data.default_missing.")
    measures = list(filter(MEASURE.fullmatch, categories))
    if 2 * len(measures) > len(categories):
        notices.append(
            f"{name!r} is read as labels, since values such as {measures[0]!r} are not numbers."
        )
    return notices


def lookalike_notices(name: str, labels: Sequence[Any]) -> list[str]:
    """Labels that differ only in case or a final stop are often slips, but not always."""
    seen: dict[str, str] = {}
    for label in map(str, labels):
        if len(label) > 2 and (other := seen.setdefault(loose(label).rstrip("."), label)) != label:
            return [f"{name!r} has both {other!r} and {label!r}, which count as different values."]
    return []


def id_notices(name: str, ids: Profile) -> list[str]:
    if "rounded" not in ids.traits:
        return []
    return [f"{name!r} has ids written like 1.23457E+17: a spreadsheet may have rounded them."]
