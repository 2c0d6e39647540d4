"""Image work that runs on MXNet and on symbind alike. Run it with MXNet 1.9.1 to record that."""

import io
import random
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

RECORDED = Path(__file__).with_name("image_cases.npz")
IMAGES = np.random.RandomState(0).randint(0, 256, (7, 9, 12, 3)).astype("u1")
OPTIONS = {
    "plain": {},
    "normalized": {"mean_r": 10, "mean_g": "20", "std_g": 3, "std_b": 4, "scale": 0.5},
    "mirror": {"mirror": True},
    "pad": {"pad": 2, "fill_value": 7, "data_shape": (3, 12, 15)},
    "uint8": {"dtype": "uint8", "mean_r": 10},
    "int8": {"dtype": "int8", "mean_r": 120, "mean_g": 110, "mean_b": 100},
    "rounded resize": {"resize": 6},
    "rounded auto": {"resize": 14, "inter_method": 9},
    "rounded small": {"data_shape": (3, 13, 14)},
    "rounded grey": {"data_shape": (1, 4, 5)},
    "rounded square": {"min_crop_size": 7, "max_crop_size": 7},
    "rounded turn": {"rotate": 90, "data_shape": (3, 9, 12)},
    "rounded scale": {"min_random_scale": 0.5, "max_random_scale": 0.5, "data_shape": (3, 4, 6)},
}


def encoded(image):
    stream = io.BytesIO()
    Image.fromarray(image).save(stream, "png")
    return stream.getvalue()


def write_records(mx, folder):
    paths = {"path_imgidx": str(folder / "a.idx"), "path_imgrec": str(folder / "a.rec")}
    writer = mx.recordio.MXIndexedRecordIO(*paths.values(), "w")
    for key, image in enumerate(IMAGES):
        writer.write_idx(key, mx.recordio.pack((0, key, key, 0), encoded(image)))
    writer.close()
    return paths


def epochs(data, count, reset=lambda data: data.reset()):
    """Each batch's labels and pad."""
    found = []
    for _ in range(count):
        found += [[*batch.label[0].asnumpy(), batch.pad] for batch in data]
        reset(data)
    return np.array(found)


def results(mx, folder, reset_after_training):
    found = {}
    source = {**write_records(mx, folder), "data_shape": (3, 4, 5), "batch_size": 3}
    for name, options in OPTIONS.items():
        found[name] = mx.io.ImageRecordIter(**{**source, **options}).next().data[0].asnumpy()
    found["epochs"] = epochs(mx.io.ImageRecordIter(**source), 3, reset_after_training)
    for handle in ("pad", "discard", "roll_over"):
        found[f"epochs {handle}"] = epochs(
            mx.image.ImageIter(last_batch_handle=handle, **source), 4
        )
    image = mx.nd.array(IMAGES[0])
    for method in range(5):
        for size in [(5, 4), (6, 3), (15, 11), (7, 10)]:
            found[f"resize {method} {size}"] = mx.image.imresize(image, *size, method).asnumpy()
        bordered = mx.image.copyMakeBorder(image, 1, 2, 3, 0, type=method, values=(1, 2, 3))
        found[f"border {method}"] = bordered.asnumpy()
    jitters = ["brightness", "contrast", "saturation", "hue", "pca_noise", "rand_gray"]
    for resizes in (False, True):
        random.seed(0)
        np.random.seed(0)
        flags = {"rand_crop": True, "rand_resize": resizes, "rand_mirror": True}
        steps = mx.image.CreateAugmenter(
            (3, 4, 5), mean=True, std=True, **flags, **dict.fromkeys(jitters, 0.4)
        )
        augment = mx.image.SequentialAug(steps)
        found[f"augmented {resizes}"] = np.stack(
            [augment(mx.nd.array(x)).asnumpy() for x in IMAGES]
        )
    return found


if __name__ == "__main__":
    import mxnet

    with tempfile.TemporaryDirectory() as folder:
        np.savez_compressed(RECORDED, **results(mxnet, Path(folder), lambda data: data.reset()))
