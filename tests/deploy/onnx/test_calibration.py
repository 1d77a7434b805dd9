import json

import pytest

import odtk
from odtk.deploy import export
from tests.exports import TINY_CHECKPOINT, pictures


def test_a_table_gives_the_same_file_and_a_wrong_one_is_refused(cars, tmp_path):
    table = tmp_path / "ranges.json"
    options = {"int8": True, "calibration_table": table}
    first = export(TINY_CHECKPOINT, tmp_path / "a.onnx", calibration_images=pictures(cars)[0], **options)
    assert export(TINY_CHECKPOINT, tmp_path / "b.onnx", **options).path.read_bytes() == first.path.read_bytes()

    saved = json.loads(table.read_text())
    assert {"input0", "/convs.1/Relu_output_0"} <= saved["ranges"].keys()  # the names in tables that users hold
    for text, message in [
        (json.dumps(saved | {"weights": "0"}), "made for other weights"),
        (json.dumps(saved | {"ranges": {"input0": [0, 1]}}), "no range for some layers"),
        (json.dumps(saved | {"ranges": {"input0": [1, 0]}}), "ends before it begins"),
        ("TRT-8001-EntropyCalibration2\ninput_1: 3caa54fc\n", "TensorRT's own cannot be reused"),
    ]:
        table.write_text(text)
        with pytest.raises(odtk.OdtkError, match=message):
            export(TINY_CHECKPOINT, tmp_path / "b.onnx", **options)
        assert table.read_text() == text
