"""Passes: functions from a computation to an equivalent one."""

from symbind.compiler.passes.attention import attention_pass
from symbind.compiler.passes.common import merge_common_subexpressions
from symbind.compiler.passes.composites import drop_gradient_marks, expand_composites, unroll_loops
from symbind.compiler.passes.constants import fold_constants
from symbind.compiler.passes.contractions import form_contractions
from symbind.compiler.passes.depthwise import form_depthwise
from symbind.compiler.passes.lookups import merge_lookups
from symbind.compiler.passes.loops import leave_choices_to_host, loops_pass
from symbind.compiler.passes.phases import split_into_phases
from symbind.compiler.passes.pooling import pool_before_mixing
from symbind.compiler.passes.quantization import quantization_pass
from symbind.compiler.passes.simplify import simplify
from symbind.compiler.passes.softmax import form_row_softmax
from symbind.compiler.passes.sparse_gradients import form_sparse_gradients
from symbind.compiler.passes.widening import widen_narrow_types
from symbind.compiler.passes.winograd import winograd_pass

__all__ = [
    "attention_pass",
    "drop_gradient_marks",
    "expand_composites",
    "fold_constants",
    "form_contractions",
    "form_depthwise",
    "form_row_softmax",
    "form_sparse_gradients",
    "leave_choices_to_host",
    "loops_pass",
    "merge_common_subexpressions",
    "merge_lookups",
    "pool_before_mixing",
    "quantization_pass",
    "simplify",
    "split_into_phases",
    "unroll_loops",
    "widen_narrow_types",
    "winograd_pass",
]
