"""The one decorator for compiled loops."""

import hashlib
import logging
import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba import types
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

Function = TypeVar("Function", bound=Callable[..., Any])
Struct: TypeAlias = Any  # a numpy record: kernels get one pointer, and know its shapes in advance

ROOT = Path(__file__).parents[2]
OWN_IMPORT = re.compile(r"^from (imgpca[\w.]*) import (\([^)]*|.*)", re.MULTILINE)

# A child forked while another thread compiles or loads a kernel would wait for this lock for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class _FirstRunNotice(event.Listener):
    """Says once why a first run is slow. numba sends no event for what it finds in its cache."""

    given = False

    def on_start(self, started: Any) -> None:
        if not self.given and started.data["dispatcher"].py_func.__module__.startswith("imgpca."):
            self.given = True
            logging.getLogger("imgpca").warning(
                "imgpca: compiling for this machine, which can take half a minute; later runs "
                "start at once"
            )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _FirstRunNotice())


def kernel(function: Function) -> Function:
    """Compile `function` on first use, without the GIL, and cache it on disk where possible."""
    return _compile(function)


def lean_kernel(function: Function) -> Function:
    """A kernel that allocates nothing, so threads need not count references to shared arrays."""
    return _compile(function, _nrt=False)


def subroutine(function: Function) -> Function:
    """A lean kernel that only kernels call. It is cached as part of them."""
    return _compile_part(function)


def inlined(function: Function) -> Function:
    """A subroutine that runs so often that a call would cost as much as its work."""
    return _compile_part(function, forceinline=True)


def spliced(function: Function) -> Function:
    """A subroutine with one caller. Alone, it would compile all that it calls once more."""
    return _compile_part(function, inline="always")


def new_struct(fields: np.dtype[np.void]) -> Struct:
    return np.zeros(1, fields).view(np.recarray)[0]


_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def _compile(function: Function, **options: Any) -> Function:
    # numba names cache files after the function and misses edits to its callees in other files.
    function.__qualname__ += "_" + _digest(function.__module__)
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS, **options)(function))
    except RuntimeError:  # no writable cache folder
        return cast(Function, numba.njit(**_OPTIONS, **options)(function))


def _compile_part(function: Function, **options: Any) -> Function:
    options |= {"_nrt": False, "no_cpython_wrapper": True}
    compiled: Any = numba.njit(**_OPTIONS, **options)(function)
    if compiled is not function:
        # Left alone, numba compiles another copy for each constant and each integer width.
        resolve = compiled.get_call_template
        compiled.get_call_template = lambda given, named: resolve([*map(_general, given)], named)
    return cast(Function, compiled)


def _general(kind: Any) -> Any:
    return types.int64 if isinstance(kind, types.Integer | types.Boolean) else kind


@cache
def _digest(module: str) -> str:
    """A hash of the sources of a module and of all that it imports from this package."""
    reached = [module]
    for name in reached:
        for package, members in OWN_IMPORT.findall(_source(name)):
            imported = [package, *(f"{package}.{word}" for word in re.findall(r"\w+", members))]
            reached += [other for other in imported if _source(other) and other not in reached]
    return hashlib.sha256("".join(map(_source, reached)).encode()).hexdigest()[:10]


@cache
def _source(module: str) -> str:
    path = ROOT.joinpath(*module.split(".")).with_suffix(".py")
    return path.read_text(encoding="utf-8") if path.is_file() else ""
