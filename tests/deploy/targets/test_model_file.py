import logging

import onnx
import pytest

import odtk
from odtk.deploy import export
from odtk.inference.runtimes.tensorrt import engine_info
from tests.exports import TINY_CHECKPOINT, TINY_EXPORT, contents, need_tensorrt


def someone_elses_onnx():
    model = onnx.load(TINY_EXPORT)
    del model.metadata_props[:]
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("taken", "content", "out", "to"),
    [
        ("a.onnx", someone_elses_onnx(), "a.onnx", None),
        ("a.onnx", b"my notes", "a.onnx", None),
        ("a.plan", b"another engine", "a.plan", None),
        ("a.odtk.json", b"{}", "a.onnx", "tensorrt"),
    ],
    ids=["onnx", "text", "engine", "json"],
)
def test_a_file_that_odtk_did_not_write_is_kept(tmp_path, taken, content, out, to):
    need_tensorrt()
    (tmp_path / taken).write_bytes(content)
    with pytest.raises(odtk.OdtkError, match=f"{taken}: exists, .* overwrite=True"):
        export(TINY_CHECKPOINT, tmp_path / out, to=to)
    assert list(contents(tmp_path).values()) == [content]


def test_an_earlier_export_is_replaced_and_any_file_when_told_to(tmp_path):
    (tmp_path / "a.onnx").write_text("my notes")
    export(TINY_CHECKPOINT, tmp_path / "a.onnx", size=64, overwrite=True)
    export(TINY_CHECKPOINT, tmp_path / "a.onnx", size=96)
    assert odtk.Detector.load(tmp_path / "a.onnx").runtime.fixed_size == (96, 96)


def test_an_engine_from_trtexec_has_its_metadata_beside_it_also_in_triton(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "odtk"):
        done = export(TINY_CHECKPOINT, tmp_path / "a.onnx", to="tensorrt", size=[64, 96], dynamic_batch_opts=(2, 3, 4))
    assert "--minShapes=pixels:2x64x96x3 --optShapes=pixels:3x64x96x3 --maxShapes=pixels:4x64x96x3" in caplog.text
    (engine := tmp_path / "a.plan").write_bytes(b"Unnamed Network 0")
    export(engine, tmp_path / "models", to="triton", backend="python")
    for path in (engine, tmp_path / "models/a_network/1/model.plan"):
        info = engine_info(path.read_bytes(), path)
        assert (info.spec, info.size, info.min_batch, info.max_batch) == (done.info.spec, (96, 64), 2, 4)
