"""Decoding and augmenting with NVIDIA DALI: on the GPU if the job runs on one, and otherwise on the CPU."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from odtk._utils.cpu import usable_cores
from odtk.data.dataset import Dataset
from odtk.data.loader import Batch, Share, label_batch
from odtk.data.sampler import Plan, Sampler
from odtk.errors import OdtkError, require
from odtk.images import image_size, read_image
from odtk.spec import InputSpec

_JPEG, _PNG, _BMP, _WEBP = b"\xff\xd8", b"\x89PNG", b"BM", b"RIFF"
_PNG_DEPTH = 24  # the header's byte that counts a band's bits


def _encoded(path: Path) -> np.ndarray:
    """A file's bytes, provided that DALI decodes it to the pixels that `read_image` gives."""
    image_size(path)  # names a file that is missing or no image
    data = path.read_bytes()
    if not data.startswith((_JPEG, _PNG, _BMP, _WEBP)) or (data.startswith(_PNG) and data[_PNG_DEPTH] > 8):
        raise OdtkError(f"{path}: --with-dali reads 8-bit JPEG, PNG, BMP and WebP only; leave it out for this image")
    if data.startswith(_JPEG) and data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda"):
        read_image(path)  # its last scan has no end, and DALI would fill in the rest
    return np.frombuffer(data, np.uint8)


def _run(
    feeds: Iterable[tuple[Sequence[Path], Sequence[list[np.ndarray]]]],
    graph: Callable[..., Any],
    inputs: int,
    batch: int,
    device: torch.device,
) -> Iterator[Any]:
    """Decode each feed's files and pass them, with its `inputs` further lists, through `graph`. DALI works ahead."""
    dali, on_gpu = require("nvidia.dali", "dali"), device.type == "cuda"
    under_way: deque[Sequence[Path]] = deque()

    def source() -> Iterator[list[list[np.ndarray]]]:
        for paths, others in feeds:
            under_way.append(paths)
            yield [[_encoded(path) for path in paths], *others]

    pipeline = dali.Pipeline(batch, min(usable_cores(), 8), (device.index or 0) if on_gpu else None)
    with pipeline:
        files, *others = dali.fn.external_source(source(), num_outputs=1 + inputs)
        images = dali.fn.decoders.image(files, device="mixed" if on_gpu else "cpu", jpeg_fancy_upsampling=True)
        pipeline.set_outputs(graph(dali.fn, images, *others))
    while True:
        try:
            (result,) = pipeline.run()
        except StopIteration:
            return
        except RuntimeError as error:
            for path in itertools.chain(*under_way):  # DALI does not say which file it could not read
                read_image(path)
            raise OdtkError(f"--with-dali: {str(error).strip()[:500]}") from error
        under_way.popleft()
        yield result


def dali_images(paths: Iterable[Path], device: torch.device | str) -> Iterator[np.ndarray]:
    """Each file as upright (H, W, 3) RGB."""
    feeds = (([Path(path)], ()) for path in paths)
    for result in _run(feeds, lambda _, images: images, 0, 1, torch.device(device)):
        yield np.array(result.as_cpu()[0])


def check_dali(spec: InputSpec) -> None:
    """Refuse before any work what DALI cannot do."""
    require("nvidia.dali", "dali")
    if (spec.dtype, spec.bands) != ("uint8", 3):
        raise OdtkError(f"--with-dali takes 8-bit grey or colour images, not {spec.bands} band(s) of {spec.dtype}")


def dali_batches(
    sampler: Sampler, dataset: Dataset, share: Share, first: int, device: torch.device
) -> Generator[Batch, None, None]:
    """As `load_batches`, with the pixels on `device`. The sampler's plans move the boxes, so they are the same."""
    spec = sampler.spec.input
    uint8 = require("nvidia.dali", "dali").types.UINT8
    planned: deque[list[Plan]] = deque()

    def sample(plan: Plan, canvas: tuple[int, int]) -> list[np.ndarray]:
        size, shrunk = sampler.sizes[plan.image], min(sampler.scales[plan.image], 1)
        dataset.check(plan.image)
        small = (size[::-1] * shrunk).round().clip(min=1)
        values = small, small / shrunk, plan.matrix / (shrunk, shrunk, 1), canvas[::-1], plan.tint
        return [np.array(each, np.float32) for each in values]

    def feeds() -> Iterator[tuple[list[Path], list[list[np.ndarray]]]]:
        for iteration in itertools.count(first):
            plans, canvas = share.plans(sampler, iteration)
            planned.append(plans)
            columns = zip(*(sample(plan, canvas) for plan in plans), strict=True)
            yield [dataset.paths[plan.image] for plan in plans], [list(column) for column in columns]

    def augment(fn: Any, images: Any, size: Any, extent: Any, matrix: Any, canvas: Any, tint: Any) -> Any:
        images = fn.resize(images, size=size, roi_start=[0.0, 0.0], roi_end=extent)  # a warp alone would alias
        bands = [  # a warp has one fill value for all its bands
            fn.warp_affine(
                images[:, :, band : band + 1], matrix=matrix, size=canvas, inverse_map=False, fill_value=fill
            )
            for band, fill in enumerate(spec.fill.tolist())
        ]
        return fn.coord_transform(fn.cat(*bands, axis=2), MT=tint, dtype=uint8)

    def batches() -> Generator[Batch, None, None]:
        results = _run(feeds(), augment, 5, len(range(share.batch)[share.rank :: share.processes]), device)
        for iteration, result in enumerate(results, first):
            pixels = torch.stack([torch.from_dlpack(image) for image in result])
            yield label_batch(pixels, sampler, planned.popleft(), iteration * share.batch)

    return batches()
