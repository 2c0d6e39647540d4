"""The `cpu` target: fused loops and register-tiled products, compiled by numba."""

import functools

from symbind import native
from symbind.compiler import passes
from symbind.compiler.cpu.machine import Machine
from symbind.compiler.cpu.nibbles import panel_width
from symbind.compiler.cpu.program import cpu_program
from symbind.compiler.cpu.routines import use_routines
from symbind.compiler.cpu.usual import usual_kernels
from symbind.compiler.target import Pass, Target, through_passes

__all__ = ["Machine", "cpu_target"]


def cpu_target(machine: Machine | None = None) -> Target:
    """Kernels shaped for `machine`, by default this one. Any shape runs on any processor."""
    if machine is None:
        native.anticipate(usual_kernels(machine := Machine.host()))
    pipeline: list[Pass] = [
        passes.drop_gradient_marks,
        passes.quantization_pass(machine.dot.left, machine.lanes, panel_width(machine)),
        passes.loops_pass(lambda body: through_passes(pipeline, body)),
        passes.merge_lookups,
        passes.attention_pass(machine.lanes),
        passes.form_row_softmax,
        passes.pool_before_mixing,
        passes.expand_composites,
        passes.widen_narrow_types,
        passes.form_sparse_gradients,
        passes.split_into_phases,
        passes.winograd_pass(machine.lanes),
        passes.form_depthwise,
        passes.form_contractions,
        passes.simplify,
        passes.fold_constants,
        passes.merge_common_subexpressions,
        use_routines,
    ]
    return Target(
        "cpu", pipeline, functools.partial(cpu_program, machine=machine), takes_extents=True
    )
