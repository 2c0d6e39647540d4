"""Sparse arrays give what dense ones give, at the cost of their entries."""

import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import symbind as mx
from symbind import autograd, nd

STYPES = ["csr", "row_sparse"]
HUGE = 10**11  # No dense array of so many rows fits in memory.


@pytest.fixture(autouse=True)
def on_ref(monkeypatch):
    monkeypatch.setenv("SYMBIND_TARGET", "ref")


def holey(seed, shape=(5, 4)):
    random = np.random.default_rng(seed)
    values = random.normal(size=shape) * (random.random(shape) < 0.6)
    values[seed % len(values)] = 0
    return nd.array(values)


def assert_same(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found.asnumpy(), expected.asnumpy(), rtol=1e-5, atol=1e-6)


# Each function of two arrays, and the storage of its result for csr and for row_sparse ones.
FUNCTIONS = {
    "sum": (lambda x, y: x + y - 2 * y, *STYPES),
    "add_n": (lambda x, y: nd.add_n(x, y, x), *STYPES),
    "product": (lambda x, y: x * y * holey(2) / 3, *STYPES),
    "broadcast": (lambda x, y: x * holey(2)[:1], *STYPES),
    "unary": (lambda x, y: nd.tanh(-x).abs().clip(0, 0.5), *STYPES),
    "comparison": (lambda x, y: x > 0.1, *STYPES),
    "shift": (lambda x, y: 1 - x.clip(1, 2) + nd.exp(y), "default", "default"),
    "rows": (lambda x, y: x.sum(axis=1) + y.mean(axis=0, exclude=True), "default", "default"),
    "columns": (lambda x, y: x.mean(axis=0, keepdims=True) + y.norm(), "default", "default"),
    "dot": (lambda x, y: nd.dot(x, holey(2, (4, 3))), "default", "default"),
    "vector": (lambda x, y: nd.dot(x, holey(2, (4,))), "default", "default"),
    "turned": (lambda x, y: nd.dot(x, holey(2), transpose_a=True), "row_sparse", "default"),
    "both": (lambda x, y: nd.dot(x, y, transpose_b=True), "default", "default"),
    "right": (lambda x, y: nd.dot(holey(2, (3, 5)), x), "csr", "default"),
    "slice": (lambda x, y: nd.slice(x, (4, 1), (0, None), (-2, 1)), "csr", "default"),
    "take": (lambda x, y: nd.take(x, nd.array([4, 9, -1, 2])), "csr", "default"),
    "concat": (lambda x, y: nd.concat(x, y, dim=0), "csr", "default"),
    "retain": (lambda x, y: nd.sparse.retain(x, nd.array([3, 1, 3])), "row_sparse", "row_sparse"),
    "squares": (lambda x, y: nd._internal._square_sum(x, 1, True), "default", "row_sparse"),
}


@pytest.mark.parametrize("stype", STYPES)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients_are_those_of_dense_arrays(name, stype):
    function, *stored = FUNCTIONS[name]
    outcomes = []
    for kind in (stype, "default"):
        x, y = holey(0).tostype(kind), holey(1).tostype(kind)
        x.attach_grad()
        with autograd.record():
            result = function(x, y)
        result.backward(nd.arange(result.size).reshape(result.shape))
        outcomes.append((result, x.grad))
    assert [x.stype for x in outcomes[0]] == [stored[STYPES.index(stype)], stype]
    for found, expected in zip(*outcomes, strict=True):
        assert_same(found, expected)


@pytest.mark.parametrize("stype", STYPES)
def test_dense_and_sparse_writes_take_turns(stype):
    x = holey(0).tostype(stype)
    x += 1
    assert_same(x, holey(0) + 1)
    for seed in (1, 2):
        holey(seed).tostype(stype).copyto(x)
        assert_same(nd.exp(x), nd.exp(holey(seed)))
    x[3, 1] = 7
    assert 7 in x.data.asnumpy()
    x[:] = 0
    assert x.stype == stype and x.data.size == 0 and not nd.cos(x).asnumpy().std()


def test_parts_are_put_in_order_or_refused():
    x = nd.sparse.csr_matrix(([1, 2, 3], [2, 0, 2], [0, 3]), (1, 3))
    with pytest.raises(mx.MXNetError, match="do not rise"):
        x.check_format()
    assert x.asnumpy().tolist() == [[2, 0, 4]]
    rows = nd.sparse.row_sparse_array(([[1], [2], [3]], [2, 0, 2]))
    assert rows.asnumpy().tolist() == [[2], [0], [4]]
    for parts, cause in [
        (([1], [3], [0, 1]), "index 3 is outside"),
        (([1], [0], [0, 9]), "indptr"),
    ]:
        with pytest.raises(mx.MXNetError, match=cause):
            nd.dot(nd.sparse.csr_matrix(parts, (1, 3)), nd.ones((3, 1)))


def test_files_are_mxnets(tmp_path):
    """MXNet 1.9.1 saved these arrays as sparse.params."""
    values = nd.array([[0, 1.5, 0], [0, 0, 0], [2, 0, 3]])
    arrays = {stype: values.tostype(stype) for stype in STYPES}
    arrays |= {f"empty {stype}": nd.zeros((2, 3), dtype="int32", stype=stype) for stype in STYPES}
    theirs = Path(__file__).with_name("sparse.params")
    nd.save(tmp_path / "ours", arrays)
    assert (tmp_path / "ours").read_bytes() == theirs.read_bytes()
    for name, loaded in pickle.loads(pickle.dumps(nd.load(theirs))).items():
        assert loaded.stype == arrays[name].stype
        assert_same(loaded, arrays[name])
    for size in range(0, theirs.stat().st_size, 7):
        with pytest.raises(mx.MXNetError):
            nd.load_frombuffer(theirs.read_bytes()[:size])


def test_huge_arrays_stay_sparse(tmp_path):
    x = nd.sparse.csr_matrix(([2, 3], [5, HUGE - 1], [0, 1, 2]), (2, HUGE))
    table = nd.sparse.row_sparse_array(([[1, 2]], [HUGE - 1]), (HUGE, 2))
    table.attach_grad()
    with autograd.record():
        product = nd.dot(nd.square(x[1:]), table)
    product.backward()
    store, rows = mx.kv.create(), nd.zeros(table.shape, stype="row_sparse")
    store.init("w", table)
    store.push("w", [table.grad, table * 2])
    store.row_sparse_pull("w", rows, row_ids=nd.array([HUGE - 1, 7], dtype="int64"))
    nd.save(tmp_path / "rows", rows)
    (loaded,) = nd.load(tmp_path / "rows")
    assert product.asnumpy().tolist() == [[9, 18]]
    assert loaded.indices.asnumpy().tolist() == [HUGE - 1]
    assert loaded.data.asnumpy().tolist() == [[11, 13]]


@pytest.mark.parametrize("name", ["sgd", "adam", "adagrad", "ftrl", "groupadagrad"])
def test_a_lazy_step_is_the_dense_step_of_its_rows(name):
    options = {"momentum": 0.9, "wd": 0.1} if name == "sgd" else {}
    lazy, dense = (mx.optimizer.get_updater(mx.optimizer.create(name, **options)) for _ in "ab")
    weight, expected = holey(0) + 1, holey(0) + 1
    part = expected[1:3]
    for seed in (1, 2):
        grad = holey(seed, (2, 4))
        lazy(0, nd.sparse.row_sparse_array((grad, [1, 2]), weight.shape), weight)
        dense(0, grad, part)
    assert_same(weight, expected)


@pytest.mark.parametrize("is_lazy", [True, False])
def test_update_operators_heed_lazy_update(is_lazy):
    weight, momentum = nd.ones((2, 1)), nd.ones((2, 1))
    grad = nd.sparse.row_sparse_array(([[4]], [1]), (2, 1))
    nd.sgd_mom_update(weight, grad, momentum, lr=1, momentum=0.5, lazy_update=is_lazy, out=weight)
    assert weight.asnumpy().ravel().tolist() == [1 if is_lazy else 1.5, -2.5]
    assert momentum.asnumpy().ravel().tolist() == [1 if is_lazy else 0.5, -3.5]


@pytest.mark.parametrize("grad_req", ["write", "add"])
def test_an_executor_agrees_with_a_dense_one(grad_req):
    def bound(stype):
        x, table = mx.sym.var("x", stype=stype), mx.sym.var("table", shape=(4, 3))
        hidden = mx.sym.BatchNorm(mx.sym.dot(x, table), name="norm")
        mixed = mx.sym.dot(x, mx.sym.tanh(hidden), transpose_a=True)
        net = mx.sym.Group([mixed, hidden, x * 2])
        requests = dict.fromkeys(["table", "norm_beta"], grad_req)
        executor = net.simple_bind(mx.cpu(), requests, x=(5, 4))
        executor.copy_params_from({"table": holey(3, (4, 3))})
        for seed, is_train in enumerate([True, False]):
            outputs = executor.forward(is_train, x=holey(seed).tostype(stype))
            for _ in range(2):
                executor.backward([y.tostype("default") for y in outputs])
        return [*outputs, *map(executor.grad_dict.get, requests), *executor.aux_arrays]

    found = bound("csr")
    assert [x.stype for x in found[:4]] == ["row_sparse", "default", "csr", "row_sparse"]
    for ours, expected in zip(found, bound("default"), strict=True):
        np.testing.assert_allclose(ours.asnumpy(), expected.asnumpy(), rtol=1e-4, atol=1e-4)


def test_a_step_allocates_nothing_the_size_of_its_table():
    rows = 2_000_000
    x, v = (
        mx.sym.var("data", stype="csr"),
        mx.sym.var("v_weight", shape=(rows, 2), stype="row_sparse"),
    )
    squares = mx.sym.dot(x, mx.sym._internal._square_sum(v, axis=1, keepdims=True))
    label = mx.sym.var("softmax_label")
    looked_up = mx.sym.Embedding(label, v, rows, 2, sparse_grad=True)
    net = mx.sym.MakeLoss(mx.sym.broadcast_add(mx.sym.dot(x, v) * looked_up, squares))
    data = nd.sparse.csr_matrix(([1, 2], [7, rows - 1], [0, 1, 2]), (2, rows))
    batch = mx.io.DataBatch([data], [nd.array([3, 7])])
    module = mx.mod.Module(net)
    module.bind([("data", data.shape)], [("softmax_label", (2,))])
    module.init_params(mx.init.One())
    module.init_optimizer(optimizer="adam")
    try:
        for _ in range(2):
            tracemalloc.start()
            tracemalloc.clear_traces()
            module.forward_backward(batch)
            module.update()
            nd.waitall()
        assert tracemalloc.get_traced_memory()[1] < rows // 4
    finally:
        tracemalloc.stop()
    changed = (module.get_params()[0]["v_weight"].asnumpy() != 1).any(1)
    assert np.flatnonzero(changed).tolist() == [3, 7, rows - 1]


def test_a_parameter_learns_through_its_rows():
    weight = mx.gluon.Parameter("w", shape=(4, 2), stype="row_sparse", grad_stype="row_sparse")
    weight.initialize("ones")
    trainer = mx.gluon.Trainer([weight], "sgd", {"learning_rate": 1, "wd": 0.5})
    ids = nd.array([2, 2])
    rows = weight.row_sparse_data(ids)
    with autograd.record():
        loss = nd.Embedding(ids, rows, 4, 2, sparse_grad=True)
    loss.backward()
    trainer.step(1)
    assert rows.indices.asnumpy().tolist() == [2]
    assert weight.row_sparse_data(nd.arange(4)).asnumpy()[:, 0].tolist() == [1, 1, -1.5, 1]


@pytest.mark.parametrize("stype", ["default", "csr"])
def test_an_executor_needs_a_head_gradient_for_what_is_no_loss(stype):
    product = mx.sym.dot(mx.sym.var("x", stype=stype), mx.sym.var("w"))
    net = mx.sym.Group([mx.sym.MakeLoss(product), product * 2])
    executor = net.simple_bind(mx.cpu(), {"w": "write"}, x=(5, 4), w=(4, 3))
    executor.forward(True, x=holey(0).tostype(stype))
    with pytest.raises(mx.MXNetError, match="is no loss"):
        executor.backward()
    executor.backward([None, nd.ones((5, 3))])
    assert_same(executor.grad_dict["w"], nd.dot(holey(0).T, nd.full((5, 3), 3)))


def test_float16_rows_add_up_in_float32_and_stay_sparse():
    table = nd.ones((4, 2), dtype="float16")
    table.attach_grad(stype="row_sparse")
    with autograd.record():
        heads = [
            nd.Embedding(nd.array([3]), table, 4, 2, "float16", sparse_grad=True) * factor
            for factor in (1, 1, 2048)
        ]
    autograd.backward(heads)
    assert table.grad.data.asnumpy().tolist() == [[2050, 2050]]
