"""A shorter way through numba's compiler, for functions that count no references.

numba optimises each function twice and makes machine code of it, and does all that again in each
caller, and in the caller's caller. Here a subroutine stays as it was lowered, until the kernel that
needs it is optimised as a whole.
"""

import gc
from typing import Any

import llvmlite.binding as llvm
from numba.core import codegen, compiler

ENVIRONMENT = "_ZN08NumbaEnv"  # how the names of the pointers to a function's environment start

_Library: Any = codegen.JITCodeLibrary  # these have no types
_Compiler: Any = compiler.Compiler


class _KernelLibrary(_Library):  # type: ignore[misc]
    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """In one run. numba's first serves to prune the counting of references."""
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _SubroutineLibrary(_KernelLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        """Keep the code for linking. numba also wants an address for each environment."""
        self._finalized = True
        names = [variable.name for variable in self._get_module_for_linking().global_variables]
        own = [name for name in names if name.startswith(ENVIRONMENT)]
        stub = llvm.parse_assembly("\n".join(f'@"{name}" = common global i8* null' for name in own))
        stub.data_layout = self._codegen._data_layout
        self._final_module = stub
        super()._finalize_final_module()


class LeanCompiler(_Compiler):  # type: ignore[misc]
    def compile_extra(self, func: Any) -> Any:
        state = self.state
        kind = _SubroutineLibrary if state.flags.no_cpython_wrapper else _KernelLibrary
        state.library = kind(state.targetctx.codegen(), func.__qualname__)
        state.library.enable_object_caching()
        # The compiler makes millions of objects, and the collector would visit them over and over.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(func)
        finally:
            if was_collecting:
                gc.enable()
