"""What the passes, fusion and the memory plan achieve, by counting nodes, kernels and bytes."""

import numpy as np
import pytest

import symbind as mx
from symbind import native
from symbind.compiler import make_target, passes
from symbind.compiler.schedule.buffers import Buffer, View
from symbind.ops import primitives as P
from tests.compiler.harness import assert_matches_ref, normal, trace


def primitives_after(function, *pipeline):
    computation, _ = trace(function, [normal(4, 5)])
    for run in pipeline:
        computation = run(computation)
    return [node.primitive.name for node in computation.nodes()]


def kernels(symbol, stage="forward", grad_req="null", **shapes):
    program = symbol.simple_bind(mx.cpu(), grad_req, target="cpu", **shapes).program()
    return program.stages[stage]


def test_constants_are_folded():
    def function(x):
        return x * P.exp(P.iota(20, "float32") - 3).reshape(4, 5)

    assert primitives_after(function, passes.fold_constants) == [
        "placeholder",
        "constant",
        "multiply",
    ]


def test_a_large_constant_is_left_to_the_kernels():
    assert "iota" in primitives_after(lambda x: P.iota(10**9) + 1, passes.fold_constants)


def test_common_subexpressions_are_merged_and_dead_code_is_gone():
    def function(x):
        P.log(x)
        return P.exp(x) + P.exp(x)

    assert primitives_after(function, passes.merge_common_subexpressions) == [
        "placeholder",
        "exp",
        "add",
    ]


def test_neutral_operations_and_opposite_views_vanish():
    def function(x):
        return ((x.mT.mT * 1 + 0) ** 1).reshape(20).reshape(4, 5)

    assert primitives_after(function, passes.simplify) == ["placeholder"]


def test_an_elementwise_graph_with_shared_values_is_one_kernel():
    x = mx.sym.tanh(mx.sym.var("x") * 2)
    assert len(kernels(x * mx.sym.sigmoid(x) + mx.sym.exp(x), x=(7, 9))) == 1


def test_bias_residual_and_activation_join_the_product():
    x = mx.sym.var("x")
    (task,) = kernels(mx.sym.relu(mx.sym.FullyConnected(x, num_hidden=9, name="fc") + x), x=(7, 9))
    assert task.summary.endswith("add add relu") and "fc" in task.layers


def test_inference_batch_norm_joins_the_convolution_and_its_factors_are_prepared():
    x = mx.sym.Convolution(mx.sym.var("x"), kernel=(3, 3), num_filter=8, no_bias=True)
    symbol = mx.sym.relu(mx.sym.BatchNorm(x, fix_gamma=False))
    (task,) = kernels(symbol, x=(1, 3, 9, 9))
    assert task.summary.endswith("multiply add relu")
    assert any("sqrt" in task.summary for task in kernels(symbol, "prepare", x=(1, 3, 9, 9)))


def test_an_added_gradient_is_accumulated_by_its_product():
    symbol = mx.sym.FullyConnected(mx.sym.var("x"), num_hidden=9, no_bias=True, name="fc")
    (task,) = kernels(symbol, "backward", {"fc_weight": "add"}, x=(7, 9))
    assert task.summary.startswith("product")


def test_pieces_are_computed_straight_into_their_concatenation():
    x = mx.sym.var("x")
    pieces = [mx.sym.FullyConnected(x, num_hidden=width) for width in (5, 6)]
    assert len(kernels(mx.sym.FullyConnected(mx.sym.concat(*pieces), num_hidden=3), x=(7, 9))) == 3


def test_a_long_chain_needs_two_buffers():
    x = mx.sym.var("x")
    for _ in range(30):
        x = mx.sym.FullyConnected(x, num_hidden=16)
    exe = x.simple_bind(mx.cpu(), "null", target="cpu", x=(8, 16))
    assert exe.program().arena_bytes == 2 * 8 * 16 * 4
    assert (
        "Arena: 1024 bytes" in exe.debug_str() and "product [8, 16] x [16, 16]" in exe.debug_str()
    )


def test_a_result_takes_the_place_of_its_dying_operand():
    computation, _ = trace(lambda x, y: P.softmax(x @ x) @ y, [normal(64, 64)] * 2)
    assert make_target("cpu").compile(computation).arena_bytes < 2 * 64 * 64 * 4


def test_another_input_size_or_constant_compiles_nothing():
    def run(size, scale):
        x = mx.sym.Convolution(mx.sym.var("x") * scale, kernel=(3, 3), pad=(1, 1), num_filter=10)
        x = mx.sym.Pooling(mx.sym.LeakyReLU(x), kernel=(2, 2), stride=(2, 2), pool_type="max")
        x = mx.sym.softmax(mx.sym.Convolution(x, kernel=(1, 1), num_filter=2), axis=1)
        return x.simple_bind(mx.cpu(), "null", target="cpu", x=(1, 3, *size)).program()

    def sources(program):
        return {
            kernel for stage in program.stages.values() for t in stage for kernel in t.kernels()
        }

    known, count = sources(run((40, 44), 0.5)), native.compile_count()
    for size in np.random.default_rng(0).integers(12, 300, (20, 2)).tolist():
        assert sources(run(size, size[0])) <= known, size
    assert native.compile_count() == count


def test_the_columns_of_a_concatenation_share_a_loop():
    def gates(x):
        shared = P.tanh(x)
        return P.exp(P.concatenate([shared * x, shared + x, shared - x], 1))

    computation, _ = trace(gates, [normal(5, 19)])
    assert len(make_target("cpu").compile(computation).stages["forward"]) == 2
    assert_matches_ref(gates, normal(5, 19))


@pytest.mark.parametrize(
    ("start", "is_beside"), [(0, False), (3, False), (4, True), (6, True), (7, False), (10, False)]
)
def test_views_are_beside_each_other_only_if_no_row_reaches_the_other(start, is_beside):
    first = View(Buffer(100, np.dtype("float32")), (5, 4), (10, 1), 0)
    other = first._replace(offset=start)
    assert first.is_beside(other) == other.is_beside(first) == is_beside


def test_sums_and_joined_results_are_made_in_their_arrays():
    def function(x, y):
        joined = P.concatenate([P.exp(x), P.tanh(y)], 0)
        return joined, P.reduce_sum(joined, 0), P.concatenate([y * y, x * x], 0)[1:]

    arrays = normal(5, 19), normal(3, 19)
    tasks = make_target("cpu").compile(trace(function, arrays)[0]).stages["forward"]
    assert [task.writes[0].name for task in tasks if task.summary.endswith("copy")] == ["y2"]
    assert_matches_ref(function, *arrays)


def test_a_recurrent_layers_gradient_takes_one_loop_and_one_product_in_each_step():
    zeros = mx.sym.zeros((1, 3, 8))
    symbol = mx.sym.RNN(
        mx.sym.var("x"), mx.sym.var("w"), zeros, zeros, state_size=8, num_layers=1, mode="lstm"
    )
    kinds = [task.summary.split()[0] for task in kernels(symbol, "backward", "write", x=(9, 3, 8))]
    assert kinds[kinds.index("repeat") + 1 : kinds.index("next")] == ["loop", "product"]
