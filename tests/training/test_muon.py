import pytest
import torch

from odtk.training.muon import MOMENTUM, Muon, orthogonalise


@pytest.mark.parametrize("shape", [(3, 24, 80), (2, 80, 24)])
def test_singular_values_come_near_one_and_the_vectors_stay(shape):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    u, _, v = torch.linalg.svd(matrices, full_matrices=False)
    inner = u.mT @ orthogonalise(matrices) @ v.mT
    torch.testing.assert_close(inner, torch.eye(24).expand_as(inner), atol=0.35, rtol=0)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_steps_equal_those_of_torchs_muon(device):
    torch.manual_seed(0)
    weight = torch.randn(32, 16, 3, 3, device=device).contiguous(memory_format=torch.channels_last)
    weight.grad, start = torch.zeros_like(weight), weight.permute(0, 2, 3, 1).flatten(1).clone()
    matrix = start.clone()
    ours = Muon([(weight, 0.5)], 0.1, torch.float32)
    ours.param_groups[0]["lr"] = 0.02
    theirs = torch.optim.Muon([matrix], 0.01, weight_decay=0.1, momentum=MOMENTUM, adjust_lr_fn="match_rms_adamw")
    for _ in range(4):
        matrix.grad = weight.grad.normal_().permute(0, 2, 3, 1).flatten(1).clone()
        ours.step()
        theirs.step()
    assert (weight.permute(0, 2, 3, 1).flatten(1) - matrix).norm() < 0.03 * (matrix - start).norm()
