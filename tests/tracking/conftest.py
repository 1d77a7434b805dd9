import pytest

from tests.videos import write_video


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("clip") / "12:30 clip.mp4", options={"movflags": "faststart"})


@pytest.fixture(scope="session")
def transport_stream(tmp_path_factory):
    """The same video as the bytes of an MPEG-TS stream."""
    return write_video(tmp_path_factory.mktemp("stream") / "in.ts").read_bytes()
