import copy

import pytest
import torch
from torch import nn

from odtk.models.optimize.depthwise import speed_up_depthwise


@pytest.mark.parametrize(("size", "stride", "padding"), [(3, 1, 1), (3, 2, 1), (5, 1, 2), (5, 2, 2), (3, 2, 0)])
@pytest.mark.parametrize("shape", [(8, 8), (7, 10), (3, 3)])
def test_gradients_equal_torchs_own(size, stride, padding, shape):
    torch.manual_seed(0)
    plain = nn.Conv2d(20, 20, size, stride, padding, groups=20, bias=False)
    speed_up_depthwise(fast := copy.deepcopy(plain))
    assert type(fast) is not nn.Conv2d
    x = torch.randn(2, 20, *shape, requires_grad=True)
    ours, theirs = (torch.autograd.grad(layer(x).sin().sum(), (x, layer.weight)) for layer in (fast, plain))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
