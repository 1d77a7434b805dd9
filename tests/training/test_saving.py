from matplotlib.figure import Figure


def test_the_users_files_beside_the_model_are_left_alone(quick, tmp_path):
    Figure(figsize=(1, 1)).savefig(tmp_path / "m.curves.png")
    chart = (tmp_path / "m.curves.png").read_bytes()
    (tmp_path / ".m.pth.images").mkdir()
    (tmp_path / ".m.pth.images" / "a.npy").touch()
    quick(iters=1, resize=64)
    quick(iters=2, resize=64)
    names = sorted(each.name for each in tmp_path.rglob("*"))
    assert names == [".m.pth.images", "a.npy", "m.curves-2.png", "m.curves.png", "m.pth"]
    assert (tmp_path / "m.curves.png").read_bytes() == chart
