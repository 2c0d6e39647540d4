"""Detection work for MXNet and symbind alike. Run it as a module with MXNet 1.9.1 to record."""

import random
import tempfile
from pathlib import Path

import numpy as np

from tests.data.image_cases import encoded

RECORDED = Path(__file__).with_name("box_cases.npz")
SIZES = [(24, 40), (30, 18), (8, 6), (33, 33), (20, 27)]


def samples():
    """Noise, with from one to three objects of six values after a header of three."""
    rng = np.random.RandomState(0)
    for key, size in enumerate(SIZES):
        corners = rng.uniform(0, 0.5, (key % 3 + 1, 2))
        objects = [[n, *at, *(at + rng.uniform(0.2, 0.5, 2)), 1] for n, at in enumerate(corners)]
        yield [3, 6, 77, *np.ravel(objects)], rng.randint(0, 256, (*size, 3)).astype("u1")


def write_records(mx, path, contents):
    writer = mx.recordio.MXRecordIO(str(path), "w")
    for key, (labels, image) in enumerate(contents):
        writer.write(mx.recordio.pack((0, labels, key, 0), encoded(image)))
    writer.close()
    return str(path)


def results(mx, folder):
    found = {}

    def keep(name, batches):
        arrays = [(batch.data[0].asnumpy(), batch.label[0].asnumpy()) for batch in batches]
        found[f"pixels {name}"], found[f"labels {name}"] = map(np.stack, zip(*arrays, strict=True))

    path = write_records(mx, folder / "a.rec", samples())
    source = {"path_imgrec": path, "data_shape": (3, 9, 10), "batch_size": 3, "inter_method": 1}
    for name, options in {
        "force": {"mean_r": 10, "std_r": 2, "std_g": 0, "scale": 0.5},
        "fit": {"resize_mode": "fit", "mean_g": 3, "label_pad_width": 30, "label_pad_value": -2},
        "shrink": {"resize_mode": "shrink"},
        "mirror": {"rand_mirror_prob": 1},
    }.items():
        keep(name, mx.io.ImageDetRecordIter(**source, **options))
    for name, options in {
        "plain": {},
        "crop": {"rand_crop": 0.9, "min_object_covered": [0.1, 0.7], "rand_mirror": True},
        "pad": {"rand_pad": 0.9, "pad_val": (1, 2, 3), "brightness": 0.1},
    }.items():
        for seed in range(4):
            random.seed(seed)
            keep(f"{name} {seed}", mx.image.ImageDetIter(**source, **options))
    images = mx.nd.array(np.random.RandomState(0).rand(3, 2, 5, 8))
    for name in ("", "zoom_in", "zoom_out"):
        zoom = {name: True} if name else {}
        np.random.seed(0)
        turned = [
            mx.image.imrotate(images, mx.nd.array([30, -100, 200]), **zoom),
            mx.image.imrotate(images[0], 75, **zoom).expand_dims(0),
            mx.image.random_rotate(images, (-40, 40), **zoom),
        ]
        found[f"turned {name}"] = np.concatenate([x.asnumpy() for x in turned])
    return found


if __name__ == "__main__":
    import mxnet

    with tempfile.TemporaryDirectory() as folder:
        np.savez_compressed(RECORDED, **results(mxnet, Path(folder)))
