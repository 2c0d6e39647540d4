"""Programs with operators and losses in Python."""

import importlib

import numpy as np

from tests.training.programs.parts import by_name, mlp, mlp_data, noise, program, weights


@program
def custom_operator(mx, folder):
    class Softmax(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            x = in_data[0].asnumpy()
            y = np.exp(x - x.max(axis=1, keepdims=True))
            self.assign(out_data[0], req[0], mx.nd.array(y / y.sum(axis=1, keepdims=True)))

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.assign(in_grad[0], req[0], out_data[0] - mx.nd.one_hot(in_data[1], 3))

    @mx.operator.register("program_softmax")
    class SoftmaxProp(mx.operator.CustomOpProp):
        def __init__(self):
            super().__init__(need_top_grad=False)

        def list_arguments(self):
            return ["data", "label"]

        def infer_shape(self, in_shape):
            return [in_shape[0], (in_shape[0][0],)], [in_shape[0]], []

        def create_operator(self, ctx, shapes, dtypes):
            return Softmax()

    class Gate(mx.operator.CustomOp):
        def __init__(self, slope):
            self.slope = slope

        def forward(self, is_train, req, in_data, out_data, aux):
            self.gate = mx.nd.sigmoid(in_data[1] * self.slope)
            self.assign(out_data[0], req[0], in_data[0] * self.gate)
            if is_train:
                aux[0][:] += mx.nd.mean(in_data[0], axis=0)

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.assign(in_grad[0], req[0], out_grad[0] * self.gate)
            rise = out_grad[0] * out_data[0] * (1 - self.gate) * self.slope
            self.assign(in_grad[1], req[1], mx.nd.sum(rise, axis=0))

    @mx.operator.register("program_gate")
    class GateProp(mx.operator.CustomOpProp):
        def __init__(self, slope):
            super().__init__()
            self.slope = float(slope)

        def list_arguments(self):
            return ["data", "weight"]

        def list_auxiliary_states(self):
            return ["bias"]

        def infer_shape(self, in_shape):
            return [in_shape[0], in_shape[0][1:]], [in_shape[0]], [in_shape[0][1:]]

        def infer_type(self, in_type):
            return [in_type[0]] * 2, in_type[:1], in_type[:1]

        def create_operator(self, ctx, shapes, dtypes):
            return Gate(self.slope)

    net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, name="fc")
    net = mx.sym.Custom(net, slope=1.5, op_type="program_gate", name="gate")
    module = mx.mod.Module(mx.sym.Custom(data=net, op_type="program_softmax", name="softmax"))
    options = {"learning_rate": 0.5}
    module.fit(mlp_data(mx), initializer=by_name(mx), optimizer_params=options, num_epoch=2)
    eager = mx.nd.Custom(mx.nd.array(noise("e", 2, 3)), mx.nd.zeros(2), op_type="program_softmax")
    return {**weights(module), "eager": eager.asnumpy()}


@program
def python_loss(mx, folder):
    def hinge_grad(scores, labels):
        signs = 2 * np.eye(3)[labels.asnumpy().astype(int)] - 1
        return -signs * (signs * scores.asnumpy() < 1)

    scores = mlp(mx).get_internals()["fc2_output"]
    chain = mx.mod.SequentialModule().add(mx.mod.Module(scores, label_names=None))
    chain.add(mx.mod.PythonLossModule(grad_func=hinge_grad), take_labels=True, auto_wiring=True)
    schedule = importlib.import_module(f"{mx.__name__}.misc").FactorScheduler(3, 0.5)
    options = {"learning_rate": 0.3, "lr_scheduler": schedule}
    chain.fit(mlp_data(mx), optimizer_params=options, initializer=by_name(mx), num_epoch=3)
    return weights(chain) | {"accuracy": np.array(chain.score(mlp_data(mx), "acc")[0][1])}
