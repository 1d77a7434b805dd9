import socket
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl

import pytest

from odtk.training.loggers import MetricLoggers


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            self.server.posts.append((self.path, self.headers["Content-Type"], dict(parse_qsl(body))))
            self.send_response(500 if self.path == "/broken" else 204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.posts, running.url = [], f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
def train(cli, cars, tmp_path):
    data = "--images", cars.images, "--annotations", cars.train, "--val-annotations", cars.val
    small = "--backbone-weights", "random", "--scale", 0.5, "--crop", 64, "--batch", 2, "--device", "cpu"
    return lambda *flags: cli("train", tmp_path / "model.pth", *data, *small, *flags)


def test_training_reaches_tensorboard_and_the_server_under_nvidias_names(train, server, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    before = time.time_ns()
    schedule = "--iters", 4, "--val-iters", 2, "--lr", 0.004, "--warmup", 0, "--milestones", 3, "--gamma", 0.5
    code, _, error = train(*schedule, "--logdir", tmp_path / "logs", "--post-metrics", f"{server.url}/figures")
    assert code == 0, error

    events = EventAccumulator(str(tmp_path / "logs")).Reload()
    assert [each.step for each in events.Scalars("Validation_Precision/mAP@0.50IoU")] == [2, 4]
    rates = {each.step: each.value for each in events.Scalars("learning_rate")}
    assert [rates[2], rates[4]] == pytest.approx([0.004, 0.002])

    assert {post[:2] for post in server.posts} == {("/figures", "application/x-www-form-urlencoded")}
    forms = [post[2] for post in server.posts]
    assert all(form.keys() == {"time", "metric", "value"} for form in forms)
    assert all(before < int(form["time"]) < time.time_ns() for form in forms)
    for posted, logged in (("focal loss", "focal_loss"), ("box loss", "box_loss"), ("lr", "learning_rate")):
        values = [float(form["value"]) for form in forms if form["metric"] == posted]
        assert values == pytest.approx([each.value for each in events.Scalars(logged)])


def test_a_dead_server_does_not_stop_training(train):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))  # never listens
        code, output, error = train("--iters", 2, "--post-metrics", f"http://127.0.0.1:{dead.getsockname()[1]}")
    assert code == 0 and "2 steps" in output
    assert error.count("--post-metrics") == 1


def test_posting_goes_on_after_an_error(server, caplog):
    with closing(MetricLoggers(None, f"{server.url}/broken")) as loggers:
        loggers.record(1, {"a": 1.0, "b": 2.0})
    assert [post[2]["metric"] for post in server.posts] == ["a", "b"]
    assert caplog.text.count("Error 500") == 1


def test_a_server_that_never_answers_holds_nothing_up():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        loggers = MetricLoggers(None, f"http://127.0.0.1:{silent.getsockname()[1]}")
        for step in range(3000):
            loggers.record(step, {"a": 1.0})
        assert loggers.forms.qsize() <= 1000
        loggers.close()
    loggers.poster.join(30)
    assert not loggers.poster.is_alive()
