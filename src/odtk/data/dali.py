"""Decoding and augmenting with NVIDIA DALI: on the GPU if the job runs on one, and otherwise on the CPU."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from odtk._utils.cpu import usable_cores
from odtk.data.batch import Batch, BatchMaker
from odtk.data.dataset import Dataset
from odtk.data.sampler import SamplePlan
from odtk.errors import OdtkError, option, require
from odtk.images import image_size, read_image
from odtk.spec import InputSpec, Size

_JPEG, _PNG, _BMP, _WEBP = b"\xff\xd8", b"\x89PNG", b"BM", b"RIFF"
_PNG_DEPTH_OFFSET = 24  # of the header's byte that counts a band's bits


def _encoded(path: Path) -> np.ndarray:
    """A file's bytes, provided that DALI decodes it to the pixels that `read_image` gives."""
    image_size(path)  # names a file that is missing or no image
    data = path.read_bytes()
    if not data.startswith((_JPEG, _PNG, _BMP, _WEBP)) or (data.startswith(_PNG) and data[_PNG_DEPTH_OFFSET] > 8):
        raise OdtkError(
            f"{path}: {option('with_dali', True)} reads 8-bit JPEG, PNG, BMP and WebP only; leave it out for this image"
        )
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
    """Decode each feed's files and pass them, with its `inputs` further lists, through `graph`. DALI prefetches."""
    dali, on_gpu = require("nvidia.dali", "dali"), device.type == "cuda"
    in_flight: deque[Sequence[Path]] = deque()

    def source() -> Iterator[list[list[np.ndarray]]]:
        for paths, others in feeds:
            in_flight.append(paths)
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
            for path in itertools.chain(*in_flight):  # DALI does not say which file it could not read
                read_image(path)
            raise OdtkError(f"{option('with_dali', True)}: {str(error).strip()[:500]}") from error
        in_flight.popleft()
        yield result


def dali_images(paths: Iterable[Path], device: torch.device | str) -> Iterator[np.ndarray]:
    """Each file as (H, W, 3) RGB, with its EXIF orientation applied."""
    feeds = (([Path(path)], ()) for path in paths)
    for result in _run(feeds, lambda _, images: images, 0, 1, torch.device(device)):
        yield np.array(result.as_cpu()[0])


def check_dali(spec: InputSpec) -> None:
    """Refuse before any work what DALI cannot do."""
    require("nvidia.dali", "dali")
    if (spec.dtype, spec.bands) != ("uint8", 3):
        raise OdtkError(
            f"{option('with_dali', True)} takes 8-bit grey or colour images, not {spec.bands} band(s) of {spec.dtype}"
        )


class DaliLoader:
    """A `Loader` whose pixels are on `device`. The sampler's plans move the boxes, so the samples are the same."""

    def __init__(self, makers: Sequence[BatchMaker], dataset: Dataset, device: torch.device) -> None:
        self.spec = makers[0].sampler.spec.input
        check_dali(self.spec)
        self.makers, self.dataset, self.device = makers, dataset, device

    def batches(self, stage: int, first: int) -> Generator[Batch, None, None]:
        maker = self.makers[stage]
        planned: deque[list[SamplePlan]] = deque()

        def feeds() -> Iterator[tuple[list[Path], list[list[np.ndarray]]]]:
            for iteration in itertools.count(first):
                plans, canvas = maker.plans(iteration)
                planned.append(plans)
                columns = zip(*(self._arguments(maker, plan, canvas) for plan in plans), strict=True)
                yield [self.dataset.paths[plan.image] for plan in plans], [list(column) for column in columns]

        results = _run(feeds(), self._augment, inputs=5, batch=maker.shard_size, device=self.device)
        for iteration, result in enumerate(results, first):
            pixels = torch.stack([torch.from_dlpack(image) for image in result])
            yield maker.finish(pixels, planned.popleft(), iteration)

    def _arguments(self, maker: BatchMaker, plan: SamplePlan, canvas: Size) -> list[np.ndarray]:
        """One sample's arguments for `_augment`. DALI's sizes are height, then width."""
        self.dataset.check_size(plan.image)
        scale = min(maker.sampler.scales[plan.image], 1)
        size = (maker.sampler.sizes[plan.image][::-1] * scale).round().clip(min=1)
        arguments = size, size / scale, plan.affine / (scale, scale, 1), canvas[::-1], plan.colour_jitter
        return [np.array(each, np.float32) for each in arguments]

    def _augment(self, fn: Any, images: Any, size: Any, extent: Any, affine: Any, canvas: Any, colour: Any) -> Any:
        images = fn.resize(images, size=size, roi_start=[0.0, 0.0], roi_end=extent)  # a warp alone would alias
        bands = [  # a warp has one fill value for all its bands
            fn.warp_affine(
                images[:, :, band : band + 1], matrix=affine, size=canvas, inverse_map=False, fill_value=fill
            )
            for band, fill in enumerate(self.spec.fill.tolist())
        ]
        return fn.coord_transform(fn.cat(*bands, axis=2), MT=colour, dtype=require("nvidia.dali", "dali").types.UINT8)

    def close(self) -> None:
        """Each stage's pipeline ends with its generator."""
