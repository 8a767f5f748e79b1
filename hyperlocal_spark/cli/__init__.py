"""The `hyperlocal` command."""

import logging
import sys
from collections.abc import Sequence
from importlib import import_module

from hyperlocal_spark.cli.app import NOT_READY, app
from hyperlocal_spark.errors import DayHeld, InputError

# Each adds its commands to `app`, in the order that --help lists them.
COMMAND_MODULES = (
    "demo",
    "boundaries",
    "check",
    "daily",
    "evaluate",
    "explain",
    "operations",
    "attributes",
    "export",
    "forget",
    "cluster",
)


def main(arguments: Sequence[str] | None = None) -> None:
    for name in COMMAND_MODULES:
        import_module(f"{__name__}.{name}")
    progress = logging.getLogger("hyperlocal")
    progress.handlers = [logging.StreamHandler(sys.stderr)]
    progress.setLevel(logging.INFO)
    try:
        app(arguments, prog_name="hyperlocal")
    except (InputError, DayHeld) as error:
        print(error, file=sys.stderr)
        sys.exit(NOT_READY if isinstance(error, DayHeld) else 2)
    finally:
        progress.handlers = []
