"""Compiling with numba, through its cache on disk."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any


def compile_cached(decorator: Callable[..., Any], signature: Any, function: Any, label: str = "") -> Any:
    """Apply `numba.njit` or `numba.cfunc`. `label` tells apart the closures of one function."""
    # numba names cache files by qualname. Closures that shared one would race on its index from several
    # processes, and numba alone notices no edit to a file other than the function's own.
    function.__qualname__ = f"{function.__name__}_{label}_{_source_digest()}"
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return decorator(signature, cache=True, **options)(function)
    except (RuntimeError, OSError):  # No cache folder is writable, or the disk is full.
        return decorator(signature, **options)(function)


@functools.cache
def _source_digest() -> str:
    folder = Path(__file__).parent
    sources = sorted([*folder.glob("*.py"), *folder.glob("cpu/*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
