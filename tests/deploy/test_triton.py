import json
import re
import shutil
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import pytest
from msgspec import structs

import odtk
from benchmarks.triton_server import VENV, ask, serving
from odtk.deploy import export, triton
from odtk.deploy.torchscript import TorchScriptRuntime
from odtk.detections import Category
from odtk.images import read_image
from odtk.inference.runtimes.export_format import decode_info
from tests.exports import assert_same, exported, need, pictures, reference


@pytest.fixture(scope="module")
def grpc():
    need(find_spec("tritonclient"), "Triton's client: pip install '.[triton]'")
    import tritonclient.grpc

    return tritonclient.grpc


@pytest.fixture(scope="module")
def onnx_file(cars_model, tmp_path_factory):
    return exported(cars_model, tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def server(grpc, onnx_file, tmp_path_factory):
    need((VENV / "installed").exists(), "Triton's server: run .ci/install-tools")
    with serving(
        export(onnx_file, tmp_path_factory.mktemp("triton") / "models", to="triton", backend="python").path
    ) as at:
        yield at


def post(address, file):
    """As a client with no library would: JSON, then the file's length and bytes."""
    tensor = {"name": "image", "shape": [1, 1], "datatype": "BYTES", "parameters": {"binary_data_size": len(file) + 4}}
    head = json.dumps({"inputs": [tensor]}).encode()
    request = urllib.request.Request(
        f"http://{address}/v2/models/cars/infer",
        head + len(file).to_bytes(4, "little") + file,
        {"Inference-Header-Content-Length": str(len(head))},
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return {each["name"]: np.reshape(each["data"], each["shape"]) for each in json.load(reply)["outputs"]}


def detections(answer, index=0):
    return odtk.Detections(
        *(answer[name][index, : answer["count"][index, 0]] for name in ("boxes", "scores", "labels"))
    )


def config_of(grpc, model):
    from google.protobuf import text_format

    return text_format.Parse((model / "config.pbtxt").read_text(encoding="utf-8"), grpc.model_config_pb2.ModelConfig())


def test_eight_clients_get_the_local_answers_and_a_corrupt_image_fails_alone(server, grpc, cars, onnx_file):
    paths, local = pictures(cars, 8), odtk.Detector.load(onnx_file)
    client = grpc.InferenceServerClient(server[1])

    def work(index):
        send = (lambda file: post(server[0], file)) if index % 2 else (lambda file: ask(client, "cars", file))
        file = paths[index].read_bytes()
        first = send(file)
        with pytest.raises((urllib.error.HTTPError, grpc.InferenceServerException), match=r"400|INVALID_ARGUMENT"):
            send(file[:200] if index % 4 < 2 else b"")
        return first, send(file)

    with ThreadPoolExecutor(8) as pool:
        for path, answers in zip(paths, pool.map(work, range(8)), strict=True):
            for answer in answers:
                assert_same(detections(answer), local(path))
    (statistics,) = client.get_inference_statistics("cars").model_stats
    assert max(each.batch_size for each in statistics.batch_stats) > 1


def test_a_request_may_hold_a_large_a_grey_and_an_empty_image(server, grpc, cars, onnx_file):
    image, local = read_image(pictures(cars)[0]), odtk.Detector.load(onnx_file)
    images = [np.tile(image, (1, 2, 1))[:, :500], image[..., 1:2], np.full((8, 8, 3), 120, np.uint8)]
    files = [cv2.imencode(".png", each[..., ::-1])[1].tobytes() for each in images]
    client = grpc.InferenceServerClient(server[1])
    answer = ask(client, "cars", *files)
    for index in range(2):
        assert_same(detections(answer, index), local(images[index]))
    assert ask(client, "cars", files[2])["count"].tolist() == [[len(local(images[2]))]]


@pytest.mark.parametrize("url", ["http://{0}", "http://{0}/v2/models/cars", "grpc://{1}", "grpc://{1}/cars"])
def test_a_url_is_a_model(server, cars, onnx_file, url):
    paths = pictures(cars, 3)
    for path, found in zip(paths, odtk.Detector.load(url.format(*server)).stream(paths), strict=True):
        assert_same(found, odtk.Detector.load(onnx_file)(path))
        assert found.names == ("car", "van")


def test_the_manuals_client(server, cars, tmp_path, monkeypatch, capsys):
    (example,) = re.findall(r"(?s)```python\n(.*?)```", (Path(__file__).parents[2] / "docs" / "triton.md").read_text())
    monkeypatch.chdir(tmp_path)
    shutil.copy(pictures(cars)[0], "photo.jpg")
    exec(example.replace("localhost:8001", server[1]).replace('"ships"', '"cars"'), {})
    assert capsys.readouterr().out.count("[") > 5


def test_infer_takes_a_url(server, cli, cars, onnx_file, tmp_path):
    path = pictures(cars)[0]
    assert cli("infer", f"http://{server[0]}/cars", "--images", path, "--output", tmp_path / "found.json")[0] == 0
    assert len(json.loads((tmp_path / "found.json").read_text())["annotations"]) == len(
        odtk.Detector.load(onnx_file)(path)
    )


@pytest.mark.parametrize("url", ["http://{0}/boats", "grpc://{1}/boats"])
def test_an_unknown_model_is_named(server, url):
    with pytest.raises(odtk.OdtkError, match="boats"):
        odtk.Detector.load(url.format(*server))


def test_a_checkpoint_goes_to_the_pytorch_backend(grpc, cars, cars_model, tmp_path):
    assert export(cars_model, tmp_path, to="triton", name="cars").agreement.matched == 1
    config = config_of(grpc, tmp_path / "cars_network")
    assert config.backend == "pytorch"
    runtime = TorchScriptRuntime(
        tmp_path / "cars_network/1/model.pt", decode_info(config.parameters["odtk"].string_value, "")
    )
    images = np.stack([read_image(path) for path in pictures(cars, 2)])
    shapes = [(name, list(each.shape[1:])) for name, each in runtime.outputs(images).items()]
    assert [(each.name, each.dims) for each in config.output] == shapes  # the backend goes by their order
    for image, found in zip(images, runtime(images, 0.05), strict=True):
        assert_same(found, reference(cars_model)(image))


def test_class_names_stay_text_in_a_config(grpc, onnx_file, tmp_path):
    info = odtk.Detector.load(onnx_file).runtime.info
    info = structs.replace(info, spec=structs.replace(info.spec, categories=(Category(1, "\"} }\n\\ 船 🚢 '#"),)))
    triton.write_repository(tmp_path, "odd", b"graph", info, "onnxruntime", python=False)
    config = config_of(grpc, tmp_path / "odd_network")
    assert (config.backend, config.HasField("dynamic_batching")) == ("onnxruntime", True)
    assert decode_info(config.parameters["odtk"].string_value, "") == info


def test_someone_elses_model_is_not_written_over(onnx_file, tmp_path):
    (tmp_path / "cars").mkdir()
    (tmp_path / "cars/config.pbtxt").write_text("mine")
    with pytest.raises(odtk.OdtkError, match="not written by odtk"):
        export(onnx_file, tmp_path, to="triton")
    for _ in range(2):
        export(onnx_file, tmp_path, to="triton", name="other")
    assert (tmp_path / "cars/config.pbtxt").read_text() == "mine"
