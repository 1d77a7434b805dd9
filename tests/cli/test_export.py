import pytest

from odtk.inference.runtimes.onnx import OnnxRuntime
from tests.exports import TINY_CHECKPOINT, need_tensorrt


def test_it_prints_the_comparison(cli, cars, cars_model, tmp_path):
    code, out, err = cli("export", cars_model, tmp_path / "a.onnx", "--size", 300, 352, "--images", cars.images)
    assert code == 0
    assert "FP32, 352 x 320 pixels" in out
    assert "match, with a mean IoU of 1.0000" in out
    assert "rounded up to 320 352" in err
    assert OnnxRuntime(tmp_path / "a.onnx").fixed_size == (352, 320)


def test_nvidias_flags(cli, cars, tmp_path):
    need_tensorrt()
    flags = "--size 256 --int8 --calibration-batches 1 --dynamic-batch-opts 1 2 3 --rotated-bbox --verbose"
    paths = "--calibration-images", cars.images, "--calibration-table", tmp_path / "table"
    code, out, err = cli("export", TINY_CHECKPOINT, tmp_path / "engine.plan", *flags.split(), *paths)
    assert code == 0
    assert "INT8, 256 x 256 pixels" in out
    assert "Conv" in err
    assert (tmp_path / "table").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.pth a.onnx", "no such model file"),
        ("m.pth m.pth", "must end in .onnx"),
        ("m.pth a.plan --to onnx", "must end in .onnx"),
        ("m.pth m.onnx --to triton", "writes a folder"),
        ("m.pth a.onnx --int8", "--calibration-images"),
        ("m.pth a.onnx --calibration-images .", "--int8"),
        ("m.pth a.onnx --int8 --calibration-images nowhere", "nowhere: no such file or folder"),
        ("m.pth a.onnx --fp16 --full-precision", "only one"),
        ("m.pth a.onnx --size 100000", "from 1 to 8192"),
        ("m.pth a.onnx --size 1 2 3", "[HEIGHT] WIDTH"),
        ("m.pth a.onnx --dynamic-batch-opts 4 2 8", "smallest, usual and largest"),
        ("m.pth a.onnx --score-threshold 0", "over 0 and under 1"),
        ("m.pth a.onnx --max-objects 9999", "from 1 to 3500"),
        ("m.pth a.onnx --backend python", "--to triton"),
        ("m.pth out --to triton --backend pytorch", "leave this out to serve the model as ONNX"),
        ("m.pth out --to triton --name cars_network", "give --name"),
        ("m.pth m.onnx", "replace it with --overwrite"),
        ("m.pth out --to triton --name ../up", "only letters"),
        ("m.onnx m.onnx", "already exported"),
        ("m.onnx a.plan --size 64", "--size: m.onnx is already exported"),
    ],
)
def test_bad_options_change_nothing(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.pth").symlink_to(TINY_CHECKPOINT)
    (tmp_path / "m.onnx").write_text("earlier")
    code, out, err = cli("export", *arguments.split())
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert sorted(each.name for each in tmp_path.iterdir()) == ["m.onnx", "m.pth"]
    assert (tmp_path / "m.onnx").read_text() == "earlier"
