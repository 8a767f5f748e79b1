"""Lists log files, and accounts for every file beside them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from enum import Enum, auto
from fnmatch import fnmatchcase
from typing import Protocol
from urllib.parse import unquote

lazy from py4j.protocol import Py4JJavaError
lazy from pyspark.errors import PySparkException

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.runtime.storage import Entry, absolute
from hyperlocal_spark.settings.destinations import DATE, ISO_DAY

PARTITIONS = re.compile(r"(?:/[^/=]+=[^/]*)+(?=/[^/]*$)")
PARTITION = re.compile("/([^/=]+)=([^/]*)")
TABLE_FOLDERS = ("_delta_log", ".hoodie", "metadata")
COMPRESSED = (".gz", ".gzip", ".zst", ".zstd", ".bz2")
# Markers, checksums, manifests, and what a writer has not yet finished.
SIDE_FILE = re.compile(
    r"_[A-Z_]+(\.\w+)?|_(started|committed)_.*|_(common_|spark_)?metadata|\.DS_Store|\._.*|\.(git)?keep"
    r"|.*(\.(crc|md5|sha1|sha256|done|metadata)|_\$folder\$)|(?i:(.*[-_.])?manifest(\.(json|csv|txt|checksum))?)"
    r"|_temporary|\.(spark|hive)-staging.*|.*\._COPYING_|[._].*\.(tmp|inprogress)(\..*)?"
)


class Store(Protocol):
    def find(self, uri: str) -> Entry | None: ...
    def glob(self, uri: str) -> list[Entry]: ...
    def children(self, uri: str) -> list[Entry]: ...


class Holds(Enum):
    ROWS = auto()
    DELTA_TABLE = auto()
    NO_LOGS = auto()


@dataclass(frozen=True)
class LogFile:
    path: str
    size: int
    holds: Holds = Holds.ROWS
    within: tuple[tuple[str, str], ...] = ()  # Of a table: the partition that was asked for, by column and value.

    @property
    def partitioning(self) -> tuple[str, dict[str, str]]:
        """The folder above the `key=value` folders that hold the file, and their values."""
        folders = PARTITIONS.search(self.path)
        return (self.path[: folders.start()], _partition(folders[0])) if folders else ("", {})


def with_date(template: str, day: date | None) -> str:
    """Fills in `{date}`. With no day, it is a glob that matches any."""
    return DATE.sub(lambda date: _format(day, date[1] or ISO_DAY), template)


def path_for(template: str, day: date | None) -> str:
    return absolute(with_date(template, day))


def _format(day: date | None, pattern: str) -> str:
    return day.strftime(pattern) if day else re.sub("%-?.", "*", pattern)


def list_files(store: Store, pattern: str, skip: Sequence[str] = ()) -> list[LogFile]:
    """All that a file, folder or glob holds, but for empty files that might have been logs."""
    try:
        # A name that exists is taken as it is, even if it looks like a glob.
        exact = store.find(as_uri(pattern))
        found = [exact] if exact else store.glob(as_uri(pattern))
        if table := _delta_table_above(store, found):
            return [_partition_of(table, entry) for entry in found if not _is_side_file(entry, ["_delta_log", *skip])]
        return list(_walk(store, found, skip))
    except (OSError, Py4JJavaError, PySparkException) as error:
        raise InputError(f"Cannot list {pattern}: {_reason(error)}. Check the path and your access.") from None


def as_uri(path: str) -> str:
    return path if "://" in path else f"file:{path}"


def _walk(store: Store, entries: Iterable[Entry], skip: Sequence[str]) -> Iterator[LogFile]:
    for entry in entries:
        path, name = entry.path.removeprefix("file:"), _name(entry)
        if _is_side_file(entry, skip):
            yield LogFile(path, 0, Holds.NO_LOGS)
        elif name.startswith((".", "_")) and "=" not in name and (entry.size or entry.is_folder):
            raise InputError(
                f"{path} is hidden from Spark by the {name[0]} that its name starts with. "
                "Rename it; or if it holds no logs, list its name in logs.skip."
            )
        elif entry.is_folder:
            children = store.children(entry.path)
            if "_delta_log" in (names := set(map(_name, children))):
                yield LogFile(path, 0, Holds.DELTA_TABLE)
            else:
                _refuse_other_table(store, entry.path, names)
                yield from _walk(store, children, skip)
        elif entry.size:
            yield LogFile(path, entry.size)


def _delta_table_above(store: Store, found: Iterable[Entry]) -> str | None:
    """A table's folder also holds the files that it has replaced, so read as files its rows are doubled."""
    above = {entry.path[: slash.start()] for entry in found for slash in re.finditer("(?<![:/])/", entry.path)}
    for folder in sorted(above):
        with suppress(OSError, Py4JJavaError, PySparkException):  # We may be allowed to see only the logs.
            names = {name for name in TABLE_FOLDERS if store.find(f"{folder}/{name}")}
            if "_delta_log" in names:
                return folder
            _refuse_other_table(store, folder, names)
    return None


def _partition_of(table: str, entry: Entry) -> LogFile:
    root, folders = table.removeprefix("file:"), entry.path.removeprefix(table)
    if not (entry.is_folder and re.fullmatch(f"({PARTITION.pattern})+", folders)):
        raise InputError(f"The logs lie inside the Delta table {root}. Give that folder, or one of its partitions.")
    return LogFile(root, 0, Holds.DELTA_TABLE, tuple(_partition(folders).items()))


def _partition(folders: str) -> dict[str, str]:
    return {key: unquote(value) for key, value in PARTITION.findall(folders)}


def _refuse_other_table(store: Store, folder: str, names: set[str]) -> None:
    metadata = store.children(f"{folder}/metadata") if "metadata" in names else []
    is_iceberg = any(entry.path.endswith(".metadata.json") for entry in metadata)
    if is_iceberg or ".hoodie" in names:
        raise InputError(
            f"{folder.removeprefix('file:')} is {'an Iceberg' if is_iceberg else 'a Hudi'} table, whose files cannot "
            f'be read one by one. Give that folder with logs.format = "{"iceberg" if is_iceberg else "hudi"}", or its '
            "name as logs.table, on a Spark that has its jars."
        )


def _name(entry: Entry) -> str:
    return entry.path.rpartition("/")[2]


def _is_side_file(entry: Entry, skip: Sequence[str]) -> bool:
    return bool(SIDE_FILE.fullmatch(_name(entry))) or any(fnmatchcase(_name(entry), pattern) for pattern in skip)


def _reason(error: Exception) -> str:
    described = error.java_exception.toString() if isinstance(error, Py4JJavaError) else str(error)
    return described.splitlines()[0].rstrip(".")
