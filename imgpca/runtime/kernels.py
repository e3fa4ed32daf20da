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
    return _compile(function)


def lean_kernel(function: Function) -> Function:
    """A kernel that allocates nothing, so threads need not count references to shared arrays."""
    return _compile(function, _nrt=False)


def _compile(function: Function, **options: Any) -> Function:
    # numba names cache files after the function and misses edits to its callees in other files.
    function.__qualname__ += "_" + _digest(Path(inspect.getfile(function)).parent)
    options.update(nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no writable cache folder
        return cast(Function, numba.njit(**options)(function))


@cache
def _digest(package: Path) -> str:
    """A hash of the kernels that a kernel in `package` can call: its own and the runtime's."""
    paths = sorted([*package.glob("*.py"), *Path(__file__).parent.glob("*.py")])
    sources = (path.read_bytes() for path in paths)
    compiled = (source for source in sources if b"kernel" in source)
    return hashlib.sha256(b"".join(compiled)).hexdigest()[:10]
