import odtk
from odtk.images import read_image


def test_the_demo_draws_trains_scores_and_saves_a_picture(cli, tmp_path, monkeypatch, cars_model):
    def train(model, annotations, **_):
        assert annotations.exists()
        model.write_bytes(cars_model.read_bytes())

    monkeypatch.setattr("odtk.train", train)
    code, output, _ = cli("demo", "--output", tmp_path)
    assert (code, "AP50" in output) == (0, True)
    assert read_image(tmp_path / "found.jpg").shape == (416, 832, 3)
    assert odtk.evaluate(tmp_path / "test.json", tmp_path / "found.json").as_dict()["AP50"] >= 0.9


def test_the_demo_leaves_other_peoples_files_alone(cli, tmp_path):
    (tmp_path / "train.json").write_text("mine")
    code, _, errors = cli("demo", "--output", tmp_path)
    assert (code, "train.json: was not written by the demo" in errors) == (1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["train.json"]
