"""The `odtk` command. Modules here parse and print; each imports its work only once it is run."""

import io
import logging
import os
import re
import sys
from collections.abc import Sequence
from importlib.metadata import version

from cyclopts import App, Parameter

from odtk._utils.console import logging_to_console
from odtk.errors import OdtkError, command_line_wording

logger = logging.getLogger(__name__)

COMMANDS = {  # listed without importing them
    "demo": "Train and score on a generated car park.",
    "train": "Train a detector on labelled images.",
    "infer": "Find objects in images.",
    "evaluate": "Score detections against labels.",
    "export": "Write a model for ONNX Runtime, TensorRT, Triton or DeepStream.",
    "convert": "Convert labels or detections to another format.",
    "inspect": "Show what was understood of a label file, and its problems.",
    "track": "Track and count objects in a video.",
}
_NO_MEMORY = re.compile("out of memory|t allocate memory|Insufficient memory|Failed to allocate|bad_alloc")


def _app() -> App:
    app = App(
        name="odtk",
        help="Find rotated objects in images.",
        help_epilogue="Before the command, `--master ADDRESS:PORT` says where a job's processes meet, on many GPUs.",
        version=lambda: version("odtk"),
        default_parameter=Parameter(negative=(), consume_multiple=True),
        result_action="return_value",
    )
    for name, summary in COMMANDS.items():
        app.command(f"odtk.cli.{name}:{name}", name=name, help=summary)
    return app


def _take_master(arguments: list[str]) -> list[str]:
    """Act on a leading --master, and return the rest."""
    if not arguments or arguments[0].partition("=")[0] != "--master":
        return arguments
    _, value, *rest = [*arguments[0].split("=", 1), *arguments[1:]] if arguments != ["--master"] else ["", ""]
    address, _, port = value.rpartition(":")
    if not (address and port.isdecimal() and 0 < int(port) < 1 << 16):
        raise OdtkError(f"--master {value}: expected ADDRESS:PORT, such as 127.0.0.1:29500")
    os.environ.update(MASTER_ADDR=address.strip("[]"), MASTER_PORT=port)
    return rest


@logging_to_console()
@command_line_wording()
def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command. A fault in the input ends in one line and exit code 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _app()(_take_master(sys.argv[1:] if arguments is None else list(arguments)))
    except BrokenPipeError:  # such as `| head`, which has all it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (OdtkError, OSError) as error:
        logger.error(f"odtk: error: {error}")
        sys.exit(1)
    except Exception as error:
        # NumPy, torch on each device, OpenCV and ONNX Runtime share no class for this.
        if not (isinstance(error, MemoryError) or _NO_MEMORY.search(str(error))):
            raise
        logger.error("odtk: error: out of memory; try a smaller --batch, --crop or --size, or smaller files")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
