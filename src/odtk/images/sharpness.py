"""How much detail an image has at the scale of single pixels."""

from itertools import product

import numpy as np

from odtk.images.windows import ImageReader, Window

_PATCH_SIDE = 96
_PATCH_POSITIONS = (0.1, 0.37, 0.63, 0.9)  # along each axis
_FAR = 4  # pixels


def sharpness(image: ImageReader) -> float:
    """How much neighbouring pixels differ, over how much pixels four apart do, in a grid of patches.

    It is 1 for noise or a blank image, about 0.5 for a sharp photo, and 0.25 for one that has been much enlarged.
    """
    near = far = 0.0
    free_width, free_height = (max(side - _PATCH_SIDE, 0) for side in image.size)
    for x, y in product(_PATCH_POSITIONS, repeat=2):
        patch = image.read(Window(int(x * free_width), int(y * free_height), _PATCH_SIDE, _PATCH_SIDE))
        if patch is None:
            continue
        band = patch[..., patch.shape[2] // 2].astype(np.float32)
        for rows in (band, band.T):
            near += np.nansum(np.abs(rows[1 : 1 - _FAR] - rows[:-_FAR]))
            far += np.nansum(np.abs(rows[_FAR:] - rows[:-_FAR]))
    return float(near / far) if far else 1.0
