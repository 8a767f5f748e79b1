"""Lists log files through Hadoop, so that any file system that Spark reads will do."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.runtime.jvm import Entry, HadoopFiles
from hyperlocal_spark.runtime.storage import absolute

DATE = re.compile(r"\{date(?::([^}]*))?\}")
PARTITIONS = re.compile(r"(?:/[^/=]+=[^/]*)+(?=/[^/]*$)")
TABLE_FOLDERS = ("_delta_log", ".hoodie", "metadata")
COMPRESSED = (".gz", ".gzip", ".zst", ".zstd", ".bz2")


@dataclass(frozen=True)
class LogFile:
    path: str
    size: int
    is_delta_table: bool = False

    @property
    def partitioning(self) -> tuple[str, tuple[str, ...]]:
        """The folder above the `key=value` folders that hold the file, and their keys."""
        folders = PARTITIONS.search(self.path)
        return (self.path[: folders.start()], tuple(re.findall("/([^=]+)=[^/]*", folders[0]))) if folders else ("", ())


def path_for(template: str, day: date | None) -> str:
    """Fills in `{date}`. With no day, it matches any."""
    return absolute(DATE.sub(lambda date: _format(day, date[1] or "%Y-%m-%d"), template))


def _format(day: date | None, pattern: str) -> str:
    return day.strftime(pattern) if day else re.sub("%-?.", "*", pattern)


def list_files(store: HadoopFiles, pattern: str) -> list[LogFile]:
    """The files and Delta tables in a file, folder or glob, by name. Hidden and empty files are left out."""
    try:
        # A name that exists is taken as it is, even if it looks like a glob.
        exact = store.find(as_uri(pattern))
        found = [exact] if exact else list(filter(_is_visible, store.glob(as_uri(pattern))))
        _refuse_part_of_table(store, found)
        return list(_walk(store, found))
    except (Py4JJavaError, PySparkException) as error:
        raise InputError(f"Cannot list {pattern}: {_reason(error)}. Check the path and your access.") from None


def as_uri(path: str) -> str:
    return path if "://" in path else f"file:{path}"


def _walk(store: HadoopFiles, entries: Iterable[Entry]) -> Iterator[LogFile]:
    for entry in entries:
        path, children = entry.path.removeprefix("file:"), store.children(entry.path) if entry.is_folder else []
        if any(child.path.endswith("/_delta_log") for child in children):
            yield LogFile(path, 0, is_delta_table=True)
        elif entry.is_folder:
            _refuse_other_table(store, entry.path, {child.path.rpartition("/")[2] for child in children})
            yield from _walk(store, filter(_is_visible, children))
        elif entry.size:
            yield LogFile(path, entry.size)


def _refuse_part_of_table(store: HadoopFiles, found: Iterable[Entry]) -> None:
    """A table's folder also holds the files that it has replaced, so read as files its rows are doubled."""
    above = {entry.path[: slash.start()] for entry in found for slash in re.finditer("(?<![:/])/", entry.path)}
    for folder in sorted(above):
        with suppress(Py4JJavaError, PySparkException):  # We may be allowed to see only the logs.
            names = {name for name in TABLE_FOLDERS if store.find(f"{folder}/{name}")}
            if "_delta_log" in names:
                table = folder.removeprefix("file:")
                raise InputError(
                    f"The logs lie inside the Delta table {table}. Give that folder; the day is found in it."
                )
            _refuse_other_table(store, folder, names)


def _refuse_other_table(store: HadoopFiles, folder: str, names: set[str]) -> None:
    metadata = store.children(f"{folder}/metadata") if "metadata" in names else []
    is_iceberg = any(entry.path.endswith(".metadata.json") for entry in metadata)
    if is_iceberg or ".hoodie" in names:
        raise InputError(
            f"{folder.removeprefix('file:')} is {'an Iceberg' if is_iceberg else 'a Hudi'} table, whose files cannot "
            "be read one by one. Export the day's rows as Parquet."
        )


def _is_visible(entry: Entry) -> bool:
    name = entry.path.rpartition("/")[2]
    return not (name.startswith((".", "_")) and "=" not in name) and not name.endswith("._COPYING_")


def _reason(error: Exception) -> str:
    described = error.java_exception.toString() if isinstance(error, Py4JJavaError) else str(error)
    return described.splitlines()[0].rstrip(".")
