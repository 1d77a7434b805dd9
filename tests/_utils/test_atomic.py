import os
import stat

import pytest

from odtk import OdtkError
from odtk._utils.atomic import replacing


def test_a_private_file_stays_private(tmp_path):
    (path := tmp_path / "a.json").touch(0o600)
    with replacing(path) as scratch:
        scratch.write_text("new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", 0o600)


def test_a_pipe_is_never_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "a.json")
    with pytest.raises(OdtkError, match="device or a pipe"), replacing(path) as scratch:
        scratch.write_text("new")
    assert path.is_fifo()
