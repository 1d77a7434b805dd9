import json
import subprocess
import sys

import numpy as np
import pytest

TRUTH = {
    "images": [{"id": 4, "file_name": "a.jpg"}],
    "categories": [{"id": 7, "name": "ship"}],
    "annotations": [{"image_id": 4, "category_id": 7, "bbox": [x, 10, 40, 10]} for x in (0, 100)],
}
FOUND = {"image_id": 4, "category_id": 7, "score": 0.8, "bbox": [0, 10, 40, 10, 0.02]}


@pytest.fixture
def arguments(tmp_path):
    def write(found):
        (tmp_path / "truth.json").write_text(json.dumps(TRUTH))
        (tmp_path / "found.json").write_text(json.dumps(found))
        return "evaluate", "--annotations", tmp_path / "truth.json", "--detections", tmp_path / "found.json"

    return write


def test_prints_a_table_or_json(cli, arguments):
    code, out, _ = cli(*arguments([FOUND]))
    assert code == 0 and "ship" in out and "0.505" in out
    figures = json.loads(cli(*arguments([FOUND]), "--json", "--heading")[1])
    assert figures["AP50"] == figures["classes"]["ship"]["AP50"] == pytest.approx(51 / 101)
    assert figures["heading_error"] == pytest.approx(np.degrees(0.02))


def test_no_detections_score_zero(cli, arguments):
    assert json.loads(cli(*arguments([]), "--json")[1])["AP"] == 0


def test_an_unknown_image_is_one_error(cli, arguments):
    code, out, err = cli(*arguments([FOUND | {"image_id": 99}]))
    assert (code, out) == (1, "") and "found.json" in err and "99" in err


def test_the_detections_form_can_be_stated(cli, arguments):
    command = arguments([FOUND | {"bbox": [20, 15, 40, 10, 0]}])
    assert json.loads(cli(*command, "--json", "--detections-box-form", "mmrotate")[1])["AP"] == pytest.approx(51 / 101)
    assert json.loads(cli(*command, "--json", "--detections-box-form", "odtk")[1])["AP"] == 0


def test_does_not_import_torch(arguments):
    script = "import sys; from odtk.cli import main; main(); assert 'torch' not in sys.modules"
    assert b"AP50" in subprocess.check_output([sys.executable, "-c", script, *arguments([FOUND])])


def test_agrees_with_the_referee_on_real_labels(cli, data, tmp_path):
    truth, found, rng = data / "hit-uav/val.json", tmp_path / "found.json", np.random.default_rng(0)
    guesses = [
        {key: each[key] for key in ("image_id", "category_id")}
        | {"score": round(rng.random(), 2), "bbox": (each["bbox"] + rng.uniform(-1, 1, 5) * (2, 2, 1, 1, 0.1)).tolist()}
        for each in json.loads(truth.read_bytes())["annotations"] * 2
    ]
    found.write_text(json.dumps(guesses))
    expected = json.loads(subprocess.check_output([sys.executable, data.parent / "tools/referee.py", truth, found]))
    figures = json.loads(cli("evaluate", "--annotations", truth, "--detections", found, "--json")[1])
    assert {name: figures[name] for name in expected} == pytest.approx(expected, abs=6e-5)
