"""What the user is told about missing and infinite values."""

from relight.core.errors import InputError
from relight.data.base import Schema
from relight.data.columns.kinds import bad_count
from relight.data.columns.profile import Profile
from relight.data.names import listed
from relight.data.schema.roles import Binding
from relight.data.spec import FilesData


def missing_notices(
    schema: Schema, binding: Binding, profiles: dict[str, Profile], spec: FilesData, *, whole: bool
) -> list[str]:
    """Raises instead if the schema allows no missing values."""
    if not whole or (spec.sets_aside and schema.missing == "error"):
        return []
    if schema.missing == "keep":
        infinite = dict.fromkeys(name for name, _ in binding.origins if profiles[name].infinite)
        return [f"Infinite values in {listed(infinite)} count as missing."] if infinite else []
    pairs = zip(schema.features, binding.origins, strict=True)
    counts = {feature.name: bad_count(profiles[name], part) for feature, (name, part) in pairs}
    if not any(counts.values()):
        return []
    if schema.missing == "error":
        places = (profiles[name].examples.get("missing") for name, _ in binding.origins)
        place = next(filter(None, places), None)
        raise missing_error(counts, f"; one is in {place}" if place else "")
    action = "Filled" if schema.missing == "fill" else "Dropped the rows with"
    return [f"{action} missing or infinite values: {_counted(counts)}."]


def missing_error(counts: dict[str, int], where: str) -> InputError:
    return InputError(
        f"Missing or infinite values: {_counted(counts)}{where}. "
        'Set data.missing to "drop" or "fill", or name the column in data.exclude.'
    )


def _counted(counts: dict[str, int]) -> str:
    shown = [f"{count:,} in {name!r}" for name, count in counts.items() if count]
    return ", ".join(shown[:8]) + (f" and some in {len(shown) - 8:,} more" if shown[8:] else "")
