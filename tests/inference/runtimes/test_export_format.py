import json

import pytest

import odtk
from odtk.deploy import export
from odtk.inference.runtimes.export_format import decode_info
from tests.exports import TINY_EXPORT, assert_same, pictures, reference


def test_an_export_never_silently_stops_above_the_threshold_that_is_asked_for(cars, cars_model, tmp_path):
    model, path = export(cars_model, tmp_path / "a.onnx", score_threshold=0.5).path, pictures(cars)[0]
    wanted = reference(cars_model)(path)
    default = max(0.5, reference(cars_model).spec.score_threshold)
    for threshold in (None, 0.5, 0.6):
        found = odtk.Detector.load(model, score_threshold=threshold)(path)
        assert_same(found, wanted[wanted.scores > (threshold or default)])
    with pytest.raises(odtk.OdtkError, match=r"score_threshold=0\.2: .* only scores over 0\.5"):
        odtk.Detector.load(model, score_threshold=0.2)(path)


@pytest.mark.parametrize(
    "change",
    [
        {"size": [0, 64]},
        {"size": [64, 70]},
        {"size": [64, 1 << 20]},
        {"dtype": "object"},
        {"score_threshold": 1.5},
        {"capacity": 0},
        {"max_batch": 0},
        {"min_batch": 17},
    ],
)
def test_impossible_metadata_is_refused_by_its_key(change):
    stored = json.loads(odtk.Detector.load(TINY_EXPORT).runtime.info.encode())
    with pytest.raises(odtk.OdtkError, match=f"a.onnx: has damaged metadata: .*{next(iter(change))}"):
        decode_info(json.dumps(stored | change), "a.onnx")


@pytest.mark.parametrize(("text", "message"), [("{", "damaged metadata"), ('{"version": 2}', "upgrade odtk")])
def test_cut_off_and_newer_metadata(text, message):
    with pytest.raises(odtk.OdtkError, match=message):
        decode_info(text, "a.onnx")
