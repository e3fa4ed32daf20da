"""The one decorator for compiled loops."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile `function` on first use, without the GIL, and cache it on disk where possible."""
    # numba names cache files after the function and misses edits to its callees in other files.
    function.__qualname__ += "_" + _digest(Path(inspect.getfile(function)).parent)
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no writable cache folder
        return cast(Function, numba.njit(**options)(function))


@cache
def _digest(package: Path) -> str:
    """A hash of the kernels that a kernel in `package` can call: its own and the runtime's."""
    paths = sorted([*package.glob("*.py"), *Path(__file__).parent.glob("*.py")])
    sources = (path.read_bytes() for path in paths)
    compiled = (source for source in sources if b"@kernel" in source or b"numba" in source)
    return hashlib.sha256(b"".join(compiled)).hexdigest()[:10]
