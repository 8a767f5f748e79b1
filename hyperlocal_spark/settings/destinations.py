"""Where a command may write: its `--out`, for one day, and clear of what Hyperlocal reads."""

import os
import re
from datetime import date
from fnmatch import fnmatchcase
from pathlib import Path

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.runtime import storage
from hyperlocal_spark.settings import Settings

DATE = re.compile(r"\{date(?::([^}]*))?\}")
ISO_DAY = "%Y-%m-%d"
WILDCARD = re.compile(r"[*?\[{]")


def out_folder(out: str, day: date, warehouse: str, settings: Settings | None = None, logs: str | None = None) -> str:
    """`out` with `{date}` filled in, made absolute. The logs are those at `logs` and those that `settings` name."""
    if not out.strip():
        raise InputError("--out is empty. Give it a folder.")
    folder = fill_date(out, day)
    names, of_warehouse = _names(folder), _names(warehouse)
    if names[: len(of_warehouse)] == of_warehouse:
        raise InputError(f"--out {folder} is inside the warehouse. Give a folder outside it.")
    sources = (settings.logs, *settings.logs.sources) if settings else ()
    for template in filter(None, (logs, *(source.path for source in sources))):
        if _is_read_as_logs(names, template):
            raise InputError(f"--out {folder} is inside the logs at {template}. Give a folder outside them.")
    return folder


def fill_date(template: str, day: date) -> str:
    return storage.absolute(DATE.sub(lambda found: day.strftime(found[1] or ISO_DAY), template))


def require_undated(out: str | Path) -> None:
    """For a command that works on no one day, and writes only to the local disk."""
    if DATE.search(str(out)):
        raise InputError("This command has no day to put in place of {date}. Give --out a plain name.")
    if storage.SCHEME.match(str(out)):
        raise InputError("This command writes only to the local disk. Give --out a path, not a URI.")


def _is_read_as_logs(folder: list[str], template: str) -> bool:
    """Whether the logs of any day would take in the folder's files."""
    any_day = DATE.sub(lambda found: re.sub("%-?(.)", _any_value, found[1] or ISO_DAY), template)
    patterns = _names(re.sub(r"\{[^}]*\}", "*", any_day))  # Hadoop's {a,b}.
    lists_folder = len(folder) == len(patterns) - 1 and WILDCARD.search(DATE.sub("", template).rpartition("/")[2])
    return bool(len(folder) >= len(patterns) or lists_folder) and all(
        name == pattern or fnmatchcase(name, pattern) for name, pattern in zip(folder, patterns, strict=False)
    )


def _any_value(directive: re.Match[str]) -> str:
    return "[0-9]*" if directive[1] in "YymdjH" else "*"


def _names(location: str) -> list[str]:
    """The steps of a path, the same however it is spelled."""
    text = storage.absolute(location).removeprefix("file://")
    plain = text.replace("s3a://", "s3://", 1) if "://" in text else os.path.realpath(text)
    return [name for name in plain.split("/") if name]
