import numpy as np
import pytest
import torch

from odtk.data.objects import Objects, join_objects
from odtk.training.gradients import Gradients, GraphedGradients
from tests.training.samples import random_batch, small_network

CPU = torch.device("cpu")


def test_rows_that_pad_the_list_of_objects_change_nothing():
    gradients, batch = Gradients(small_network(), CPU, torch.float32), random_batch(9)
    gradients.compute(batch)
    wanted = gradients.buffer.clone()
    padding = Objects(*map(np.zeros_like, batch.objects))._replace(ignored=np.ones(9, bool))
    gradients.compute(batch._replace(objects=join_objects([batch.objects, padding])))
    assert gradients.flat.norm() > 0
    torch.testing.assert_close(gradients.buffer, wanted, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("count", [0, 3])
def test_a_batch_with_no_objects_or_only_ignored_ones_teaches_only_background(count):
    gradients, batch = Gradients(small_network(), CPU, torch.float32), random_batch(count)
    batch.objects.ignored[:] = True
    gradients.compute(batch)
    class_loss, box_loss = gradients.losses.tolist()
    assert (class_loss > 0, box_loss, gradients.normaliser) == (True, 0, 0)
    assert gradients.flat.isfinite().all()


@pytest.mark.gpu
def test_a_replayed_graph_gives_the_gradients_of_the_cpu_as_the_objects_outgrow_it():
    cpu = Gradients(small_network(), CPU, torch.float32)
    gpu = GraphedGradients(small_network("cuda"), torch.device("cuda"), torch.float32)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for seed, count in enumerate([5, 12, 0, 90, 3]):
            cpu.compute(random_batch(count, seed))
            gpu.compute(random_batch(count, seed))
            assert (gpu.buffer.cpu() - cpu.buffer).norm() < 0.02 * cpu.buffer.norm()
