import itertools
import pickle

import numpy as np
import pytest

import odtk
from odtk import Detector, OdtkError
from odtk.detections import LabelSet
from odtk.formats import read_labels
from odtk.images import write_image
from odtk.inference.runtimes.base import runtime_kind
from tests.blobs import Blobs, assert_same_objects, paint, scatter
from tests.geotiffs import write_geotiff

BOX = [60, 40, 50, 20, 0.4]


def test_an_array_that_fits_is_not_copied():
    runtime, image = Blobs(), paint(1024, 1024, [BOX])
    found = Detector(runtime)(image)
    assert np.shares_memory(runtime.last, image) and runtime.shapes == [(1, 1024, 1024)]
    assert_same_objects(found, [BOX])
    assert found.names == ("red", "green")


def test_padding_is_the_mean_colour_right_and_below():
    runtime, image = Blobs(), paint(70, 100, [BOX])
    Detector(runtime)(image)
    expected = np.full((96, 128, 3), (124, 116, 104))
    expected[:70, :100] = image
    assert (runtime.last[0] == expected).all()


def test_grey_flipped_and_read_only_arrays():
    runtime, image = Blobs(), paint(96, 128, [BOX])
    assert sorted(Detector(runtime, 0.05)(image[..., 0]).labels) == [0, 1]
    assert_same_objects(Detector(runtime)(image[:, ::-1]), [[68, 40, 50, 20, -0.4]])
    image.flags.writeable = False
    Detector(runtime)(image)
    assert runtime.last.flags.carray


@pytest.mark.parametrize(
    ("options", "shape"), [({"resize": 192}, (192, 256)), ({"resize": 192, "max_size": 64}, (64, 64))]
)
def test_boxes_come_back_in_the_images_own_pixels(options, shape):
    runtime = Blobs()
    assert_same_objects(Detector(runtime, **options)(paint(96, 128, [BOX])), [BOX], 0.75)
    assert runtime.shapes == [(1, *shape)]


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((0, 5, 3), np.uint8), "shape"),
        (np.zeros((2, 8, 8, 3), np.uint8), "shape"),
        (np.zeros((8, 8, 3)), "float64"),
        (np.zeros((8, 8, 5), np.uint8), "5 band"),
        ("nowhere.jpg", "nowhere.jpg"),
        ([1, 2], "not list"),
    ],
)
def test_bad_images(image, message):
    with pytest.raises(OdtkError, match=message):
        Detector(Blobs())(image)


def test_stream_keeps_order_and_batches_by_size():
    sizes = [(96, 128), (200, 130), (90, 120)] * 20
    boxes = [[30 + number, 40, 40, 20, 0] for number in range(len(sizes))]
    runtime = Blobs(batch_pixels=100_000)
    results = Detector(runtime).stream(paint(*size, [box]) for size, box in zip(sizes, boxes, strict=True))
    for found, box in zip(results, boxes, strict=True):
        assert_same_objects(found, [box])
    assert set(runtime.shapes) == {(8, 96, 128), (2, 224, 160)}


def test_stream_is_lazy_even_behind_a_size_that_never_comes_again():
    taken = itertools.count()
    images = (paint(96, 128 if next(taken) else 300, [BOX]) for _ in itertools.count())
    assert len(next(Detector(Blobs(), batch=4).stream(images))) == 1
    assert next(taken) < 1000


def test_stream_allows_a_reused_buffer():
    def camera(buffer):
        for x in range(30, 90):
            buffer[:] = paint(96, 128, [[x, 40, 40, 20, 0]])
            yield buffer

    results = Detector(Blobs()).stream(camera(np.zeros((96, 128, 3), np.uint8)))
    assert [each.boxes[0, 0] for each in results] == pytest.approx(range(30, 90), abs=0.6)


def test_an_unreadable_image_raises_at_its_turn_or_is_reported(tmp_path):
    write_image(good := tmp_path / "good.png", paint(96, 128, [BOX]))
    (bad := tmp_path / "bad.png").write_bytes(good.read_bytes()[:-40])
    paths, errors = [good, bad, tmp_path / "none.png", good], []
    assert [len(each) for each in Detector(Blobs()).stream(paths, errors.append)] == [1, 0, 0, 1]
    assert "bad.png" in str(errors[0]) and "none.png" in str(errors[1])
    results = Detector(Blobs()).stream(paths)
    assert len(next(results)) == 1
    with pytest.raises(OdtkError, match=r"bad\.png"):
        next(results)


@pytest.mark.parametrize("capacity", [12, 40])
def test_a_full_graph_is_run_again_in_pieces(capacity):
    boxes = scatter(512, 512, 24, seed=0)
    assert len(boxes) > 3 * capacity
    detector, image = Detector(Blobs((512, 512), capacity), batch=2), paint(512, 512, boxes)
    crowded, sparse = detector.stream([image, paint(100, 100, [BOX])])
    assert_same_objects(crowded, boxes, 0.7)
    assert_same_objects(sparse, [BOX])


def test_a_graph_that_is_always_full_is_an_error():
    with pytest.raises(OdtkError, match="room for"):
        Detector(Blobs((128, 128), capacity=-1))(paint(128, 128, [BOX]))


def test_results_do_not_keep_arrays_alive_and_can_be_pickled():
    image = paint(96, 128, [BOX])
    found = Detector(Blobs())(image)
    assert found.source() is image and len(pickle.loads(pickle.dumps(found))) == 1
    del image
    assert found.source() is None


def test_the_models_name_picks_its_runtime(tmp_path):
    names = ["a.pth", "a.ONNX", "a.plan", "a.engine", "grpc://127.0.0.1:1/a.onnx", "https://127.0.0.1:1/m"]
    assert list(map(runtime_kind, names)) == ["torch", "onnx", "tensorrt", "tensorrt", "triton", "triton"]
    with pytest.raises(OdtkError, match="no such model"):
        Detector.load(model := tmp_path / "a.plan")
    model.touch()
    with pytest.raises(OdtkError, match="full_precision"):
        Detector.load(model, full_precision=True)


def test_a_real_model_answers_alike_alone_and_in_a_batch(cars, cars_model):
    truth, detector = read_labels(cars.val), Detector.load(cars_model, device="cpu", full_precision=True, batch=4)
    paths = [cars.images / each.file_name for each in truth.images]
    together = list(detector.stream(paths))
    for path, found in zip(paths[:3], together, strict=False):
        assert np.sort(detector(path).scores) == pytest.approx(np.sort(found.scores), abs=1e-4)
    assert (
        odtk.evaluate(truth, LabelSet.from_detections(truth.images, truth.categories, together)).as_dict()["AP50"] > 0.3
    )


def test_the_default_threshold_is_the_models_own():
    image = paint(96, 256, [BOX, [180, 40, 50, 20, 0]], [(255, 0, 0), (0, 255, 255)])  # scores 0.9 and 0.2
    assert (len(Detector(Blobs())(image)), len(Detector(Blobs(), 0.05)(image))) == (1, 2)


def test_stream_takes_a_folder_but_not_a_bare_image(tmp_path):
    for name, boxes in (("b.png", []), ("a.png", [BOX])):
        write_image(tmp_path / name, paint(96, 128, boxes))
    assert [len(each) for each in Detector(Blobs()).stream(str(tmp_path))] == [1, 0]
    with pytest.raises(OdtkError, match="is one image"):
        next(Detector(Blobs()).stream(paint(96, 128, [BOX])))


def test_a_margin_of_nodata_changes_nothing_for_the_network(tmp_path):
    image, runtime = paint(96, 128, [BOX]), Blobs()
    framed = np.pad(image, ((40, 25), (33, 60), (0, 0)), constant_values=255)
    path, detector = write_geotiff(tmp_path / "a.tif", framed, nodata=255), Detector(runtime)
    for found in (detector(path), *detector.stream([path])):
        assert (runtime.last[0] == image).all()
        assert_same_objects(found, [np.add(BOX, (33, 40, 0, 0, 0))])
