"""The command, and the options that its subcommands share.

Subcommands import the pipeline lazily: `--help` and a wrong setting must not wait for Spark.
"""

from datetime import date, timedelta
from pathlib import Path
from typing import Annotated

import typer

from hyperlocal_spark.errors import InputError

app = typer.Typer(
    help="Infers the US Census block group of hashed IPs from how devices move between them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # A pretty traceback could show a secret among the locals.
    rich_markup_mode=None,
)

NOT_READY = 3  # The exit code for a day that is held, late or stale.

Config = Annotated[Path | None, typer.Option("--config", metavar="FILE.toml", help="Settings.")]
Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="SECTION.KEY=VALUE", help="One setting.")]
Day = Annotated[str, typer.Option("--date", metavar="YYYY-MM-DD", help="The day, in UTC.")]
LogsPath = Annotated[
    str | None,
    typer.Option("--logs", metavar="PATH", help="A file, folder, glob or URI; may hold {date} or {date:%Y/%m/%d}."),
]
WarehousePath = Annotated[str, typer.Option("--warehouse", metavar="PATH", help="The folder or URI of the tables.")]
KeyFile = Annotated[
    str | None, typer.Option("--key-file", metavar="PATH", help="Holds the secret; else HYPERLOCAL_KEY does.")
]

With = Annotated[list[str] | None, typer.Option("--with", metavar="COLUMN,...", help="Attributes of the area to add.")]


def parse_names(lists: list[str] | None) -> list[str]:
    return [name.strip() for names in lists or () for name in names.split(",") if name.strip()]


def parse_day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise InputError(f"{text!r} is not a date. Write it as YYYY-MM-DD.") from None


def parse_days(text: str) -> list[date]:
    """One day, or all of `first..last`."""
    start, dots, end = text.partition("..")
    first, last = parse_day(start), parse_day(end if dots else start)
    if last < first:
        raise InputError(f"{text} ends before it starts. Put the earlier day first.")
    return [first + timedelta(offset) for offset in range((last - first).days + 1)]
