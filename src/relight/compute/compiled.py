"""Loops that Numba compiles, for what lies between one BLAS product and the next."""

from collections.abc import Callable
from typing import Any

import numba
from numba import types

Loop = Callable[..., Any]


def reads(dtype: Any, dimensions: int = 1) -> Any:
    return types.Array(dtype, dimensions, "C", readonly=True)


def writes(dtype: Any, dimensions: int = 1) -> Any:
    return types.Array(dtype, dimensions, "C")


def compiled(arguments: Callable[[Any], tuple[Any, ...]]) -> Callable[[Loop], Loop]:
    """Compile now, for float32 and float64. `arguments` gives the types for either.

    Numba numbers its cache files in the order of compiling, without a lock. A fixed order lets
    workers that start together write the same files.
    """
    signatures = [arguments(types.float32), arguments(types.float64)]
    # Sums may be regrouped into vectors. Infinities and NaNs keep their meaning.
    options: dict[str, Any] = {"nogil": True, "fastmath": {"reassoc", "contract"}}

    def decorate(loop: Loop) -> Loop:
        try:
            return numba.njit(signatures, cache=True, **options)(loop)  # type: ignore[no-any-return]
        except (RuntimeError, OSError):  # No folder can take the cache.
            return numba.njit(signatures, **options)(loop)  # type: ignore[no-any-return]

    return decorate
