"""The `odtk` command. Modules here parse and print; each imports its work only once it is run."""

import sys
from collections.abc import Sequence
from importlib.metadata import version

from cyclopts import App, Parameter

from odtk.console import note
from odtk.errors import OdtkError

COMMANDS = ("demo", "train", "infer", "evaluate", "export", "convert", "inspect", "track")


def _app(wanted: Sequence[str]) -> App:
    app = App(
        name="odtk",
        help="Find rotated objects in images.",
        version=lambda: version("odtk"),
        default_parameter=Parameter(negative=(), consume_multiple=True),
        result_action="return_value",
    )
    for name in wanted:
        app.command(f"odtk.cli.{name}:{name}", name=name)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command. A fault in the input ends in one line and exit code 1."""
    try:
        _app(COMMANDS)(sys.argv[1:] if arguments is None else list(arguments))
    except (OdtkError, OSError) as error:
        note(f"odtk: error: {error}")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
