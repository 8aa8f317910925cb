"""Whether the target holds classes or values, and which classes."""

import re
from typing import Any

from relight.core.errors import InputError
from relight.core.model_spec import ModelSpec, XGBoostSpec
from relight.data.base import Target
from relight.data.columns.doubts import lookalike_notices
from relight.data.columns.kinds import FEW_LABELS, check_values, kind_of, labels_of
from relight.data.columns.profile import Profile
from relight.data.columns.values import Notation
from relight.data.limits import MAX_CLASSES
from relight.data.names import listed

CODE = re.compile(r"0\d+|-?\d{16,}")
"""Digits that would lose something as a float."""
AMOUNT = re.compile(r"(?i)price|preis|prix|amount|betrag|cost|salary|revenue|sales|fare")


def holds_text(profile: Profile, declared: bool) -> bool:
    codes = "fraction" not in profile.traits and any(map(CODE.fullmatch, profile.labels or ()))
    return (
        kind_of(profile) in ("text", "date")
        or (declared and profile.numbers < profile.present)
        or codes
    )


def settle_target(
    name: str,
    profile: Profile,
    model: ModelSpec,
    notation: Notation,
    *,
    declared: bool,
    whole: bool,
) -> tuple[Target, list[str]]:
    """`declared`: listed in data.categorical. `whole`: the profile covers every row."""
    kind, boosting = kind_of(profile), isinstance(model, XGBoostSpec)
    task = model.task if isinstance(model, XGBoostSpec) else "classification"
    if kind in ("list", "unsupported"):
        raise InputError(f"data.target: column {name!r} holds neither numbers nor labels.")
    text = task != "regression" and holds_text(profile, declared)
    if whole and not text:
        check_values(name, profile, "number", ", or name the column in data.categorical")
    levels = profile.levels if profile.labelled_rows == profile.rows else None
    few = levels is not None and len(levels) <= min(FEW_LABELS, max(2, profile.numbers // 2))
    if few and AMOUNT.search(name) and max(levels or [0]) > FEW_LABELS:  # A short price list.
        few = False
    categorical = declared or "categorical" in profile.traits
    classify = text or categorical or (few and "fraction" not in profile.traits)
    known = profile.rows - int(profile.bad)
    classes: Any = None
    if task == "classification" or (task is None and classify):
        labels = labels_of(profile, notation)
        if (found := labels if text else profile.levels) is None:
            raise InputError(
                f"data.target: column {name!r} has more than {MAX_CLASSES:,} classes, the limit."
                + ' For quantities, set model.task = "regression".' * boosting
            )
        classes = sorted(found)
        if text:
            known = labels.total() if labels else 0
        elif "fraction" not in profile.traits:
            classes = [bool(level) if kind == "true/false" else int(level) for level in classes]
    if whole and boosting and not known:
        raise InputError(f"data.target: column {name!r} has no values.")
    spellings = sorted(set(profile.labels or ()) - set(classes)) if text else []
    spelled = f" (missing: {listed(spellings)}; see data.default_missing)" if spellings else ""
    if whole and boosting and classes is not None and len(classes) == 1:
        raise InputError(
            f"data.target: column {name!r} has only one class, {classes[0]!r}{spelled}."
        )
    notices = lookalike_notices(name, classes) if text else []
    if task is None:
        inferred = (
            "regression" if classes is None else f"classification into {len(classes):,} classes"
        )
        notices.append(f"Inferred {inferred} from {name!r}; model.task overrides that.")
    if whole and known < profile.rows:
        notices.append(
            f"{name!r} is missing in {profile.rows - known:,} of the rows{spelled}. "
            "They get predictions, but never count as a class or a value."
        )
    return Target(name=name, classes=classes), notices
