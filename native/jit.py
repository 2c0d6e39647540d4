"""Compiles Python source to an object file. A compiler process runs this."""

import types
from typing import Any

import llvmlite.binding as llvm
import numba

from symbind.native.intrinsics import OPTIONS

# What numba links to when a function can raise, allocate or touch a Python object.
_INTERPRETER_PREFIXES = ("Py", "_Py", "NRT_", "numba_")


def compile_object(
    source: str, name: str, arity: int, symbol: str, target: dict[str, Any]
) -> bytes:
    """An object file that exports the function `name` of `source` as `symbol`, and nothing else."""
    namespace: dict[str, Any] = {"__name__": symbol}
    exec(compile(source, f"<{name}>", "exec"), namespace)
    signature = numba.int64(*[numba.int64] * arity)
    compiled = numba.cfunc(signature, **OPTIONS)(_renamed(namespace[name], symbol))

    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(**target)
    module = llvm.parse_assembly(compiled.inspect_llvm())
    module.get_function(compiled.native_name).name = symbol
    _keep_only(module, symbol, machine)
    needed = [function.name for function in module.functions if function.is_declaration]
    if forbidden := [called for called in needed if called.startswith(_INTERPRETER_PREFIXES)]:
        raise TypeError(f"{name} may raise or allocate: it needs {forbidden}")
    return bytes(machine.emit_object(module))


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
