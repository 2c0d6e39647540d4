"""The `gpu` target: the steps that `cpu` schedules, as kernels for numba-cuda."""

import functools

from symbind.compiler import passes
from symbind.compiler.gpu.drivers import is_simulated
from symbind.compiler.gpu.launches import FOR_HARDWARE, FOR_SIMULATOR, Geometry
from symbind.compiler.gpu.program import gpu_program
from symbind.compiler.gpu.routines import use_routines
from symbind.compiler.target import Target

__all__ = ["Geometry", "gpu_target"]


def gpu_target(geometry: Geometry | None = None) -> Target:
    """Kernels cut to `geometry`: by default that for hardware, or a small one in the simulator."""
    geometry = geometry or (FOR_SIMULATOR if is_simulated() else FOR_HARDWARE)
    pipeline = [
        passes.drop_gradient_marks,
        passes.leave_choices_to_host,
        passes.merge_lookups,
        passes.expand_composites,
        passes.widen_narrow_types,
        passes.split_into_phases,
        passes.form_contractions,
        passes.simplify,
        passes.fold_constants,
        passes.merge_common_subexpressions,
        use_routines,
    ]
    return Target("gpu", pipeline, functools.partial(gpu_program, geometry=geometry))
