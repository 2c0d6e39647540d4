"""Compiles Python source to an object file. A compiler process runs this."""

import contextlib
import types
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core import codegen, compiler

from symbind.native.intrinsics import OPTIONS
from symbind.native.objects import SYMBOL

# What numba links to when a function can raise, allocate or touch a Python object.
_INTERPRETER_PREFIXES = ("Py", "_Py", "NRT_", "numba_")


def target_machine(target: dict[str, Any]) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(**target)


def compile_object(
    machine: Any, source: str, name: str, arity: int, key: str, bitcode: bytes | None
) -> bytes:
    """`bitcode` is that of `compile_bitcode`, which spares most of the work."""
    module = _parsed(bitcode) or _compile_module(source, name, arity, key, machine)
    return bytes(machine.emit_object(module))


def compile_bitcode(source: str, name: str, arity: int) -> bytes:
    return bytes(_compile_module(source, name, arity, "prebuilt", target_machine({})).as_bitcode())


def _parsed(bitcode: bytes | None) -> Any:
    if bitcode:
        with contextlib.suppress(RuntimeError):  # It may be of a later LLVM.
            return llvm.parse_bitcode(bitcode)
    return None


def _compile_module(source: str, name: str, arity: int, key: str, machine: Any) -> Any:
    """An LLVM module that exports the function `name` of `source` as SYMBOL, and nothing else."""
    namespace: dict[str, Any] = {"__name__": f"symbind_{key}"}
    exec(compile(source, f"<{name}>", "exec"), namespace)
    signature = numba.int64(*[numba.int64] * arity)
    is_tuned = getattr(namespace[name], "is_tuned", False)
    pipeline = _PlainCompiler if is_tuned else compiler.Compiler
    decorate = numba.cfunc(signature, pipeline_class=pipeline, **OPTIONS)
    compiled = decorate(_renamed(namespace[name], namespace["__name__"]))

    module = llvm.parse_assembly(compiled.inspect_llvm())
    module.get_function(compiled.native_name).name = SYMBOL
    _keep_only_exported(module, machine)
    if is_tuned:
        _tidy(module, machine)
    needed = [function.name for function in module.functions if function.is_declaration]
    if forbidden := [called for called in needed if called.startswith(_INTERPRETER_PREFIXES)]:
        raise TypeError(f"{name} may raise or allocate: it needs {forbidden}")
    return module


class _PlainLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Holds what numba emits, without the three rounds of optimisation that it would get."""

    def _optimize_functions(self, _: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass


class _PlainCompiler(compiler.Compiler):  # type: ignore[misc]
    def __init__(self, typing: Any, target: Any, _: Any, *others: Any) -> None:
        super().__init__(typing, target, _PlainLibrary(target.codegen(), "plain"), *others)


def _tidy(module: Any, machine: Any) -> None:
    """One light round. Unrolling would gain nothing, and leave twice the machine code to make."""
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)


def _renamed(function: types.FunctionType, name: str) -> types.FunctionType:
    """numba numbers its functions, and forked processes count alike; a hash cannot collide."""
    copy = types.FunctionType(
        function.__code__, function.__globals__, name, None, function.__closure__
    )
    copy.__qualname__ = name
    return copy


def _keep_only_exported(module: Any, machine: Any) -> None:
    """Drop all that SYMBOL cannot reach, the error paths of helpers that cannot fail included."""
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != SYMBOL:
            value.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
