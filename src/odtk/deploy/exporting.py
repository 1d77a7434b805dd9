"""From a checkpoint to a file for deployment."""

from odtk.deploy.graph import assemble
from odtk.deploy.tracing import trace
from odtk.files import PathLike, replacing
from odtk.inference.exported import ExportInfo
from odtk.models.checkpoint import load_checkpoint
from odtk.spec import SCORE_THRESHOLD


def export(model: PathLike, out: PathLike, *, size: int | tuple[int, int] | None = None) -> None:
    checkpoint = load_checkpoint(model)
    spec = checkpoint.spec
    size = (size, size) if isinstance(size, int) else size or spec.input.size
    info = ExportInfo(spec, size, spec.input.dtype, "fp32", SCORE_THRESHOLD, 1000)
    with replacing(out) as scratch:
        scratch.write_bytes(assemble(trace(checkpoint.network(), size), info).SerializeToString())
