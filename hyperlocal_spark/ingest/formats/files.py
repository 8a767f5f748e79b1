"""Lists log files through Hadoop, so that any file system that Spark reads will do."""

import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.runtime.jvm import java_class
from hyperlocal_spark.runtime.storage import absolute

DATE = re.compile(r"\{date(?::([^}]*))?\}")
PARTITIONS = re.compile(r"(?:/[^/=]+=[^/]*)+(?=/[^/]*$)")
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


class Files:
    def __init__(self, spark: SparkSession) -> None:
        self.conf = spark._jsparkSession.sessionState().newHadoopConf()

    def under(self, pattern: str) -> Iterator[LogFile]:
        """The files and Delta tables in a file, folder or glob, by name. Hidden and empty files are left out."""
        try:
            path = hadoop_path(pattern)
            system = path.getFileSystem(self.conf)
            # A name that exists is taken as it is, even if it looks like a glob.
            if system.exists(path):
                yield from self._walk(system, system.getFileStatus(path))
            else:
                yield from self._walk_visible(system, _by_name(system.globStatus(path)))
        except (Py4JJavaError, PySparkException) as error:
            raise InputError(f"Cannot list {pattern}: {_reason(error)}. Check the path and your access.") from None

    def head(self, file: LogFile, size: int) -> bytes:
        """The first bytes, decompressed as Spark will."""
        streams = java_class("org.apache.spark.sql.execution.datasources.CodecStreams")
        with closing(streams.createInputStreamWithCloseResource(self.conf, hadoop_path(file.path))) as stream:
            return bytes(stream.readNBytes(size))

    def _walk(self, system: Any, status: Any) -> Iterator[LogFile]:
        path = status.getPath()
        if not status.isDirectory():
            if size := status.getLen():
                yield LogFile(_shown(path), size)
            return
        children = _by_name(system.listStatus(path))
        if "_delta_log" in dict(children):
            yield LogFile(_shown(path), 0, is_delta_table=True)
        else:
            yield from self._walk_visible(system, children)

    def _walk_visible(self, system: Any, statuses: list[tuple[str, Any]]) -> Iterator[LogFile]:
        for name, status in statuses:
            if not (name.startswith((".", "_")) and "=" not in name) and not name.endswith("._COPYING_"):
                yield from self._walk(system, status)


def hadoop_path(path: str) -> Any:
    return java_class("org.apache.hadoop.fs.Path")(path if "://" in path else f"file:{path}")


def _by_name(statuses: Any) -> list[tuple[str, Any]]:
    listed = [] if statuses is None else [statuses[index] for index in range(len(statuses))]
    return sorted(((status.getPath().getName(), status) for status in listed), key=lambda named: named[0])


def _shown(path: Any) -> str:
    return path.toString().removeprefix("file:")


def _reason(error: Exception) -> str:
    described = error.java_exception.toString() if isinstance(error, Py4JJavaError) else str(error)
    return described.splitlines()[0].rstrip(".")
