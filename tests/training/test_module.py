"""Module beyond the recorded programs: sizes, sharing, pushes, and what it refuses."""

import gc
import logging
import pickle
import weakref
from collections import namedtuple

import numpy as np
import pytest

import symbind as mx
from benchmarks.module import proposal_network
from symbind.module import bucketing_module
from symbind.native import compile_count
from symbind.runtime import executors as executors_module
from tests.training.programs.parts import by_name, convnet, mlp, mlp_data, noise, weights

Batch = namedtuple("Batch", "data")


def ready(symbol=None, shape=(8, 4), labels=True, for_training=True, **options):
    module = mx.mod.Module(mlp(mx) if symbol is None else symbol, **options)
    label_shapes = [("softmax_label", shape[:1])] if labels else None
    module.bind([("data", shape)], label_shapes, for_training)
    module.init_params(by_name(mx))
    return module


def outputs(module, values):
    module.forward(Batch([mx.nd.array(values)]), is_train=False)
    return module.get_outputs()[0].asnumpy()


def mlp_in_numpy(params, x):
    hidden = np.tanh(x @ params["fc1_weight"].T + params["fc1_bias"])
    scores = np.exp(hidden @ params["fc2_weight"].T + params["fc2_bias"])
    return scores / scores.sum(1, keepdims=True)


@pytest.mark.parametrize("label_names", [None, ["softmax_label"], ["no_such_label"]])
@pytest.mark.parametrize("contexts", [1, 3])
def test_forward_takes_any_batch_of_any_size_without_labels(label_names, contexts):
    options = {"label_names": label_names, "context": list(map(mx.cpu, range(contexts)))}
    module = ready(labels=False, for_training=False, **options)
    assert sorted(weights(module)) == ["fc1_bias", "fc1_weight", "fc2_bias", "fc2_weight"]
    for size in (8, 1, 20, 2, 8):
        x = noise("x", size, 4)
        np.testing.assert_allclose(outputs(module, x), mlp_in_numpy(weights(module), x), 1e-5)
        assert module.data_shapes == [("data", (size, 4))]
        assert module.output_shapes == [("softmax_output", (size, 3))]


def test_labels_may_be_left_out_and_come_back():
    x, label = mx.sym.var("data"), mx.sym.var("softmax_label")
    module = ready(mx.sym.MakeLoss(mx.sym.broadcast_add(x.sum(axis=1), label)))
    np.testing.assert_array_equal(outputs(module, np.ones((3, 4))), [4, 4, 4])
    module.forward(mx.io.DataBatch([np.ones((2, 4))], [np.array([1, 2])]))
    np.testing.assert_array_equal(module.get_outputs()[0].asnumpy(), [5, 6])


def test_a_weight_may_be_named_like_a_label():
    net = mx.sym.FullyConnected(mx.sym.var("data"), mx.sym.var("per_label"), num_hidden=2, name="f")
    module = mx.mod.Module(net)
    module.bind([("data", (1, 3))])
    with pytest.raises(mx.MXNetError, match="No values for per_label"):
        module.set_params({"f_bias": mx.nd.zeros(2)}, {})


def test_new_sizes_compile_no_kernel_copy_no_weight_and_keep_few_plans(monkeypatch):
    monkeypatch.setenv("SYMBIND_TARGET", "cpu")
    monkeypatch.setattr(executors_module, "MAX_EXECUTORS", 3)
    module = ready(convnet(mx), (1, 2, 16, 16), labels=False, for_training=False)
    weight = module._exec_group.execs[0].arg_dict["conv_weight"]
    first = outputs(module, noise("x", 1, 2, 16, 16))
    compiled, executors = compile_count(), []
    for side in range(17, 25):
        outputs(module, noise("x", 1, 2, side, 2 * side))
        executors.append(weakref.ref(module._exec_group.execs[0]))
        assert executors[-1]().arg_dict["conv_weight"] is weight
    assert compile_count() == compiled
    gc.collect()
    assert [ref() is not None for ref in executors] == [False] * 5 + [True] * 3
    np.testing.assert_array_equal(outputs(module, noise("x", 1, 2, 16, 16)), first)


def test_a_detectors_pyramid_needs_only_the_kernels_of_its_first_image(monkeypatch):
    monkeypatch.setenv("SYMBIND_TARGET", "cpu")
    net = proposal_network(mx)

    def kernels(height, width):
        stages = net.simple_bind(mx.cpu(), "null", data=(1, 3, height, width)).program().stages
        return {kernel for tasks in stages.values() for task in tasks for kernel in task.kernels()}

    first = kernels(150, 150)  # No pooling window overhangs here.
    for height in (333, 101, 48, 25, 17, 16):
        for width in (height, height + 1, height * 4 // 3, 12):
            assert kernels(height, width) <= first, (height, width)


def test_plans_are_bounded_in_bytes_too(monkeypatch):
    monkeypatch.setattr(executors_module, "MAX_SPARE_BYTES", 100)
    module = ready()
    for size in (20, 21, 50):
        outputs(module, noise("x", size, 4))
    kept = []
    module._exec_group._sessions[0].with_each_executor(kept.append)
    assert [executor.arg_dict["data"].shape for executor in kept] == [(50, 4)]


def test_a_size_that_does_not_fit_the_weights_leaves_the_module_usable():
    module, x = ready(), noise("x", 8, 4)
    with pytest.raises(mx.MXNetError, match=r"cannot run on data \(8, 7\).*fc1_weight"):
        outputs(module, noise("x", 8, 7))
    np.testing.assert_allclose(outputs(module, x), mlp_in_numpy(weights(module), x), 1e-5)


@pytest.mark.parametrize("contexts", [1, 2])
def test_a_step_is_a_few_pushes_however_many_weights(contexts, monkeypatch):
    def pushes_for(depth):
        net = mx.sym.var("data")
        for _ in range(depth):
            net = mx.sym.FullyConnected(net, num_hidden=3)
        net = mx.sym.SoftmaxOutput(net, name="softmax")
        module = ready(net, context=list(map(mx.cpu, range(contexts))))
        module.init_optimizer(optimizer="adam")
        module.forward_backward(next(mlp_data(mx)))
        module.update()
        module.update()
        engine, pushes = type(mx.engine.get()), []
        with monkeypatch.context() as patch:
            for name in ("push", "push_operator"):
                patch.setattr(engine, name, lambda *args, **kwargs: pushes.append(args))
            module.update()
        return len(pushes)

    assert 1 <= pushes_for(1) == pushes_for(20) <= 4


def test_contexts_give_the_weights_of_one_even_when_a_batch_does_not_go_round():
    def trained(**options):
        module = ready(**options)
        module.init_optimizer(optimizer_params={"learning_rate": 0.5, "momentum": 0.9})
        for size in (8, 1, 5, 8):
            module.forward_backward(next(mlp_data(mx, batch_size=size)))
            module.update()
        return weights(module)

    expected, found = trained(), trained(context=[mx.cpu(0), mx.cpu(1), mx.cpu(2)])
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-6)


def test_time_major_inputs_and_head_gradients_are_split_over_contexts():
    net = (mx.sym.var("data") * 3).swapaxes(0, 1).reshape((-1, 1))
    module = mx.mod.Module(net, label_names=None, context=[mx.cpu(0), mx.cpu(1)])
    module.bind([mx.io.DataDesc("data", (2, 5), layout="TN")], inputs_need_grad=True)
    module.init_params()
    x, head = noise("x", 2, 5), noise("head", 10, 1)
    module.forward(Batch([mx.nd.array(x)]))
    module.backward([mx.nd.array(head)])
    np.testing.assert_array_equal(module.get_outputs()[0].asnumpy(), 3 * x.T.reshape(-1, 1))
    np.testing.assert_array_equal(module.get_input_grads()[0].asnumpy(), 3 * head.reshape(5, 2).T)


def test_input_gradients_are_in_the_order_of_the_batch():
    module = mx.mod.Module(mx.sym.var("z") - 2 * mx.sym.var("a"), ["z", "a"], None)
    module.bind([("a", (1,)), ("z", (1,))], inputs_need_grad=True)
    module.init_params()
    module.forward(Batch([mx.nd.ones(1), mx.nd.zeros(1)]))
    module.backward(mx.nd.ones(1))
    assert module.get_outputs()[0].asscalar() == -2
    assert [grad.asscalar() for grad in module.get_input_grads()] == [-2, 1]


def test_a_batch_may_have_more_labels_than_are_bound():
    module, batch = ready(), next(mlp_data(mx))
    module.forward(mx.io.DataBatch(batch.data, [*batch.label, mx.nd.ones((8, 2))]))
    expected = mlp_in_numpy(weights(module), batch.data[0].asnumpy())
    np.testing.assert_allclose(module.get_outputs()[0], expected, 1e-5)


def test_a_shared_module_sees_training_and_keeps_its_own_inputs():
    trainer = ready()
    tester = mx.mod.Module(mlp(mx))
    tester.bind([("data", (2, 4))], for_training=False, shared_module=trainer)
    alone = ready()
    for module in (trainer, alone):
        module.init_optimizer(optimizer_params={"learning_rate": 1})
        module.forward(next(mlp_data(mx)))
        outputs(tester, noise("between", 2, 4))
        module.backward()
        module.update()
    x = noise("x", 2, 4)
    np.testing.assert_allclose(outputs(tester, x), mlp_in_numpy(weights(alone), x), 1e-5)


def test_rebinding_keeps_the_weights_and_get_params_gives_copies():
    module = ready()
    before, (args, _) = weights(module), module.get_params()
    args["fc1_weight"][:] = 0
    module.bind([("data", (3, 4))], for_training=False, force_rebind=True)
    np.testing.assert_equal(weights(module), before)


def test_weights_may_be_planted_before_binding_as_some_scripts_do():
    source, module = ready(convnet(mx), (1, 2, 6, 6)), mx.mod.Module(convnet(mx))
    module._arg_params, module._aux_params = source._arg_params, source._aux_params
    module.params_initialized = True
    module.bind(source._data_shapes, module._label_shapes)
    np.testing.assert_equal(weights(module), weights(source))


@pytest.mark.parametrize("contexts", [1, 2])
def test_weights_may_be_edited_in_the_modules_own_dict_as_some_scripts_do(contexts):
    module = ready(context=list(map(mx.cpu, range(contexts))))
    expected = weights(module) | {"fc1_bias": np.ones(5), "fc2_bias": np.arange(3)}
    module._arg_params["fc1_bias"][:] = 1
    module._arg_params["fc2_bias"] = mx.nd.arange(3)
    module.set_params(module._arg_params, module._aux_params)
    x = noise("x", 8, 4)
    np.testing.assert_allclose(outputs(module, x), mlp_in_numpy(expected, x), 1e-5)
    module.fit(mlp_data(mx), num_epoch=1)
    np.testing.assert_array_equal(module._arg_params["fc2_bias"], weights(module)["fc2_bias"])


def test_bad_parameters_change_nothing():
    module = ready()
    before, zeros = weights(module), mx.nd.zeros((5, 4))
    for params, message in [
        ({"fc1_weight": zeros, "fc2_weight": zeros}, "fc2_weight"),
        ({"fc1_weight": zeros, "fc2_wieght": zeros}, "Did you mean 'fc2_weight'"),
    ]:
        with pytest.raises(mx.MXNetError, match=message):
            module.set_params(params, {}, allow_missing=True)
    np.testing.assert_equal(weights(module), before)


def test_fit_logs_and_calls_back_as_mxnet_does(caplog):
    seen = []
    with caplog.at_level(logging.INFO):
        mx.mod.Module(mlp(mx)).fit(
            mlp_data(mx),
            mlp_data(mx),
            initializer=by_name(mx),
            batch_end_callback=[
                lambda p: seen.append((p.epoch, p.nbatch, p.locals["data_batch"].pad)),
                mx.callback.log_train_metric(2),
                mx.callback.ProgressBar(3, 6),
                mx.callback.Speedometer(8, 2),
            ],
            eval_end_callback=mx.callback.LogValidationMetricsCallback(),
            begin_epoch=4,
            num_epoch=5,
        )
    assert seen == [(4, 0, 0), (4, 1, 0), (4, 2, 2)]
    starts = ["Iter[4] Batch[0] Train-accuracy=0.", "[------] 0%", "[==----] 34%"]
    starts += ["Iter[4] Batch[2]", "[====--] 67%", "Epoch[4] Batch [0-2]\tSpeed: "]
    starts += [
        "Epoch[4] Train-accuracy=0.",
        "Epoch[4] Time",
        *["Epoch[4] Validation-accuracy="] * 2,
    ]
    lines = zip(caplog.messages, starts, strict=True)
    assert [line[: len(start)] for line, start in lines] == starts


@pytest.mark.parametrize(
    ("total", "text"),
    [(np.ones(1), "1.000000"), (mx.nd.ones(1), "1.000000"), (np.ones(2), "[1. 1.]")],
)
def test_a_score_that_is_an_array_is_logged(total, text, caplog):
    class Summed(mx.metric.EvalMetric):
        def update(self, labels, preds):
            self.sum_metric += total
            self.num_inst += 1

    with caplog.at_level(logging.INFO):
        fit_on(
            mlp_data(mx),
            eval_data=mlp_data(mx),
            eval_metric=Summed("loss"),
            batch_end_callback=[mx.callback.log_train_metric(3), mx.callback.Speedometer(8, 2)],
            eval_end_callback=mx.callback.LogValidationMetricsCallback(),
        )
    assert sum(line.endswith(f"loss={text}") for line in caplog.messages) == 5


def test_fit_passes_options_to_a_subclass_by_keyword():
    class Wrapped(mx.mod.Module):
        def bind(self, **options):
            super().bind(**options)

        def init_params(self, **options):
            super().init_params(**options | {"initializer": by_name(mx)})

        def init_optimizer(self, **options):
            super().init_optimizer(**options)

        def score(self, data, metric, **options):
            return super().score(data, metric, **options)

    wrapped, plain = Wrapped(mlp(mx)), ready()
    for module in (wrapped, plain):
        module.fit(mlp_data(mx), mlp_data(mx), num_epoch=1)
    np.testing.assert_equal(weights(wrapped), weights(plain))


def test_a_monitor_reports_every_other_batch_at_any_size():
    module, monitor = ready(), mx.mon.Monitor(2, lambda x: x.max(), "fc1", sort=True)
    module.install_monitor(monitor)
    reports = []
    for size in (8, 8, 3):
        monitor.tic()
        outputs(module, x := noise("x", size, 4))
        reports.append(monitor.toc())
    assert [len(report) for report in reports] == [3, 0, 3]
    steps, names, texts = zip(*reports[2], strict=True)
    assert (steps, names) == ((3, 3, 3), ("fc1_bias", "fc1_output", "fc1_weight"))
    assert float(texts[1]) == pytest.approx((x @ weights(module)["fc1_weight"].T).max())


def test_buckets_of_fused_rnn_cells_share_weights_and_states():
    cell = mx.rnn.FusedRNNCell(3, mode="lstm", prefix="lstm_", forget_bias=2)

    def unrolled(length):
        cell.reset()
        steps, _ = cell.unroll(length, mx.sym.var("data"), merge_outputs=True)
        carried = mx.sym.var("carried", shape=(2, 1, 1))
        return mx.sym.broadcast_add(steps, carried), ["data"], None

    module = mx.mod.BucketingModule(unrolled, 3, state_names=["carried"])
    module.bind([("data", (2, 3, 4))], for_training=False)
    module.init_params(mx.init.Normal(1))
    module.set_states(value=10)
    assert (cell.unpack_weights(module.get_params()[0])["lstm_l0_i2h_f_bias"].asnumpy() == 2).all()
    found = []
    for length in (3, 2):
        x = noise("x", 2, 3, 4)[:, :length]
        module.forward(mx.io.DataBatch([x], bucket_key=length, provide_data=[("data", x.shape)]))
        found.append(module.get_outputs()[0].asnumpy())
    np.testing.assert_allclose(found[1], found[0][:, :2], 1e-6)
    assert found[0].min() > 9


def test_idle_buckets_give_up_their_arrays_and_train_as_before(monkeypatch):
    def symbol_for(length):
        rows = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, flatten=False, name="fc")
        return mx.sym.MakeLoss(rows * rows / length), ["data"], None

    def trained():
        module, arrays = mx.mod.BucketingModule(symbol_for, 9), []
        module.bind([("data", (2, 9, 4))])
        module.init_params(by_name(mx))
        module.init_optimizer()
        for length in (1, 2, 3, 4, 5, 9, 1, 4, 2):
            x = noise("x", 2, length, 4)
            batch = mx.io.DataBatch([x], bucket_key=length, provide_data=[("data", x.shape)])
            module.forward_backward(batch)
            module.update()
            arrays.append(weakref.ref(module.get_outputs()[0].handle.values))
        mx.nd.waitall()
        gc.collect()
        return weights(module), len({id(array()) for array in arrays if array() is not None})

    expected, held = trained()
    assert held == 6
    monkeypatch.setattr(bucketing_module, "MAX_IDLE_BYTES", 0)
    found, held = trained()
    assert held == 3
    np.testing.assert_equal(found, expected)


def test_feed_forward_trains_predicts_and_scores(tmp_path):
    x = noise("x", 64, 4)
    y = (x[:, 0] > 0).astype("f4")
    options = {"numpy_batch_size": 16, "learning_rate": 0.5, "initializer": by_name(mx)}
    model = mx.model.FeedForward.create(mlp(mx), x, y, eval_data=(x, y), num_epoch=8, **options)
    model.save(tmp_path / "old")
    loaded = mx.model.FeedForward.load(tmp_path / "old", 8)
    predicted, data, labels = loaded.predict(mx.io.NDArrayIter(x, y, 10), return_data=True)
    np.testing.assert_equal((data, labels), (x, y))
    accuracy = (predicted.argmax(1) == y).mean()
    loaded = pickle.loads(pickle.dumps(loaded))
    assert loaded.score(mx.io.NDArrayIter(x, y, 8)) == accuracy > 0.9


def test_feed_forward_has_each_epochs_weights_for_a_callback_to_save(tmp_path):
    model = mx.model.FeedForward.create(mlp(mx), mlp_data(mx), None, mx.cpu(), 1)
    callbacks = [lambda *_: model.save(tmp_path / "own"), mx.callback.do_checkpoint(tmp_path / "a")]
    model.fit(mlp_data(mx), epoch_end_callback=callbacks)
    own, given = (tmp_path / f"{prefix}-0001.params" for prefix in ("own", "a"))
    assert own.read_bytes() == given.read_bytes()


def fit_on(data, **options):
    mx.mod.Module(mlp(mx)).fit(data, **{"num_epoch": 1} | options)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: mx.mod.Module(mlp(mx), data_names=["date"]), "Did you mean 'data'"),
        (lambda: mx.mod.Module(mlp(mx), fixed_param_names=["fc9"]), "fixed_param_names has 'fc9'"),
        (lambda: mx.mod.Module(mlp(mx)).forward(Batch([])), "call bind first"),
        (lambda: ready().update(), "call init_optimizer first"),
        (lambda: ready().forward(mx.nd.ones((8, 4))), "takes a batch with .data"),
        (lambda: ready().forward(Batch([np.ones(1)] * 2)), "2 data arrays"),
        (lambda: ready().get_input_grads(), "inputs_need_grad=True"),
        (lambda: ready(for_training=False).backward(), "for_training=True"),
        (lambda: ready(shape=(1, 4), context=[mx.cpu(0), mx.cpu(1)]), "no sample"),
        (lambda: mx.mod.Module(mlp(mx)).bind([("data", mx.nd.ones(2))]), "not an array"),
        (lambda: mx.model.FeedForward(mlp(mx), num_epoch=1).fit(np.ones((2, 4))), "the labels y"),
        (lambda: fit_on(mlp_data(mx), num_epoch=None), "needs num_epoch"),
        (lambda: fit_on(mlp_data(mx), optimizer="adamm"), "Did you mean 'adam'"),
        (lambda: fit_on(mlp_data(mx), kvstore="cloud"), "no kvstore called 'cloud'"),
        (lambda: fit_on(mlp_data(mx, data_name="x")), r"named \['x'\]"),
        (lambda: fit_on(mlp_data(mx, label_name="y")), r"needs \['softmax_label'\]"),
        (lambda: fit_on(mlp_data(mx, 2, last_batch_handle="discard")), "no batch"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(mx.MXNetError, match=message):
        mistake()


def test_an_optimizer_instance_serves_each_module_by_its_own_variables():
    def chain(optimizer):
        front = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, name="front", lr_mult=0)
        module = mx.mod.SequentialModule().add(mx.mod.Module(front, label_names=None))
        module.add(mx.mod.Module(mlp(mx)), take_labels=True, auto_wiring=True)
        module.fit(mlp_data(mx), optimizer=optimizer, initializer=by_name(mx), num_epoch=1)
        return weights(module)

    found = chain(mx.optimizer.Adam(learning_rate=0.01, rescale_grad=1 / 8))
    np.testing.assert_equal(found, chain("adam"))
    np.testing.assert_array_equal(found["front_weight"], noise("front_weight", 4, 4) / 2)


def test_a_variables_wd_mult_gives_way_only_to_the_scripts():
    net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, name="fc", wd_mult=2)
    optimizer = mx.optimizer.SGD(param_idx2name={0: "fc_bias"}, rescale_grad=1 / 8)
    optimizer.set_wd_mult({"fc_weight": 3})
    ready(net, labels=False).init_optimizer(optimizer=optimizer)
    assert optimizer.wd_mult == {"fc_weight": 3, "fc_bias": 2}


def test_a_module_trains_through_a_store_of_the_scripts_own():
    keys = set()

    @mx.kv.KVStoreBase.register
    class Noting(mx.kv.base.TestStore):
        def pushpull(self, key, value, out=None, priority=0):
            keys.add(key)
            super().pushpull(key, value, out)

    modules = {name: ready(context=[mx.cpu(0), mx.cpu(1)]) for name in ("local", "noting")}
    for name, module in modules.items():
        module.fit(mlp_data(mx), kvstore=name, num_epoch=1)
        assert module._kvstore.type == name
    np.testing.assert_equal(*map(weights, modules.values()))
    assert keys == weights(module).keys()


def test_sync_batch_norm_measures_the_whole_batch():
    net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, name="fc")
    net = mx.sym.contrib.SyncBatchNorm(net, key="bn", ndev=2, fix_gamma=False, name="bn")

    def trained(*contexts):
        module = mx.mod.Module(mx.sym.SoftmaxOutput(net, name="softmax"), context=contexts)
        module.fit(mlp_data(mx), initializer=by_name(mx), num_epoch=1)
        return module

    np.testing.assert_equal(
        weights(module := trained(mx.cpu(0), mx.cpu(1))), weights(trained(mx.cpu()))
    )
    metrics, labels = [mx.metric.CrossEntropy() for _ in range(2)], mx.nd.arange(8) % 3
    module.update_metric(metrics[0], [labels])
    module.update_metric(metrics[1], [[labels[:4]], [labels[4:]]], pre_sliced=True)
    assert metrics[0].get() == metrics[1].get()

    class TwoWorkers(mx.kv.KVStore):
        num_workers = 2

    with pytest.raises(mx.MXNetError, match="SyncBatchNorm cannot measure"):
        module.init_optimizer(TwoWorkers(), force_init=True)


def test_weight_decay_does_not_wear_a_fixed_gamma_down():
    net = mx.sym.SoftmaxOutput(mx.sym.BatchNorm(mx.sym.var("data"), name="bn"), name="softmax")
    module = mx.mod.Module(net)
    data = mx.io.NDArrayIter(noise("x", 40, 3), np.arange(40) % 3, batch_size=4)
    module.fit(data, optimizer_params={"learning_rate": 0.1, "wd": 0.1}, num_epoch=2)
    np.testing.assert_allclose(weights(module)["bn_gamma"], 0.99, rtol=1e-6)  # the last step's
