"""Programs that train on several contexts."""

import numpy as np

from tests.training.programs.parts import (
    by_name,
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
def several_contexts(mx, folder):
    contexts = [mx.cpu(0), mx.cpu(1), mx.cpu(2)]
    module = mx.mod.Module(convnet(mx), context=contexts, work_load_list=[2, 1, 1])
    options = {"learning_rate": 0.2, "momentum": 0.9, "wd": 0.01}
    module.fit(images(mx), initializer=by_name(mx), optimizer_params=options, num_epoch=2)
    return {
        **weights(module),
        **scores(module.score(images(mx), ["acc", "ce"])),
        "predicted": module.predict(images(mx)).asnumpy(),
    }


@program
def key_value_store(mx, folder):
    store, found = mx.kv.create("local"), {}
    parts = [mx.nd.array(noise(f"part{i}", 2, 3), mx.cpu(i)) for i in range(3)]
    out = [mx.nd.zeros((2, 3), mx.cpu(i)) for i in range(2)]
    store.init(["a", "b"], [mx.nd.ones((2, 3)), mx.nd.ones((2, 3)) * 2])
    store.push("a", parts)
    store.pull(["a", "b"], out=out)
    found["pushed"] = np.stack([array.asnumpy() for array in out])
    store.set_optimizer(mx.optimizer.SGD(learning_rate=0.1, momentum=0.9))
    store.push(["a", "b"], [parts, parts[::-1]])
    store.pushpull("b", parts, out=out)
    found["updated"] = np.stack([array.asnumpy() for array in out])
    store.broadcast("c", parts[0], out=out)
    found["broadcast"] = np.stack([array.asnumpy() for array in out])
    return found


@program
def executor_group(mx, folder):
    module = mx.mod.Module(mlp(mx), context=[mx.cpu(0), mx.cpu(1)], work_load_list=[1, 3])
    data = mlp_data(mx)
    module.bind(data.provide_data, data.provide_label, inputs_need_grad=True)
    module.init_params(by_name(mx))
    module.forward_backward(data.next())
    group = module._exec_group
    found = dict(zip(group.arg_names, group.execs[1].arg_arrays, strict=True))
    inputs = {
        group.data_names[0]: group.data_arrays[0],
        group.label_names[0]: group.label_arrays[0],
    }
    found |= {f"{name} {rows}": x for name, shares in inputs.items() for rows, x in shares}
    found[group.output_names[0]] = group.get_outputs()[0]
    found["input gradient"] = group.get_input_grads()[0]
    found[f"input gradient {group.slices[0]}"] = group.input_grad_arrays[0][0]
    return {name: array.asnumpy() for name, array in found.items()}


@program
def forked_module(mx, folder):
    """Trains as a fork of `Module` does: on executors, with MXNet's private helpers."""
    net, found = mlp(mx), {}
    names = ["fc1_weight", "fc1_bias", "fc2_weight", "fc2_bias"]
    mx.mod.base_module._check_input_names(net, ["data"], "data", True)
    (data,), _ = mx.mod.base_module._parse_data_desc(["data"], [], [("data", (4, 4))], None)
    requests = dict.fromkeys(names[:-1], "write")
    for count, may_use_store in [(1, True), (2, True), (2, False)]:
        execs = [net.simple_bind(mx.cpu(i), requests, data=data.shape) for i in range(count)]
        start = {name: mx.nd.array(noise(name, *execs[0].arg_dict[name].shape)) for name in names}
        params = [[e.arg_dict[name] for e in execs] for name in names]
        grads = [[e.grad_dict[name] for e in execs] for name in names]
        store, on_store = mx.model._create_kvstore("local", count, start)
        on_store &= may_use_store
        updater = mx.optimizer.get_updater(mx.optimizer.SGD(learning_rate=0.1, momentum=0.9))
        if store:
            mx.model._initialize_kvstore(store, params, start, names, on_store)
        if on_store:
            store.set_optimizer(updater.optimizer)
        for executor in () if on_store else execs:
            executor.copy_params_from(start)
        for step in range(3):
            for i, executor in enumerate(execs):
                executor.forward(True, data=noise(f"{step} {i}", 4, 4), softmax_label=np.ones(4))
                executor.backward()
            if on_store:
                mx.model._update_params_on_kvstore(params, grads, store, names)
            else:
                mx.model._update_params(params, grads, updater, count, store, names)
        found |= {f"{count} {on_store} {n}": execs[-1].arg_dict[n].asnumpy() for n in names}
    return found
