"""Train LeNet on scikit-learn's handwritten digits, and test it on digits that it has not seen."""

import sys

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import symbind as mx

BATCH, EPOCHS, LEARNING_RATE, MOMENTUM = 32, 12, 0.02, 0.9
WANTED_ACCURACY = 0.96


def lenet() -> mx.sym.Symbol:
    net = mx.sym.var("data")
    for name, filters in (("conv1", 20), ("conv2", 50)):
        net = mx.sym.Convolution(net, kernel=(5, 5), num_filter=filters, name=name)
        net = mx.sym.Pooling(mx.sym.relu(net), kernel=(2, 2), stride=(2, 2), pool_type="max")
    net = mx.sym.relu(mx.sym.FullyConnected(net, num_hidden=500, name="fc1"))
    net = mx.sym.FullyConnected(net, num_hidden=10, name="fc2")
    return mx.sym.SoftmaxOutput(net, normalization="batch", name="softmax")


def digits() -> list[np.ndarray]:
    """Training and test images, then their labels. The 8x8 scans are enlarged to LeNet's 28x28."""
    scans = load_digits()
    images = np.kron(scans.images / 16, np.ones((3, 3)))
    images = np.pad(images, [(0, 0), (2, 2), (2, 2)])[:, None]
    return train_test_split(images, scans.target, stratify=scans.target, random_state=0)


def main() -> int:
    images, test_images, labels, test_labels = digits()
    exe = lenet().simple_bind(mx.cpu(), data=(BATCH, 1, 28, 28))
    rng = np.random.default_rng(0)
    weights = {name: x for name, x in exe.arg_dict.items() if name.endswith(("weight", "bias"))}
    velocities = {name: mx.nd.zeros(weight.shape) for name, weight in weights.items()}
    for name, weight in weights.items():
        if name.endswith("weight"):
            weight[:] = rng.normal(0, np.sqrt(2 * len(weight) / weight.size), weight.shape)

    progress = trange(EPOCHS, desc="training", unit="epoch")
    for _ in progress:
        losses = []
        order = rng.permutation(len(images))[: len(images) // BATCH * BATCH]
        for batch in order.reshape(-1, BATCH):
            (scores,) = exe.forward(is_train=True, data=images[batch], softmax_label=labels[batch])
            exe.backward()
            for name, weight in weights.items():
                velocities[name][:] = MOMENTUM * velocities[name] + exe.grad_dict[name]
                weight -= LEARNING_RATE * velocities[name]
            losses.append(-np.log(scores.asnumpy()[range(BATCH), labels[batch]]).mean())
        progress.set_postfix(loss=f"{np.mean(losses):.4f}")

    tester = exe.reshape(True, allow_up_sizing=True, data=test_images.shape)
    (scores,) = tester.forward(data=test_images)
    accuracy = np.mean(scores.asnumpy().argmax(axis=1) == test_labels)
    print(f"accuracy on {len(test_labels)} held-out digits: {accuracy:.1%}")
    return int(accuracy < WANTED_ACCURACY)


if __name__ == "__main__":
    sys.exit(main())
