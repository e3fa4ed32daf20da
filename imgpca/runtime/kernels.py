"""The one decorator for compiled loops."""

import hashlib
import os
import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba import types
from numba.core.compiler_lock import global_compiler_lock

from imgpca.runtime.compiling import LeanCompiler
from imgpca.runtime.kernel_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])
Struct: TypeAlias = Any  # a numpy record: kernels get one pointer, and know its shapes in advance

CACHE_LINE = 64
ROOT = Path(__file__).parents[2]
OWN_IMPORT = re.compile(r"^from (imgpca[\w.]*) import (\([^)]*|.*)", re.MULTILINE)

# A child forked while another thread compiles or loads a kernel would wait for this lock for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def kernel(function: Function) -> Function:
    """Compile `function` on first use, without the GIL, and cache it on disk where possible."""
    return _compile(function)


def lean_kernel(function: Function) -> Function:
    """A kernel that allocates nothing, so threads need not count references to shared arrays."""
    compiled: Any = _compile(function, _nrt=False, pipeline_class=LeanCompiler)
    if compiled is not function:
        # To other kernels it is a subroutine, which needs no wrapper and no machine code.
        part: Any = _compile_part(function)
        compiled.get_call_template = part.get_call_template
        compiled.get_overload = part.get_overload
    return cast(Function, compiled)


def subroutine(function: Function) -> Function:
    """A lean kernel that only kernels call. It is cached as part of them."""
    return _compile_part(function)


def inlined(function: Function) -> Function:
    """A subroutine that runs so often that a call would cost as much as its work."""
    return _compile_part(function, forceinline=True)


def struct_type(fields: Sequence[tuple[Any, ...]]) -> np.dtype[np.void]:
    """Each array starts a cache line, and leaves one free so that all do not compete for a set."""
    packed = np.dtype(list(fields))
    kinds = [packed[number] for number in range(len(fields))]
    offsets = []
    end = 0
    for kind in kinds:
        is_long = kind.itemsize >= CACHE_LINE
        end += -end % (CACHE_LINE if is_long else kind.alignment)
        offsets.append(end)
        end += kind.itemsize + is_long * CACHE_LINE
    layout: Any = {"names": packed.names, "formats": kinds, "offsets": offsets}
    spaced: np.dtype[np.void] = np.dtype(layout | {"itemsize": end + -end % CACHE_LINE}, align=True)
    return spaced


def new_struct(fields: np.dtype[np.void]) -> Struct:
    """Zeros, which start a cache line."""
    memory = np.zeros(fields.itemsize + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + fields.itemsize].view(fields).view(np.recarray)[0]


_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def _compile(function: Function, **options: Any) -> Function:
    compiled: Any = numba.njit(**_OPTIONS, **options)(function)
    module = function.__module__
    if compiled is not function and _source(module):  # without a source, an edit would go unseen
        compiled._cache = KernelCache(f"{module}.{function.__name__}", _digest(module))
    return cast(Function, compiled)


def _compile_part(function: Function, **options: Any) -> Function:
    options |= {"_nrt": False, "no_cpython_wrapper": True, "pipeline_class": LeanCompiler}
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
    return hashlib.sha256("".join(map(_source, reached)).encode()).hexdigest()


@cache
def _source(module: str) -> str:
    path = ROOT.joinpath(*module.split(".")).with_suffix(".py")
    return path.read_text(encoding="utf-8") if path.is_file() else ""
