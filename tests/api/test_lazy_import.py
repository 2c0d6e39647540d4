"""`import symbind` loads only what the script goes on to use."""

from tests.processes import run_python


def test_what_is_loaded_at_each_step():
    program = """
        import sys
        import symbind as mx
        print(*sorted({name.split(".")[1] for name in sys.modules if name.startswith("symbind.")}))
        heavy = "llvmlite numba networkx onnx PIL symbind.ops.mxnet symbind.ops.onnx symbind.module"
        x = mx.sym.var("x")
        print(sorted(sys.modules.keys() & heavy.split()), hasattr(x, "_repr_html_"))
        mx.sym.relu(x)
        print(sorted(sys.modules.keys() & heavy.split()))
        assert all(hasattr(mx, name) for name in mx.__all__)
    """
    assert run_python(program).splitlines() == [
        "_compat _jupyter _mpi base engine native",
        "[] True",
        "['symbind.ops.mxnet']",
    ]


def test_an_executor_s_arrays_have_their_methods():
    program = """
        import symbind as mx
        print(mx.sym.var("x").simple_bind(mx.cpu(), x=(2,)).arg_arrays[0].exp().asnumpy())
    """
    assert run_python(program, SYMBIND_TARGET="ref") == "[1. 1.]"


def test_threads_may_be_the_first_to_use_any_part():
    program = """
        from concurrent.futures import ThreadPoolExecutor
        from operator import attrgetter
        import symbind as mx
        names = "nd.relu sym.relu mod.Module gluon.nn cpu Predictor random.seed init.One".split()
        with ThreadPoolExecutor(len(names)) as pool:
            print(len(list(pool.map(lambda name: attrgetter(name)(mx), names))))
    """
    assert run_python(program) == "8"


def test_an_operator_cannot_take_the_name_of_one_that_is_not_loaded_yet():
    program = """
        import pytest
        from symbind.ops import Tensor, operator
        with pytest.raises(Exception, match="already an operator") as caught:
            @operator("relu")
            def relu(data: Tensor) -> Tensor:
                return data
        print(caught.typename)
    """
    assert run_python(program) == "MXNetError"
