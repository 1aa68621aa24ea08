"""The one way that kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba

# Everything but "no NaN" and "no infinity": sums may be reordered into vector lanes, and NaN still shows.
_FAST_MATH = {"arcp", "contract", "nsz", "reassoc"}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, free of the GIL, and cache on disk."""
    options = {"nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # neither the install nor the user's cache folder is writable
        return numba.njit(function, **options)
