import json
import re
import shutil
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import cv2
import numpy as np
import pytest
import tifffile

import odtk
from benchmarks.triton_server import VENV, ask, serving
from odtk.deploy import export
from odtk.images import read_image
from odtk.inference.runtimes.export_format import decode_info
from odtk.inference.runtimes.onnx import open_session
from odtk.spec import Category
from tests.exports import (
    ROOT,
    TINY_CHECKPOINT,
    TINY_EXPORT,
    assert_same,
    contents,
    exported,
    fill_disk_at,
    need,
    pictures,
    with_spec,
)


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
        with pytest.raises(
            (urllib.error.HTTPError, grpc.InferenceServerException), match=r"400|INVALID_ARGUMENT"
        ) as refusal:
            send(file[:200] if index % 4 < 2 else b"")
        if isinstance(refusal.value, urllib.error.HTTPError):
            refusal.value.close()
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
    (example,) = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/triton.md").read_text())
    monkeypatch.chdir(tmp_path)
    shutil.copy(pictures(cars)[0], "photo.jpg")
    exec(example.replace("localhost:8001", server[1]).replace('"ships"', '"cars"'), {})
    assert capsys.readouterr().out.count("[") > 5


def test_infer_takes_a_url(server, cli, cars, onnx_file, tmp_path):
    path = pictures(cars)[0]
    flags = "--images", path, "--output", tmp_path / "found.json", "--score-threshold", 0.1
    assert cli("infer", f"http://{server[0]}/cars", *flags)[0] == 0
    assert len(json.loads((tmp_path / "found.json").read_text())["annotations"]) == len(
        odtk.Detector.load(onnx_file, score_threshold=0.1)(path)
    )


@pytest.mark.parametrize("url", ["http://{0}/boats", "grpc://{1}/boats"])
def test_an_unknown_model_is_named(server, url):
    with pytest.raises(odtk.OdtkError, match="boats"):
        odtk.Detector.load(url.format(*server))


def test_a_request_may_set_the_threshold(server, grpc, cars, onnx_file):
    path, client = pictures(cars)[0], grpc.InferenceServerClient(server[1])
    for threshold in (0.05, "0.6"):
        answer = ask(client, "cars", path.read_bytes(), score_threshold=threshold)
        assert_same(detections(answer), odtk.Detector.load(onnx_file, score_threshold=float(threshold))(path))
    for threshold, message in [(0.01, "only scores over 0.05"), ("high", "must be a number")]:
        with pytest.raises(grpc.InferenceServerException, match=message):
            ask(client, "cars", path.read_bytes(), score_threshold=threshold)


@pytest.mark.parametrize("name", ["a.jpg", "a.webp", "a.tif"])
def test_the_shipped_requirements_decode_each_kind_of_file(server, grpc, cars, onnx_file, tmp_path, name):
    image, path = read_image(pictures(cars)[0]), tmp_path / name
    if name == "a.tif":
        tifffile.imwrite(path, image, compression="lzw", tile=(64, 64))
    else:
        cv2.imwrite(path, image[..., ::-1])
    answer = ask(grpc.InferenceServerClient(server[1]), "cars", path.read_bytes())
    assert_same(detections(answer), odtk.Detector.load(onnx_file)(path))


def test_the_fingerprint_is_the_same_over_http_and_grpc(server):
    http, grpc = (odtk.Detector.load(url).runtime for url in (f"http://{server[0]}", f"grpc://{server[1]}"))
    assert http.fingerprint == grpc.fingerprint


def test_a_checkpoint_goes_to_the_onnx_runtime_backend_with_a_config_that_fits_its_graph(grpc, tmp_path):
    assert export(TINY_CHECKPOINT, tmp_path, to="triton", name="cars").agreement.matched == 1
    config, session = config_of(grpc, tmp_path / "cars_network"), open_session(tmp_path / "cars_network/1/model.onnx")
    assert (config.backend, config.HasField("dynamic_batching")) == ("onnxruntime", True)
    types = {"tensor(uint8)": "TYPE_UINT8", "tensor(float)": "TYPE_FP32", "tensor(int32)": "TYPE_INT32"}
    assert [
        (each.name, grpc.model_config_pb2.DataType.Name(each.data_type), [-1, *each.dims])
        for each in (*config.input, *config.output)
    ] == [
        (each.name, types[each.type], [side if isinstance(side, int) else -1 for side in each.shape])
        for each in (*session.get_inputs(), *session.get_outputs())
    ]


def test_class_names_stay_text_in_a_config_and_other_weights_get_another_checksum(grpc, tmp_path):
    categories = Category(1, "\"} }\n\\ 船 🚢 '#"), Category(2, "b")
    parameters = []
    for model in (with_spec(TINY_CHECKPOINT, tmp_path / "odd.pth", categories=categories), TINY_EXPORT):
        export(model, tmp_path / "models", to="triton", name="odd")
        parameters.append(config_of(grpc, tmp_path / "models/odd_network").parameters)
    assert decode_info(parameters[0]["odtk"].string_value, "").spec.categories == categories
    assert parameters[0]["odtk_sha256"] != parameters[1]["odtk_sha256"]


def test_someone_elses_model_is_not_written_over(tmp_path):
    (tmp_path / "cars").mkdir()
    (tmp_path / "cars/config.pbtxt").write_text("mine")
    with pytest.raises(odtk.OdtkError, match="not written by odtk"):
        export(TINY_EXPORT, tmp_path, to="triton", name="cars")
    export(TINY_EXPORT, tmp_path, to="triton", name="other")
    assert (tmp_path / "cars/config.pbtxt").read_text() == "mine"


def test_a_second_export_keeps_the_users_files_and_drops_only_its_own(tmp_path):
    export(TINY_EXPORT, tmp_path, to="triton", name="cars", backend="python")
    for file in ("cars/notes.txt", "cars_network/1/notes.txt", "cars_network/1/model.pt"):
        (tmp_path / file).write_text("kept?")
    export(TINY_EXPORT, tmp_path, to="triton", name="cars")
    assert (tmp_path / "cars/notes.txt").read_text() == "kept?"
    assert sorted(each.name for each in (tmp_path / "cars_network/1").iterdir()) == ["model.onnx", "notes.txt"]
    assert sorted(each.name for each in tmp_path.iterdir()) == ["cars", "cars_network"]
    (tmp_path / "cars_network/2").mkdir()
    with pytest.raises(odtk.OdtkError, match="would serve this version"):
        export(TINY_EXPORT, tmp_path, to="triton", name="cars")


@pytest.mark.parametrize("full_at", ["model.onnx", "requirements.txt"])
def test_a_full_disk_leaves_the_repository_as_it_was(tmp_path, monkeypatch, full_at):
    export(TINY_EXPORT, tmp_path / "models", to="triton", name="cars")
    before = contents(tmp_path)
    fill_disk_at(monkeypatch, full_at)
    for folder in ("models", "new"):
        with pytest.raises(odtk.OdtkError, match="No space left"):
            export(TINY_EXPORT, tmp_path / folder, to="triton", name="cars", dynamic_batch_opts=(1, 1, 2))
    assert contents(tmp_path) == before
    assert not (tmp_path / "new").exists()
