import numpy as np
import pytest
import torch

from tests.triton_checks import compiles, run_interpreted


def check(device):
    from odtk.inference.cuda_candidates import best_above

    logits = (torch.randn(3, 9000, generator=torch.Generator().manual_seed(0)) * 8).round().half() / 8  # many ties
    logits += torch.tensor([[0], [-9], [2]])
    order, counts = (each.cpu() for each in best_above(logits.to(device), 1.8, 512))
    assert counts.tolist() == (logits > 1.8).sum(1).tolist()
    assert counts[1] == 0 and 256 < counts[0] < 512 < counts[2]
    assert order[0, : counts[0]].tolist() == np.argsort(-logits[0].numpy(), kind="stable")[: counts[0]].tolist()
    assert 0 <= order.min() <= order.max() < 9000


def test_in_the_interpreter():
    run_interpreted("tests.inference.test_cuda_candidates")


def test_the_kernels_compile_for_a_gpu():
    pytest.importorskip("triton")
    from odtk.inference.cuda_candidates import _collect, _rank

    types = {"logits": "*fp16", "counts": "*i64", "found": "*i64"}
    assert compiles(_collect, types | {"least": "fp32"}, {"span": 4096})
    assert compiles(_rank, types | {"order": "*i64"}, {"span": 16})


@pytest.mark.gpu
def test_on_a_gpu():
    check("cuda")


if __name__ == "__main__":
    check("cpu")
