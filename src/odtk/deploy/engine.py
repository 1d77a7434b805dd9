"""Building a TensorRT engine. Networks are strongly typed, so the precision is the ONNX graph's own."""

import torch
from msgspec.structs import replace

from odtk.errors import OdtkError
from odtk.inference.runtimes.export_format import INPUT, ExportInfo
from odtk.inference.runtimes.tensorrt import LIBRARIES, engine_name, installed, library


def choose_library() -> str:
    """TensorRT where it can work, and else TensorRT-RTX, which builds without a GPU."""
    names = installed()
    if not names:
        raise OdtkError(
            f"an engine needs TensorRT; run `{LIBRARIES['tensorrt']}`, "
            f"or `{LIBRARIES['tensorrt_rtx']}` for an RTX card or to build without a GPU"
        )
    if not torch.cuda.is_available() and "tensorrt_rtx" not in names:
        raise OdtkError(
            "TensorRT builds only on an NVIDIA GPU, with its driver and a CUDA build of PyTorch; "
            f"to build for RTX cards without one, run `{LIBRARIES['tensorrt_rtx']}`"
        )
    return names[0] if torch.cuda.is_available() else "tensorrt_rtx"


def build_engine(
    graph: bytes, info: ExportInfo, batches: tuple[int, int, int], verbose: bool
) -> tuple[bytes, ExportInfo]:
    """A plan for the least, the usual and the largest batch, and the metadata that it holds."""
    name = choose_library()
    trt, logger = library(name)
    logger.verbose = verbose
    info = replace(info, max_batch=batches[2], takes_smaller=False, builder=f"{name} {trt.__version__}")
    builder = trt.Builder(logger)
    typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)  # from TensorRT 11 on, the only kind
    network = builder.create_network(0 if typed is None else 1 << int(typed))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(graph):
        raise OdtkError(f"{info.builder} does not accept the graph: {parser.get_error(0)}")
    network.name = engine_name(info)
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    profile.set_shape(INPUT, *((batch, *info.input_shape) for batch in batches))
    config.add_optimization_profile(profile)
    if name == "tensorrt":
        if info.precision == "fp32":
            config.clear_flag(trt.BuilderFlag.TF32)
    elif torch.cuda.is_available():  # by default it builds for some RTX cards, which this one need not be among
        config.num_compute_capabilities = 1
        config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)
    logger.errors.clear()
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise OdtkError(f"{info.builder} could not build the engine: {logger.reason()}")
    return bytes(plan), info
