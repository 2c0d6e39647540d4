"""Images with boxes: ImageDetRecordIter, ImageDetIter and their augmenters."""

import random

import numpy as np
import pytest

import symbind as mx
from tests.data.box_cases import RECORDED, results, samples, write_records
from tests.data.image_cases import encoded

BOX = [0.25, 0.125, 0.625, 0.75]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A black image with a white object, sixteen times over."""
    monkeypatch.setenv("SYMBIND_TARGET", "ref")
    monkeypatch.chdir(tmp_path)
    image = np.zeros((48, 64, 3), np.uint8)
    image[6:36, 16:40] = 255
    (tmp_path / "a.png").write_bytes(encoded(image))
    write_records(mx, "a.rec", [([2, 5, 7, *BOX], image)] * 16)
    return tmp_path


def records(path="a.rec", **options):
    return mx.io.ImageDetRecordIter(path, (3, 40, 40), 16, **options)


def listed(text, **options):
    with open("a.lst", "wb") as file:
        file.write(text.encode())
    return mx.image.ImageDetIter(2, (3, 8, 8), path_imglist="a.lst", **options)


def test_results_are_mxnets(folder):
    found = results(mx, folder)
    with np.load(RECORDED) as recorded:
        assert found.keys() == recorded.keys()
        for name, values in recorded.items():
            # OpenCV blends bytes in fixed point; a level of difference is then brightened.
            tolerance = 1.1 if name.startswith("pixels") else 1e-5
            np.testing.assert_allclose(
                found[name], values, atol=tolerance, err_msg=name, strict=True
            )


def assert_boxes_frame_the_white(images, boxes):
    assert len(np.unique(boxes, axis=0)) > len(boxes) / 2
    for image, box in zip(images, boxes, strict=True):
        rows, columns = np.nonzero(image[0] > 127)
        edges = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_allclose(box * 40, edges, atol=1)


def test_boxes_follow_the_pixels():
    options = {"rand_crop_prob": 0.9, "min_crop_scales": "(0.3, 0.6)", "num_crop_sampler": 2}
    options |= {"min_crop_aspect_ratios": 0.5, "max_crop_aspect_ratios": [2], "fill_value": 0}
    batch = records(**options, rand_pad_prob=0.5, max_pad_scale=2, rand_mirror_prob=0.5).next()
    labels = batch.label[0].asnumpy()
    assert (labels[:, :7] == [3, 40, 40, 7, 2, 5, 7]).all()
    assert_boxes_frame_the_white(batch.data[0].asnumpy(), labels[:, 7:])

    random.seed(0)
    options = {"rand_crop": 0.9, "rand_pad": 0.5, "rand_mirror": True, "pad_val": 0}
    batch = mx.image.ImageDetIter(16, (3, 40, 40), "a.rec", inter_method=1, **options).next()
    assert_boxes_frame_the_white(batch.data[0].asnumpy(), batch.label[0].asnumpy()[:, 0, 1:])


def test_crops_keep_their_bounds():
    def areas(**options):
        boxes = records(rand_crop_prob=1, max_crop_trials=200, **options).next().label[0].asnumpy()
        return (boxes[:, 9:11] - boxes[:, 7:9]).prod(axis=1)

    assert areas().min() < 0.6 <= areas(min_crop_sample_coverages=0.6).min()
    assert areas(min_crop_overlaps=0.5, crop_emit_mode="overlap").min() >= 0.5


@pytest.mark.parametrize("name", ["hue", "saturation", "illumination", "contrast"])
def test_colours_change_by_chance(name):
    path = write_records(mx, "noise.rec", samples())
    reach = {f"max_random_{name}": 0.5 if name == "contrast" else 30}
    plain, never, always = (
        records(path, **options).next().data[0].asnumpy()
        for options in ({}, reach, reach | {f"random_{name}_prob": 1})
    )
    assert np.array_equal(plain, never) and not np.array_equal(plain, always)


CLEAN = "0\t2\t5\t1\t0\t0\t0.5\t1\ta.png\n1\t2\t5\t3\t0\t0\t1\t1\t4\t0.5\t0.5\t1\t1\ta.png\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("a.png\n", '"a.png"\t\t\t\t\t\n').replace("\t2\t5", "\t2.0000\t5.0000"),
        CLEAN.replace("\t", ","),
        CLEAN.replace("\t", ";").replace("\n", ";;;\n"),
        CLEAN.replace("\t", "  ").rstrip(),
    ],
)
def test_a_list_reads_alike_however_saved(text):
    expected = [[[1, 0, 0, 0.5, 1], [-1] * 5], [[3, 0, 0, 1, 1], [4, 0.5, 0.5, 1, 1]]]
    assert listed(text).next().label[0].asnumpy().tolist() == expected


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([1], "begin with the lengths"),
        ([2, 5, 1, 0, 0, 1], "4 labels after the header are not objects of 5"),
        ([9, 5, 1, 0, 0, 1, 1], "header of 9"),
        ([2, 4, 0, 0, 1, 1], "cannot have 4 values"),
        ([2, 5, 1, 0, np.nan, 1, 1], "label 5 is not a finite"),
        ([2, 5, 1, 0.5, 0, 0.25, 1], r"\(0.5, 0, 0.25, 1\) is not in the order"),
    ],
)
def test_damaged_labels_are_named(labels, cause):
    with pytest.raises(mx.MXNetError, match=f"a.lst, line 3: .*{cause}"):
        listed(CLEAN + "\t".join(map(str, [2, *labels, "a.png"])))
    with pytest.raises(mx.MXNetError, match=f"a.lst, line 3: .*{cause}"):
        records(path_imglist="a.lst")
    with pytest.raises(mx.MXNetError, match=f"b.rec, record at byte 0: .*{cause}"):
        records(write_records(mx, "b.rec", [(labels, np.zeros((2, 2, 3), np.uint8))]))


def test_objects_have_one_width():
    with pytest.raises(
        mx.MXNetError, match="line 3: earlier objects have 5 values each, and these 6"
    ):
        listed(CLEAN + "2\t2\t6\t1\t0\t0\t1\t1\t0\ta.png")


def test_an_image_without_objects_is_kept():
    batch = listed("0\t2\t5\ta.png\n1\t2\t5\t-1\t-1\t-1\t-1\t-1\ta.png", rand_crop=1).next()
    assert (batch.pad, batch.label[0].asnumpy().tolist()) == (0, [[[-1] * 5]] * 2)


def test_shapes_change_and_agree():
    many, few = listed(CLEAN), mx.image.ImageDetIter(2, (3, 8, 8), "a.rec")
    assert many.sync_label_shape(few) is few
    few.reshape(data_shape=(3, 4, 6))
    batch = few.next()
    assert few.provide_data == [("data", batch.data[0].shape)] == [("data", (2, 3, 4, 6))]
    assert few.provide_label == [("label", batch.label[0].shape)] == [("label", (2, 2, 5))]
    with pytest.raises(ValueError, match="2 or more"):
        few.reshape(label_shape=(1, 5))


def test_boxes_are_drawn():
    images = mx.image.ImageDetIter(2, (3, 48, 64), "a.rec", mean=True, std=True)
    drawn = list(images.draw_next((255, 0, 0), mean=True, std=True, id2labels={7: "x"}))
    assert len(drawn) == 16
    assert drawn[0][[0, 6, 30], 28].tolist() == [[0, 0, 0], [0, 0, 255], [255, 255, 255]]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"label_pad_width": 6}, "an image has 7 labels"),
        ({"label_width": 12}, "it has 7 labels"),
        ({"min_crop_scales": (0.1, 0.2)}, "num_crop_sampler=1"),
        ({"min_crop_overlaps": 2}, "min_crop_overlaps <= max_crop_overlaps"),
        ({"resize_mode": "fill"}, "force, fit or shrink"),
        ({"rand_pad_prob": 1, "max_pad_scale": 1e9}, "pixels"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        records(**options).next()
