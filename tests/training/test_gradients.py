import pytest
import torch

from odtk.data.loader import Batch
from odtk.detections import Category
from odtk.models.anchor_free.model import PRESETS
from odtk.models.network import Network, build_body
from odtk.spec import InputSpec, ModelSpec
from odtk.training.gradients import Gradients, GraphedGradients

SPEC = ModelSpec("small", (PRESETS["small"].backbone,), (Category(1, "a"), Category(2, "b")), InputSpec((96, 96)))


def batch(count, seed):
    generator = torch.Generator().manual_seed(seed)
    objects = torch.rand(count, 7, generator=generator) * torch.tensor([96, 96, 30, 12, 3, 3, 4])
    objects[:, 2:4] += 6
    objects[:, 5:] = objects[:, 5:].floor() - torch.tensor([1, 0])
    objects = torch.cat([objects, torch.tensor([1.0, 0, 0, -1]).expand(count, 4)], 1)
    return Batch(torch.randint(256, (4, 96, 96, 3), dtype=torch.uint8, generator=generator), objects)


def network(device):
    torch.manual_seed(0)
    return Network(SPEC, build_body(SPEC)).to(device, memory_format=torch.channels_last)


def test_rows_that_pad_the_list_of_objects_change_nothing():
    gradients, plain = Gradients(network("cpu"), torch.device("cpu"), torch.float32), batch(9, 0)
    gradients(plain)
    wanted = gradients.flat.clone()
    gradients(
        plain._replace(objects=torch.cat([plain.objects, torch.tensor([[0, 0, 0, 0, 0, -1, 0, 0, 0, 0, 0.0]] * 5)]))
    )
    assert wanted[:-3].norm() > 0
    torch.testing.assert_close(gradients.flat, wanted, rtol=1e-3, atol=1e-4)


def test_a_batch_with_no_objects_teaches_only_background():
    gradients = Gradients(network("cpu"), torch.device("cpu"), torch.float32)
    gradients(batch(0, 0))
    classes, boxes, count = gradients.flat[-3:].tolist()
    assert (classes > 0, boxes, count) == (True, 0, 0)
    assert gradients.flat.isfinite().all()


@pytest.mark.gpu
def test_a_replayed_graph_gives_the_gradients_of_the_cpu_as_the_objects_outgrow_it():
    cpu = Gradients(network("cpu"), torch.device("cpu"), torch.float32)
    gpu = GraphedGradients(network("cuda"), torch.device("cuda"), torch.float32)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for seed, count in enumerate([5, 12, 0, 90, 3]):
            cpu(batch(count, seed))
            gpu(batch(count, seed))
            assert (gpu.flat.cpu() - cpu.flat).norm() < 0.02 * cpu.flat.norm()
