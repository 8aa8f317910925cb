"""Telling whether a call is the one that a checkpoint was made for."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from types import CodeType, ModuleType
from typing import Any

from dask.tokenize import tokenize


def tokens_of(function: Callable[..., Any], *arguments: Any, **named: Any) -> dict[str, str]:
    (bound := inspect.signature(function).bind(*arguments, **named)).apply_defaults()
    tokens = {
        f"the argument {name}": _token(value, set()) for name, value in bound.arguments.items()
    }
    return {"the code": _token(function, set(), function.__module__)} | tokens


def _token(value: Any, seen: set[int], module: str | None = None) -> str:
    """A function counts by its code, and by what it uses of its own module and closure."""
    if type(value).__module__.startswith(("prefect.", "relight.")) and hasattr(value, "fn"):
        value = value.fn
    if inspect.isclass(value) and value.__module__ == module:
        methods = filter(inspect.isfunction, vars(value).values())
        return tokenize([_token(each, seen, module) for each in methods])[:12]
    if isinstance(value, ModuleType) or inspect.isclass(value):
        return value.__name__
    if not inspect.isfunction(value := inspect.unwrap(value) if callable(value) else value):
        return tokenize(value)[:12]  # One with no steady token gets a new one each time.
    if id(value) in seen or (module and value.__module__ != module):
        return value.__qualname__
    seen.add(id(value))
    used = {name: value.__globals__[name] for name in _names(value.__code__) & {*value.__globals__}}
    for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            used[name] = cell.cell_contents
    inner = [(name, _token(used[name], seen, value.__module__)) for name in sorted(used)]
    return tokenize(value.__name__, _described(value.__code__), value.__defaults__, inner)[:12]


def _names(code: CodeType) -> set[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return {name for name in code.co_names if not name.startswith("__")}.union(*inner)


def _described(code: Any) -> Any:
    """Without its file and lines, so that a comment or a new notebook cell changes nothing."""
    if isinstance(code, CodeType):
        return code.co_code, code.co_names, list(map(_described, code.co_consts))
    return sorted(map(repr, code)) if isinstance(code, frozenset) else repr(code)
