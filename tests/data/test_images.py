import colorsys
import os
import sys

import numpy as np
import pytest

import symbind as mx
from symbind import _pixels
from symbind.io.samples import reset_after_training
from tests.data.image_cases import IMAGES, RECORDED, encoded, epochs, results, write_records
from tests.processes import run_python
from tests.training.programs.parts import by_name, convnet, weights

RANDOM = {
    "rand_crop": True,
    "rand_mirror": True,
    "max_rotate_angle": 20,
    "max_shear_ratio": 0.3,
    "max_aspect_ratio": 0.3,
    "min_random_scale": 0.5,
    "brightness": 0.3,
    "contrast": 0.3,
    "saturation": 0.3,
    "pca_noise": 0.1,
    "random_h": 20,
    "random_s": 40,
    "random_l": 40,
    "max_random_contrast": 0.2,
    "max_random_illumination": 9,
}


@pytest.fixture
def records(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMBIND_TARGET", "ref")
    source = {**write_records(mx, tmp_path), "data_shape": (3, 4, 5), "batch_size": 3}
    return lambda **options: mx.io.ImageRecordIter(**{**source, **options})


def pixels(data):
    return np.concatenate([batch.data[0].asnumpy() for batch in data])


def test_results_are_mxnets(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMBIND_TARGET", "ref")
    found = results(mx, tmp_path, reset_after_training)
    with np.load(RECORDED) as recorded:
        assert found.keys() == recorded.keys()
        for name, values in recorded.items():
            if name == "epochs roll_over":
                values[:, -1] = 0  # MXNet gives a pad where no sample is filler.
            assert (found[name].shape, found[name].dtype) == (values.shape, values.dtype), name
            # OpenCV blends bytes in fixed point, so its rounding differs.
            tolerance = 1 if name.startswith("rounded") else 1e-3
            np.testing.assert_allclose(1.0 * found[name], values, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("option", RANDOM)
def test_each_augmentation_changes_pixels_by_its_seed(option, records):
    options = {option: RANDOM[option]}
    first = pixels(records(**options, preprocess_threads=1, prefetch_buffer=1))
    assert np.array_equal(first, pixels(records(**options)))
    assert not np.array_equal(first, pixels(records(**options, seed_aug=1)))


def test_resized_crops_cover_the_asked_area(records):
    options = {"min_random_area": 1 / 3, "max_random_area": 1 / 3, "data_shape": (3, 6, 6)}
    crop = pixels(records(random_resized_crop=True, **options))[0].transpose(1, 2, 0)
    corners = np.ndindex(4, 7)
    assert any(np.array_equal(crop, IMAGES[0, y : y + 6, x : x + 6]) for y, x in corners)


def test_hls_shift_is_the_standard_one():
    def shifted(color):
        hue, light, vivid = colorsys.rgb_to_hls(*color / 255)
        return colorsys.hls_to_rgb(hue + 0.1, min(1, light + 0.1), max(0, vivid - 0.2))

    expected = 255 * np.apply_along_axis(shifted, 2, IMAGES[0])
    np.testing.assert_allclose(_pixels.shift_hls(IMAGES[0], 36, 0.1, -0.2), expected, atol=1e-2)


def test_shards_are_disjoint_and_reshuffled(records):
    options = {"num_parts": 2, "shuffle": True, "path_imgidx": None, "batch_size": 4}
    for index, own in enumerate(([0, 1, 2, 3], [4, 5, 6])):
        labels = epochs(records(part_index=index, **options), 6)[:, : len(own)]
        assert (np.sort(labels) == own).all()
        assert len(np.unique(labels, axis=0)) > 1


def test_mean_image_is_made_once(records, tmp_path):
    options = {"mean_img": tmp_path / "mean.bin", "data_shape": (3, 9, 12), "batch_size": 7}
    expected = (IMAGES - IMAGES.mean(0)).transpose(0, 3, 1, 2) / 2
    np.testing.assert_allclose(pixels(records(**options, scale=0.5)), expected, atol=1e-4)
    with pytest.raises(mx.MXNetError, match="one mean image"):
        records(mean_img=tmp_path / "mean.bin")


def test_lists_give_labels_and_files(records, tmp_path):
    listing = tmp_path / "a.lst"
    listing.write_text("".join(f"{n}\t{n + 10}\t1\t{n}.png\n" for n in range(7)))
    for n, image in enumerate(IMAGES):
        (tmp_path / f"{n}.png").write_bytes(encoded(image))
    expected = records(path_imglist=listing, label_width=2).next()
    assert expected.label[0].asnumpy().tolist() == [[10, 1], [11, 1], [12, 1]]
    for source in (
        {"path_imglist": listing, "path_root": tmp_path},
        {"path_imglist": listing, "path_imgrec": tmp_path / "a.rec"},
        {"imglist": [[[n + 10, 1], tmp_path / f"{n}.png"] for n in range(7)]},
    ):
        batch = mx.image.ImageIter(3, (3, 4, 5), 2, **source).next()
        assert np.array_equal(batch.data[0], expected.data[0])
        assert np.array_equal(batch.label[0], expected.label[0])


def test_resumed_training_sees_the_same_batches(records, tmp_path):
    def fit(module, **options):
        data = records(shuffle=True, scale=1 / 255, **RANDOM)
        module.fit(data, initializer=by_name(mx), **options)
        return module

    stopped = fit(mx.mod.Module(convnet(mx)), num_epoch=1)
    stopped.save_checkpoint(str(tmp_path / "m"), 1, save_optimizer_states=True)
    resumed = fit(mx.mod.Module.load(str(tmp_path / "m"), 1, True), begin_epoch=1, num_epoch=3)
    np.testing.assert_equal(weights(resumed), weights(fit(mx.mod.Module(convnet(mx)), num_epoch=3)))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"label_width": 2}, "record at byte 0: it has 1 labels"),
        ({"data_shape": (4, 5)}, "data_shape"),
        ({"batch_size": 0}, "batch_size"),
        ({"num_parts": 8}, "too few"),
        ({"resize": 10**6}, "pixels"),
        ({"pad": 10**9}, "pixels"),
        ({"inter_method": 7}, "interpolation"),
        ({"scale": "big"}, "scale must be a number"),
        ({"path_imgrec": "absent.rec"}, "Cannot read absent.rec"),
    ],
)
def test_bad_options(options, cause, records):
    with pytest.raises(mx.MXNetError, match=cause):
        records(**options).next()


def test_an_unknown_option_is_named(records):
    with pytest.warns(UserWarning, match="Did you mean 'rand_mirror'"):
        records(random_mirror=True)


def test_bad_images(monkeypatch):
    for content, cause in [(b"", "empty"), (encoded(IMAGES[0])[:50], "Cannot decode")]:
        with pytest.raises(mx.MXNetError, match=cause):
            mx.image.imdecode(content)
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(mx.MXNetError, match=r"symbind\[image\]"):
        mx.image.imdecode(b"")


AFTER_A_FORK_AND_THE_MAIN_THREAD = """
import os, threading, symbind as mx
data = mx.io.ImageRecordIter(os.environ["RECORDS"], (3, 4, 5), 1, prefetch_buffer=1)
data.next()
def finish():
    print(sum(batch.label[0].asscalar() for batch in data), flush=True)
if os.fork() == 0:
    finish()
    os._exit(0)
os.wait()
threading.Thread(target=lambda: (threading.main_thread().join(), finish())).start()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_reading_outlives_its_threads(tmp_path):
    path = write_records(mx, tmp_path)["path_imgrec"]
    assert run_python(AFTER_A_FORK_AND_THE_MAIN_THREAD, RECORDS=path).split() == ["21.0", "21.0"]
