import numpy as np
import pytest

import odtk
from odtk.deploy.plan import check_settings
from odtk.deploy.settings import ExportSettings


@pytest.mark.parametrize(
    ("name", "value"),
    [("size", 512.0), ("fp16", "no"), ("max_objects", 1e3), ("to", "coreml"), ("dynamic_batch_opts", (1, 8))],
)
def test_a_setting_of_the_wrong_type_is_named_as_in_python(name, value):
    with pytest.raises(odtk.OdtkError, match=f"^{name}="):
        check_settings(ExportSettings(**{name: value}))


def test_numpy_values_and_a_single_side_are_taken():
    settings = check_settings(ExportSettings(size=np.int64(64), dynamic_batch_opts=np.array([1, 2, 3]), images="a"))
    assert (settings.size, settings.dynamic_batch_opts, settings.images.name) == ([64], (1, 2, 3), "a")
