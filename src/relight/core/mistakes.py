"""Say what is wrong with a job: the key, and the nearest valid one."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from relight.core.credentials import concealed
from relight.core.redact import MASK, redact
from relight.core.suggestions import did_you_mean

MOST_MISTAKES = 20


def describe_mistakes(error: ValidationError, root: type[BaseModel]) -> Iterator[str]:
    for mistake in error.errors()[:MOST_MISTAKES]:
        key, table = _locate(mistake["loc"], root)
        given, context = mistake["input"], mistake.get("ctx", {})
        match mistake["type"]:
            case "extra_forbidden":
                yield f"{key}: unknown key.{_suggest_key(key, table, root)}"
            case "missing":
                yield f"{key}: this is required."
            case "union_tag_not_found":
                kinds = [_kind(model) for model in _tables(table, key)]
                yield f"{key}.kind: this is required. Choose one of {', '.join(kinds)}."
            case "union_tag_invalid":
                yield _not_a_choice(f"{key}.kind", context["tag"], context["expected_tags"])
            case "literal_error":
                yield _not_a_choice(key, given, context["expected"])
            case "value_error":
                yield f"{key}: {context['error']}." if key else f"{context['error']}."
            case "model_type" | "model_attributes_type":
                yield f"{key}: must be a table, not {_quoted(key, given)}."
            case _:
                yield f"{key}: {mistake['msg'].removeprefix('Input ')}, not {_quoted(key, given)}."
    if error.error_count() > MOST_MISTAKES:
        yield f"There are {error.error_count() - MOST_MISTAKES:,} more mistakes."


def flags_given_for_numbers(given: Mapping[str, Any], table: BaseModel, at: str = "") -> list[str]:
    """Pydantic reads `true` as 1, which nobody means."""
    mistakes = []
    for key, value in given.items():
        parsed = getattr(table, key)
        if isinstance(parsed, BaseModel) and isinstance(value, Mapping):
            mistakes += flags_given_for_numbers(value, parsed, f"{at}{key}.")
        elif isinstance(value, bool) and not isinstance(parsed, bool):
            mistakes.append(f"{at}{key}: should be a number, not {str(value).lower()}.")
    return mistakes


def _locate(location: tuple[int | str, ...], table: type[BaseModel]) -> tuple[str, type[BaseModel]]:
    """The dotted key, without the tags that pydantic adds, and the table that holds it."""
    candidates: list[type[BaseModel]] = []
    parts: list[str] = []
    for part in map(str, location):
        if len(candidates) > 1:
            candidates = [model for model in candidates if _kind(model) == part]
            continue
        if candidates:
            table = candidates[0]
        parts.append(part)
        candidates = _tables(table, part)
    return ".".join(parts), table


def _tables(table: type[BaseModel], key: str) -> list[type[BaseModel]]:
    if key not in table.model_fields:
        return []
    annotation = table.model_fields[key].annotation
    options = get_args(annotation) or (annotation,)
    return [each for each in options if isinstance(each, type) and issubclass(each, BaseModel)]


def _kind(model: type[BaseModel]) -> str:
    return str(model.model_fields["kind"].default)


def _suggest_key(dotted: str, table: type[BaseModel], root: type[BaseModel]) -> str:
    prefix, dot, key = dotted.rpartition(".")
    for name in root.model_fields:
        for other in _tables(root, name):
            if key in other.model_fields and name != prefix:
                return f" Did you mean {name}.{key}?"
    valid = list(table.model_fields)
    return f"{did_you_mean(key, valid, prefix + dot)} Valid keys: {', '.join(valid)}."


def _not_a_choice(key: str, given: Any, expected: str) -> str:
    choices = expected.split("'")[1::2]
    hint = did_you_mean(str(given), choices)
    return f"{key}: {_quoted(key, given)} is not one of {', '.join(choices)}.{hint}"


def _quoted(key: str, given: Any) -> str:
    """Secrets go first, since half of one could not be recognised."""
    return MASK if key.endswith("options") else redact(repr(concealed(given)))[:80]
