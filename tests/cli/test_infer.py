import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from odtk._utils.atomic import claimed
from odtk.detections import Category
from odtk.formats import read_labels
from odtk.images import read_image, write_image
from tests.blobs import Blobs, paint, scatter

RED, GREEN, DOUBTFUL = (255, 0, 0), (0, 255, 0), (0, 255, 255)
BOXES = [[30, 30, 40, 20, 0], [90, 30, 30, 20, 0], [60, 75, 30, 20, 0]]


@pytest.fixture
def use(monkeypatch):
    def use(runtime):
        monkeypatch.setattr("odtk.inference.detector.load_runtime", lambda *_: runtime)
        return runtime

    return use


@pytest.fixture
def infer(cli, use, tmp_path, monkeypatch):
    """`odtk infer` in a folder with four images, the last of them empty."""
    monkeypatch.chdir(tmp_path)
    use(Blobs())
    for name in ("a.png", "b.png", "sub/a.png"):
        write_image(f"images/{name}", paint(96, 128, BOXES, [RED, GREEN, DOUBTFUL]))
    write_image("images/z.png", paint(96, 128, []))
    return lambda *flags: cli("infer", "m.onnx", *(() if "--images" in flags else ("--images", "images")), *flags)


def results(path="detections.json"):
    with open(path) as file:  # noqa: PTH123
        return json.load(file)


def labels(path, categories, names=("b.png", "a.png"), used=()):
    content = {"images": [{"id": 50 + number, "file_name": name} for number, name in enumerate(names)]}
    content["annotations"] = [
        {"image_id": 50, "category_id": each, "bbox": [x - w / 2, y - h / 2, w, h, 0]}
        for each, (x, y, w, h, _) in zip(used, BOXES, strict=False)
    ]
    path.write_text(json.dumps(content | ({"categories": categories} if categories else {})))
    return path


def test_a_folder_gives_nvidias_results(infer, tmp_path):
    code, out, _ = infer("--output", "detections.json", "more/found.csv")
    found = results()
    assert code == 0 and "red 3, green 3" in out
    assert [each["file_name"] for each in found["images"]] == ["a.png", "b.png", "sub/a.png", "z.png"]
    assert [each["category_id"] for each in found["annotations"]] == [3, 7, 7] * 3
    corners = np.reshape(found["annotations"][0]["segmentation"], (4, 2))
    assert [*corners.min(0), *corners.max(0)] == pytest.approx([10, 20, 50, 40], abs=1)
    assert len((tmp_path / "more/found.csv").read_text().splitlines()) == 8  # a header, 6 objects and the empty image
    assert sorted(each.name for each in tmp_path.iterdir()) == ["detections.json", "images", "more"]


def test_finding_nothing_is_a_valid_result(infer):
    assert infer("--images", "images/z.png")[0] == 0
    assert results()["annotations"] == [] and results()["images"][0]["width"] == 128


def test_labels_give_the_ids_and_the_report_of_evaluate(infer, cli, tmp_path):
    truth = labels(tmp_path / "t.json", [{"id": 3, "name": "Green"}, {"id": 9, "name": "red"}], used=[9, 3])
    code, out, _ = infer("--annotations", truth)
    pairs = [(each["image_id"], each["category_id"]) for each in results()["annotations"]]
    assert code == 0 and pairs == [(50, 9), (50, 3), (50, 3), (51, 9), (51, 3), (51, 3)]
    assert "AP50" in out and out == cli("evaluate", "--annotations", truth, "--detections", "detections.json")[1]
    assert infer("--images", "images/b.png", "--annotations", truth)[0] == 0 and len(results()["images"]) == 1


@pytest.mark.parametrize(
    ("categories", "used", "ids"),
    [
        ([{"id": 8, "name": "x"}, {"id": 2, "name": "y"}], [], [8, 2]),
        ([{"id": 1}, {"id": 0}], [], [1, 0]),
        ([{"id": 1}], [], [1, 2]),
        (None, [1], [0, 1]),
        (None, [], [0, 1]),
    ],
)
def test_nvidias_classes_follow_the_label_files_order(infer, use, tmp_path, categories, used, ids):
    use(Blobs(categories=(Category(0, "0"), Category(1, "1"))))
    assert infer("--annotations", labels(tmp_path / "t.json", categories, used=used))[0] == 0
    assert [each["category_id"] for each in results()["annotations"][:2]] == ids


def test_a_class_that_the_labels_lack_takes_no_other_class_id(infer, tmp_path):
    infer("--annotations", labels(tmp_path / "t.json", [{"id": 7, "name": "red"}]))
    assert results()["categories"] == [{"id": 7, "name": "red"}, {"id": 8, "name": "green"}]


def test_pictures_and_crops_show_confident_objects_unless_told(infer, tmp_path):
    before = (tmp_path / "images/a.png").read_bytes()
    for flags, count in ((("--score-threshold", 0.1), 3), ((), 2)):
        assert infer("--draw", "images", "--crops", "images/crops", *flags)[0] == 0
        assert len(list(tmp_path.glob("images/crops/a_*"))) == count and len(results()["images"]) == 4
    assert (tmp_path / "images/a.png").read_bytes() == before
    assert read_image("images/crops/sub/a_crop0001_red.png").mean((0, 1)) == pytest.approx(RED, abs=1)
    drawn = read_image("images/sub/a_boxes.jpg")
    assert drawn[39:43, 20:40, 1].max() > 100 and drawn[67:83, 42:45, 0].max() < 100


def test_pictures_stay_in_their_folder(infer, tmp_path):
    truth = labels(tmp_path / "t.json", None, ["../images/a.png"])
    assert infer("--annotations", truth, "--draw", "out")[0] == 0
    assert list(tmp_path.rglob("*_boxes.jpg")) == [tmp_path / "out/images/a_boxes.jpg"]


def test_only_files_meant_for_scoring_hold_doubtful_boxes(infer, use, tmp_path):
    def counts(*flags):
        assert infer("--output", "o.json", "o.csv", "--overwrite", *flags)[0] == 0
        return [len(read_labels(name, "images")) for name in ("o.json", "o.csv")]

    assert counts() == [9, 6]
    assert counts("--score-threshold", 0.1) == [9, 9] and counts("--score-threshold", 0.5) == [6, 6]
    use(Blobs()).min_score_threshold = 0.25
    assert counts() == [6, 6]


@pytest.mark.parametrize(("scaling", "how"), [("pixels", "at the training scale"), ("fit", "resized")])
def test_it_says_how_the_images_were_scaled(infer, scaling, how):
    code, _, err = infer("--scaling", scaling)
    assert code == 0 and f"Scale: 4 image(s) {how}" in err


def test_the_printed_scores_do_not_depend_on_the_output_format(infer, tmp_path):
    truth = labels(tmp_path / "t.json", [{"id": 1, "name": "red"}, {"id": 2, "name": "green"}], ["a.png"], [1, 2, 2])
    assert infer("--annotations", truth, "--output", "o.csv")[1] == infer("--annotations", truth)[1]
    assert len(read_labels("o.csv", "images")) == 2


def test_labels_made_without_the_exif_orientation_are_refused(infer, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(paint(96, 128, BOXES)).save("images/photo.jpg", exif=exif)
    content = results(labels(tmp_path / "t.json", None, ["photo.jpg"], [3]))
    content["images"][0] |= {"width": 128, "height": 96}
    (tmp_path / "t.json").write_text(json.dumps(content))
    code, _, err = infer("--annotations", "t.json")
    assert code == 1 and "96 x 128" in err and "128 x 96" in err and "EXIF" in err


def test_the_users_files_survive_under_names_like_ours(infer, tmp_path):
    theirs = [tmp_path / "images" / name for name in ("a_boxes.jpg", "a_crop0001_red.png", "a_crop0099_x.png")]
    for path in theirs:
        write_image(path, paint(64, 64, []))
    before = [path.read_bytes() for path in theirs]
    listings = []
    for _ in range(2):
        assert infer("--draw", "images", "--crops", "images")[0] == 0 and len(results()["images"]) == 7
        listings.append(sorted(os.listdir("images")))  # noqa: PTH208
    assert [path.read_bytes() for path in theirs] == before and listings[0] == listings[1]
    assert {"a_boxes_2.jpg", "a_crop0001_red_2.png"} < set(listings[0])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_utf8_stay_apart_and_lead_back_to_their_files(infer, tmp_path):
    for name, count in ((b"caf\xe9.png", 1), (b"caf\xe8.png", 2)):
        write_image(tmp_path / "latin" / os.fsdecode(name), paint(96, 128, BOXES[:count]))
    assert infer("--images", "latin", "--draw", "out")[0] == 0 and len(list(tmp_path.glob("out/*"))) == 2
    assert [each["file_name"] for each in results()["images"]] == ["caf%E8.png", "caf%E9.png"]
    assert infer("--images", "latin", "--annotations", "detections.json", "--output", "again.json")[0] == 0
    assert results("again.json")["annotations"] == results()["annotations"]
    assert infer("--images", "latin", "--output", "yolo/data.yaml")[0] == 0
    assert (tmp_path / "yolo/labels" / os.fsdecode(b"caf\xe9.txt")).is_file()


def test_an_unreadable_image_is_reported_and_only_it_is_run_again(infer, use, tmp_path):
    good = (path := tmp_path / "images/b.png").read_bytes()
    path.write_bytes(good[:-30])
    code, _, err = infer()
    assert code == 1 and "b.png" in err and "Traceback" not in err
    assert [each["id"] for each in results()["images"]] == [1, 3, 4]
    path.write_bytes(good)
    runtime = use(Blobs())
    assert infer()[0] == 0 and runtime.shapes == [(1, 96, 128)] and len(results()["annotations"]) == 9


class Interrupted(Blobs):
    def __call__(self, *arguments):
        if len(self.shapes) == 3:
            raise KeyboardInterrupt
        return super().__call__(*arguments)


@pytest.mark.parametrize(("flags", "passes"), [((), 1), (("--resize", 64), 4), (("--scaling", "pixels"), 4)])
def test_a_stopped_job_resumes_unless_its_settings_changed(infer, use, tmp_path, flags, passes):
    use(Interrupted())
    assert infer("--batch", 1)[0] == 130 and not (tmp_path / "detections.json").exists()
    with (tmp_path / "detections.json.partial/0.jsonl").open("a") as file:
        file.write('\n{"image": "cut o')
    runtime = use(Blobs())
    assert infer("--batch", 1, *flags)[0] == 0 and len(runtime.shapes) == passes
    assert len(results()["annotations"]) == 9 and not (tmp_path / "detections.json.partial").exists()


@pytest.mark.parametrize(("fingerprint", "passes"), [("old", 1), ("new", 4)])
def test_a_job_starts_again_if_the_model_behind_a_url_changed(infer, use, fingerprint, passes):
    use(Interrupted()).fingerprint = "old"
    assert infer("--batch", 1)[0] == 130
    runtime = use(Blobs())
    runtime.fingerprint = fingerprint
    assert infer("--batch", 1)[0] == 0 and len(runtime.shapes) == passes


def test_a_large_scene_resumes_at_the_tile_where_it_stopped(infer, use, monkeypatch):
    monkeypatch.setattr("odtk.inference.detector.MAX_PREFETCHED_PIXELS", 0)
    write_image("scene.png", paint(600, 600, scatter(600, 600, 50, 0)))
    whole = use(Blobs((256, 256)))
    infer("--images", "scene.png", "--batch", 1, "--output", "whole.json")
    use(Interrupted((256, 256)))
    assert infer("--images", "scene.png", "--batch", 1)[0] == 130
    rest = use(Blobs((256, 256)))
    infer("--images", "scene.png", "--batch", 1)
    assert len(rest.shapes) == len(whole.shapes) - 3 and results() == results("whole.json")


def test_two_jobs_cannot_share_an_output(infer, tmp_path):
    with claimed(tmp_path / "detections.json"):
        code, _, err = infer("--output", "other.csv", "detections.json")
    assert code == 1 and "another job" in err and infer()[0] == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--annotations", "t.json", "--output", "./t.json"), "is an input"),
        (("--output", "found.docx"), "names no format"),
        (("--draw", "t.json"), "--draw"),
        (("--batch", 0), "--batch"),
        (("--score-threshold", 30), "--score-threshold"),
        (("--with-apex",), "--with-apex"),
        (("--images", "nowhere"), "nowhere"),
        (("--images", "t.json"), "t.json: not an image"),
        (("--images", "images/z.png", "--annotations", "t.json"), "is missing"),
    ],
)
def test_refusals_come_before_any_work(infer, use, tmp_path, flags, message):
    runtime, content = use(Blobs()), labels(tmp_path / "t.json", None).read_text()
    code, _, err = infer(*flags)
    assert code == 1 and message in err and len(err.splitlines()) == 1
    assert not runtime.shapes and (tmp_path / "t.json").read_text() == content


def test_geojson_out_and_in(infer, tmp_path):
    from tests.geotiffs import write_geotiff

    code, _, err = infer("--output", "found.geojson")
    assert code == 1 and "not georeferenced" in err
    write_geotiff("scene.tif", read_image("images/a.png"))
    assert infer("--images", "scene.tif", "--output", "found.geojson", "--score-threshold", 0.5)[0] == 0
    assert [each["properties"]["class"] for each in results("found.geojson")["features"]] == ["red", "green"]
    code, out, _ = infer("--images", "scene.tif", "--annotations", "found.geojson")
    assert code == 0 and "1.000" in out


def test_an_object_on_two_overlapping_sheets_is_mapped_once(infer, tmp_path):
    from tests.geotiffs import UTM, Affine, write_geotiff

    scene = paint(96, 320, [[x, 48, 30, 16, 0.3] for x in (40, 115, 160, 205, 280)])  # each sheet cuts one of them
    (tmp_path / "sheets").mkdir()
    write_geotiff("sheets/west.tif", scene[:, :208])
    write_geotiff("sheets/east.tif", scene[:, 112:], transform=UTM @ Affine.translation(112, 0))
    if sys.platform == "linux":
        (tmp_path / "sheets/east.tif").rename(tmp_path / "sheets" / os.fsdecode(b"\xf6st.tif"))
    code, out, _ = infer("--images", "sheets", "--output", "found.geojson")
    lengths = [each["properties"]["length_m"] for each in results("found.geojson")["features"]]
    assert code == 0 and lengths == pytest.approx([15] * 5, abs=1.5) and "red 5" in out


def test_dali_gives_the_same_results_and_steps_over_a_damaged_image(infer, tmp_path):
    pytest.importorskip("nvidia.dali")
    (tmp_path / "images/c.png").write_bytes(b"not an image")
    infer("--output", "plain.json")
    code, _, err = infer("--with-dali", "--device", "cpu")
    assert code == 1 and "c.png" in err and results() == results("plain.json")


_LOGGING = """
import os, sys
from odtk.cli import main
from odtk.inference import Detector
stream = Detector.stream
def logged(self, images, on_error):
    images = list(images)
    with open(f"rank{os.environ['RANK']}.txt", "w") as file:
        file.writelines(f"{each.name}\\n" for each in images)
    return stream(self, images, on_error)
Detector.stream = logged
main(sys.argv[1:])
"""


def test_two_processes_infer_every_image_exactly_once(cli, cars, cars_model, tmp_path):
    (tmp_path / "job.py").write_text(_LOGGING)
    flags = ["infer", cars_model, "--images", cars.images, "--annotations", cars.val, "--device", "cpu"]
    flags += ["--full-precision", "--score-threshold", "0.2"]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "job.py"]
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run([*launch, *flags], cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    shards = [(tmp_path / f"rank{rank}.txt").read_text().split() for rank in (0, 1)]
    names = [each["file_name"].rpartition("/")[2] for each in results(cars.val)["images"]]
    assert all(shards) and sorted(shards[0] + shards[1]) == sorted(names)
    assert done.stdout.count("Images:") == 1 and cli(*flags, "--output", tmp_path / "one.json")[0] == 0
    one, two = (
        [(each["image_id"], each["score"]) for each in results(tmp_path / name)["annotations"]]
        for name in ("one.json", "detections.json")
    )
    assert one and np.array(two) == pytest.approx(np.array(one), abs=1e-4)


@pytest.mark.parametrize(
    ("output", "to"), [("o.xml", "cvat"), ("o/data.yaml", "yolo"), ("o", "dota"), ("o", "dota-task1")]
)
def test_other_formats_and_files_that_may_be_labels(infer, output, to):
    flags = "--output", output, "--to", to
    assert infer(*flags)[0] == 0 and len(read_labels(output, "images")) == (9 if to == "dota-task1" else 6)
    assert infer(*flags)[0] == (to != "dota-task1") and infer(*flags, "--overwrite")[0] == 0


@pytest.mark.parametrize("name", ["labels.json", "labels.csv"])
def test_results_replace_earlier_results_but_never_labels(infer, cli, tmp_path, name):
    labels(tmp_path / "truth.json", [{"id": 1, "name": "a"}], used=[1])
    assert cli("convert", "truth.json", name)[0] == 0
    content = (tmp_path / name).read_bytes()
    code, _, errors = infer("--output", name)
    assert (code, "--overwrite" in errors, (tmp_path / name).read_bytes()) == (1, True, content)
    assert infer("--output", name, "--overwrite")[0] == infer("--output", name)[0] == 0


SCORED = {"image_id": 1, "category_id": 1, "bbox": [1, 1, 4, 4], "score": 0.5}
CORRECTED = {"image_id": 1, "category_id": 1, "bbox": [9, 9, 4, 4]}
LISTED = [{"id": 1, "file_name": "a.png"}]


@pytest.mark.parametrize(
    ("content", "replaced"),
    [
        ({"images": LISTED, "annotations": [SCORED]}, False),  # another tool's
        ([SCORED], False),
        ({"odtk": {}, "images": LISTED, "annotations": []}, True),
        ({"odtk": {}, "images": LISTED, "annotations": [SCORED, CORRECTED]}, False),
        ({"images": LISTED, "annotations": []}, False),
        ({"images": LISTED, "categories": [{"id": 1, "name": "score"}], "annotations": [CORRECTED]}, False),
        ({"shapes": [{"label": "a", "score": None}]}, False),
        ([{"data": {}, "predictions": [{"score": 0.5}]}], False),
        ({"features": [{"properties": {"score": 0.5}}, {"properties": {"score": None}}]}, False),
    ],
)
def test_only_odtks_own_unedited_results_are_replaced(infer, tmp_path, content, replaced):
    (tmp_path / "detections.json").write_text(json.dumps(content))
    assert (infer()[0] == 0, results() != content) == (replaced, replaced)
