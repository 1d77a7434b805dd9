import av
import numpy as np
import pytest

from odtk.errors import OdtkError
from odtk.tracking.video import VideoReader, reader
from tests.tracking.servers import rtsp_camera, serving
from tests.videos import FRAMES, RATE, find_bright, write_video


def test_times_start_at_zero_and_go_on_where_a_streams_clock_jumps_back(transport_stream):
    with serving(transport_stream * 2) as address:
        video = VideoReader(f"tcp://{address}")
        times = [frame.time for frame in video]
    assert times == pytest.approx(np.arange(2 * FRAMES) / RATE) and video.fault is None


def test_a_phones_rotation_tag_is_applied(tmp_path):
    frame, *_ = VideoReader(write_video(tmp_path / "phone.mp4", (201, 111), pixels="yuv444p", rotation=-90))
    assert frame.rgb.shape == (201, 111, 3)
    centres = sorted(find_bright(frame.rgb).boxes[:, :2].tolist())
    assert np.array(centres) == pytest.approx(np.array([(111 - 80, 175), (111 - 30, 25)]), abs=1)


def test_a_name_and_metadata_that_are_not_utf8_do_no_harm(tmp_path):
    source = write_video(tmp_path / "road.mp4", title="Strasse")
    renamed = tmp_path / "100%d Stra\udcdfe.mp4"
    renamed.write_bytes(source.read_bytes().replace(b"Strasse", b"Stra\xdf\xdfe"))
    assert len(list(VideoReader(renamed))) == FRAMES


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_a_cut_off_video_is_read_as_far_as_it_goes(tmp_path, suffix):
    source = write_video(tmp_path / f"cut{suffix}", options={"movflags": "faststart"} if suffix == ".mp4" else None)
    whole = VideoReader(source)
    assert (len(list(whole)), whole.fault) == (FRAMES, None)
    source.write_bytes(source.read_bytes()[: source.stat().st_size * 6 // 10])
    cut = VideoReader(source)
    assert 15 < len(list(cut)) < 40 and cut.fault


@pytest.mark.parametrize("content", [None, b"", b"not a video" * 99])
def test_an_unreadable_video_is_named(tmp_path, content):
    if content is not None:
        (tmp_path / "bad.mp4").write_bytes(content)
    with pytest.raises(OdtkError, match=r"bad\.mp4: cannot be read as a video"):
        VideoReader(tmp_path / "bad.mp4")


@pytest.mark.parametrize(
    "error",
    [TypeError("unexpected keyword"), av.OptionNotFoundError(1, "Option not found"), av.error.MemoryError(12, "")],
)
def test_a_fault_that_is_not_the_videos_is_not_blamed_on_it(clip, monkeypatch, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(av, "open", fail)
    with pytest.raises(type(error)):
        VideoReader(clip)


def test_a_stream_that_falls_silent_ends(transport_stream, monkeypatch):
    monkeypatch.setattr(reader, "TIMEOUT", 0.5)
    with serving(transport_stream * 2, then_hang=True) as address:
        video = VideoReader(f"tcp://{address}")
        assert len(list(video)) > 90 and "nothing arrived" in video.fault


def test_rtsp_is_received_over_tcp(tmp_path):
    transports = []
    with rtsp_camera(write_video(tmp_path / "in.h264"), transports) as address:
        frames = list(VideoReader(f"rtsp://{address}/camera"))
    assert [each.split(";")[0] for each in transports] == ["RTP/AVP/TCP"]
    assert [len(find_bright(frame.rgb)) for frame in frames] == [2] * FRAMES


def test_messages_leave_out_a_streams_secrets():
    with serving(b"HTTP/1.0 404 Not Found\r\n\r\n", then_hang=True) as address, pytest.raises(OdtkError) as error:
        VideoReader(f"http://me:secret@{address}/secret?key=secret")
    assert address in str(error.value) and "404" in str(error.value) and "secret" not in str(error.value)
