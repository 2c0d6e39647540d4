"""Compiles Python source to an object file. A compiler process runs this."""

import contextlib
import types
from typing import Any

import llvmlite.binding as llvm
import numba

from symbind.native.intrinsics import OPTIONS

# What numba links to when a function can raise, allocate or touch a Python object.
_INTERPRETER_PREFIXES = ("Py", "_Py", "NRT_", "numba_")
_PREBUILT = "prebuilt"  # the symbol in bitcode


def target_machine(target: dict[str, Any]) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(**target)


def compile_object(
    machine: Any, source: str, name: str, arity: int, symbol: str, bitcode: bytes | None
) -> bytes:
    """`bitcode` is that of `compile_bitcode`, which spares most of the work."""
    module = _parsed(bitcode, symbol) or _compile_module(source, name, arity, symbol, machine)
    return bytes(machine.emit_object(module))


def compile_bitcode(source: str, name: str, arity: int) -> bytes:
    return bytes(_compile_module(source, name, arity, _PREBUILT, target_machine({})).as_bitcode())


def _parsed(bitcode: bytes | None, symbol: str) -> Any:
    if bitcode:
        with contextlib.suppress(RuntimeError):  # It may be of a later LLVM.
            module = llvm.parse_bitcode(bitcode)
            module.get_function(_PREBUILT).name = symbol
            return module
    return None


def _compile_module(source: str, name: str, arity: int, symbol: str, machine: Any) -> Any:
    """An LLVM module that exports the function `name` of `source` as `symbol`, and nothing else."""
    namespace: dict[str, Any] = {"__name__": symbol}
    exec(compile(source, f"<{name}>", "exec"), namespace)
    signature = numba.int64(*[numba.int64] * arity)
    compiled = numba.cfunc(signature, **OPTIONS)(_renamed(namespace[name], symbol))

    module = llvm.parse_assembly(compiled.inspect_llvm())
    module.get_function(compiled.native_name).name = symbol
    _keep_only(module, symbol, machine)
    needed = [function.name for function in module.functions if function.is_declaration]
    if forbidden := [called for called in needed if called.startswith(_INTERPRETER_PREFIXES)]:
        raise TypeError(f"{name} may raise or allocate: it needs {forbidden}")
    return module


def _renamed(function: types.FunctionType, name: str) -> types.FunctionType:
    """numba numbers its functions, and forked processes count alike; a hash cannot collide."""
    copy = types.FunctionType(
        function.__code__, function.__globals__, name, None, function.__closure__
    )
    copy.__qualname__ = name
    return copy


def _keep_only(module: Any, symbol: str, machine: Any) -> None:
    """Drop all that `symbol` cannot reach, the error paths of helpers that cannot fail included."""
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol:
            value.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
