"""Programs that use modules in the ways that scripts do."""

import io

import numpy as np
from PIL import Image

from tests.training.programs.parts import (
    by_name,
    classes,
    convnet,
    images,
    mlp,
    mlp_data,
    noise,
    program,
    scores,
    weights,
)


@program
def shuffled(mx, folder):
    np.random.seed(3)
    data = mlp_data(mx, shuffle=True, last_batch_handle="roll_over")
    module = mx.mod.Module(mlp(mx))
    module.fit(data, initializer=by_name(mx), optimizer_params={"learning_rate": 0.3}, num_epoch=4)
    return {**weights(module), "predicted": module.predict(mlp_data(mx)).asnumpy()}


@program
def fine_tuning(mx, folder):
    prefix = str(folder / "base")
    mx.mod.Module(convnet(mx)).fit(
        images(mx),
        initializer=by_name(mx),
        optimizer_params={"learning_rate": 0.2, "momentum": 0.9},
        epoch_end_callback=mx.callback.do_checkpoint(prefix, 2),
        num_epoch=2,
    )
    symbol, args, auxs = mx.model.load_checkpoint(prefix, 2)
    head = mx.sym.FullyConnected(symbol.get_internals()["flat_output"], num_hidden=2, name="head")
    net = mx.sym.SoftmaxOutput(head, name="softmax")
    module = mx.mod.Module(net, fixed_param_names=["conv_weight"])
    module.fit(
        images(mx, 2),
        arg_params={name: array for name, array in args.items() if not name.startswith("fc")},
        aux_params=auxs,
        allow_missing=True,
        initializer=by_name(mx),
        optimizer="adam",
        num_epoch=2,
    )
    old = mx.model.FeedForward.load(prefix, 2, ctx=mx.cpu(), numpy_batch_size=4)
    return {
        **weights(module),
        "predicted": module.predict(images(mx, 2)).asnumpy(),
        "feed_forward": old.predict(noise("unseen", 7, 2, 6, 6)),
    }


@program
def changing_sizes(mx, folder):
    module = mx.mod.Module(convnet(mx))
    module.bind([("data", (2, 2, 6, 6))], [("softmax_label", (2,))])
    module.init_params(by_name(mx))
    module.init_optimizer(optimizer_params={"learning_rate": 0.1})
    for size, side in [(2, 6), (5, 9), (3, 5), (2, 6)]:
        data, label = noise("x", size, 2, side, side), classes("y", 3, size)
        module.forward_backward(mx.io.DataBatch([mx.nd.array(data)], [mx.nd.array(label)]))
        module.update()
    return weights(module)


@program
def gan(mx, folder):
    """The discriminator's input gradients train the generator."""
    fake = mx.sym.tanh(mx.sym.FullyConnected(mx.sym.var("rand"), num_hidden=4, name="g"))
    verdict = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=6, name="d1")
    verdict = mx.sym.FullyConnected(mx.sym.LeakyReLU(verdict, slope=0.2), num_hidden=1, name="d2")
    verdict = mx.sym.LogisticRegressionOutput(verdict, mx.sym.var("label"), name="loss")
    generator = mx.mod.Module(fake, data_names=["rand"], label_names=None)
    generator.bind([("rand", (6, 3))])
    critic = mx.mod.Module(verdict, label_names=["label"])
    critic.bind([("data", (6, 4))], [("label", (6,))], inputs_need_grad=True)
    for module in (generator, critic):
        module.init_params(by_name(mx))
        module.init_optimizer(optimizer="adam", optimizer_params={"beta1": 0.5})

    label = mx.nd.zeros((6,))
    metric = mx.metric.np(lambda label, pred: np.abs(label - pred.ravel()).mean(), name="gap")
    for step in range(4):
        generator.forward(mx.io.DataBatch([mx.nd.array(noise(f"z{step}", 6, 3))]), is_train=True)
        fakes = mx.io.DataBatch(generator.get_outputs(), [label])
        label[:] = 0
        critic.forward_backward(fakes)
        critic.update_metric(metric, [label])
        from_fakes = [[g.copyto(g.context) for g in gs] for gs in critic._exec_group.grad_arrays]
        label[:] = 1
        critic.forward_backward(mx.io.DataBatch([mx.nd.array(noise(f"x{step}", 6, 4))], [label]))
        for grads, earlier in zip(critic._exec_group.grad_arrays, from_fakes, strict=True):
            grads[0] += earlier[0]
        critic.update()
        critic.forward_backward(fakes)
        generator.backward(critic.get_input_grads())
        generator.update()
    return {**weights(generator), **weights(critic), **scores(metric.get_name_value())}


@program
def sequential(mx, folder):
    front = mx.sym.tanh(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=5, name="fc1"))
    back = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, name="fc2")
    chain = mx.mod.SequentialModule().add(mx.mod.Module(front, label_names=None))
    back = mx.mod.Module(mx.sym.SoftmaxOutput(back, name="softmax"))
    chain.add(back, take_labels=True, auto_wiring=True)
    options = {"learning_rate": 0.3}
    chain.fit(mlp_data(mx), initializer=by_name(mx), optimizer_params=options, num_epoch=2)
    return {**weights(chain), **scores(chain.score(mlp_data(mx), "ce"))}


@program
def accumulated_gradients_and_states(mx, folder):
    state = mx.sym.var("state", shape=(0, 3))
    net = mx.sym.tanh(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, name="fc") + state)
    net = mx.sym.Group([mx.sym.SoftmaxOutput(net, name="softmax"), mx.sym.BlockGrad(net)])
    data = mlp_data(mx)
    module = mx.mod.Module(net, state_names=["state"])
    module.bind(data.provide_data, data.provide_label, grad_req="add")
    module.init_params(by_name(mx))
    module.init_optimizer(optimizer_params={"learning_rate": 0.3})
    module.set_states(value=0.25)
    for batch in data:
        module.forward_backward(batch)
        module.set_states(states=module.get_outputs(merge_multi_context=False)[1:])
    module.update()
    return {**weights(module), "state": module.get_states(False)[0][0].asnumpy()}


@program
def record_file(mx, folder):
    path = str(folder / "train.rec")
    writer = mx.recordio.MXIndexedRecordIO(str(folder / "train.idx"), path, "w")
    for index, label in enumerate(classes("y", 3, 22)):
        png = io.BytesIO()
        Image.fromarray(classes(f"image {index}", 256, 8, 9, 3).astype("u1")).save(png, "png")
        writer.write_idx(index, mx.recordio.pack((0, label, index, 0), png.getvalue()))
    writer.close()
    options = {"pad": 1, "mirror": True, "mean_r": 120, "mean_b": 100, "std_g": 2, "scale": 1 / 64}
    data = mx.io.ImageRecordIter(path_imgrec=path, data_shape=(3, 9, 7), batch_size=4, **options)
    module = mx.mod.Module(convnet(mx))
    module.fit(data, optimizer_params={"learning_rate": 0.1}, initializer=by_name(mx), num_epoch=3)
    return weights(module)
