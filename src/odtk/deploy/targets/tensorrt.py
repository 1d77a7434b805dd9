"""Building a TensorRT engine. Networks are strongly typed, so the precision is the ONNX graph's own."""

import torch
from msgspec.structs import replace

from odtk.errors import OdtkError
from odtk.inference.runtimes.export_format import INPUT, ExportInfo
from odtk.inference.runtimes.tensorrt import (
    PACKAGES,
    TENSORRT,
    TENSORRT_RTX,
    engine_name,
    import_library,
    installed_libraries,
)


def choose_library() -> str:
    """TensorRT where it can work, and else TensorRT-RTX, which builds without a GPU."""
    installed = installed_libraries()
    if not installed:
        raise OdtkError(
            f"an engine needs TensorRT; run `pip install {PACKAGES[TENSORRT]}`, "
            f"or `pip install {PACKAGES[TENSORRT_RTX]}` for an RTX card or to build without a GPU"
        )
    if torch.cuda.is_available():
        return installed[0]
    if TENSORRT_RTX not in installed:
        raise OdtkError(
            "TensorRT builds only on an NVIDIA GPU, with its driver and a CUDA build of PyTorch; "
            f"to build for RTX cards without one, run `pip install {PACKAGES[TENSORRT_RTX]}`"
        )
    return TENSORRT_RTX


def build_engine(
    graph: bytes, info: ExportInfo, batch_sizes: tuple[int, int, int], verbose: bool
) -> tuple[bytes, ExportInfo]:
    """An engine for the smallest, the usual and the largest batch, and the metadata that it holds."""
    library = choose_library()
    trt, logger = import_library(library)
    logger.verbose = verbose
    smallest, _, largest = batch_sizes
    info = replace(
        info, min_batch=smallest, max_batch=largest, takes_smaller=False, builder=f"{library} {trt.__version__}"
    )
    builder = trt.Builder(logger)
    typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)  # from TensorRT 11 on, the only kind
    network = builder.create_network(0 if typed is None else 1 << int(typed))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(graph):
        raise OdtkError(f"{info.builder} does not accept the graph: {parser.get_error(0)}")
    network.name = engine_name(info)
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    profile.set_shape(INPUT, *((batch, *info.input_shape) for batch in batch_sizes))
    config.add_optimization_profile(profile)
    if library == TENSORRT:
        if info.precision == "fp32":
            config.clear_flag(trt.BuilderFlag.TF32)
    elif torch.cuda.is_available():  # by default it builds for some RTX cards, which this one need not be among
        config.num_compute_capabilities = 1
        config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)
    logger.errors.clear()
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise OdtkError(f"{info.builder} could not build the engine: {logger.reason()}")
    return bytes(engine), info
