"""Looks at the start of every file, and groups the files that can be read alike."""

import codecs
import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession
from pyspark.sql.types import StructType

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.ingest.formats import delimited, json_lines
from hyperlocal_spark.ingest.formats.advice import shown
from hyperlocal_spark.ingest.formats.consent_columns import has_telling_name
from hyperlocal_spark.ingest.formats.delimited import Delimited
from hyperlocal_spark.ingest.formats.fields import header_names, plain
from hyperlocal_spark.ingest.formats.files import COMPRESSED, LogFile, as_uri
from hyperlocal_spark.ingest.formats.json_lines import JsonLines
from hyperlocal_spark.ingest.formats.lines import MAX_LINE_BYTES
from hyperlocal_spark.ingest.formats.reading import damaged
from hyperlocal_spark.ingest.formats.tables import Typed, parquet_layout, spark_layout
from hyperlocal_spark.runtime.jvm import HadoopFiles
from hyperlocal_spark.settings.logs import Source

Layout = Typed | Delimited | JsonLines

SAMPLE_LINES = 1000  # Over all of a source's files.
MIN_LINES_A_FILE = 4
USUAL_LINE_BYTES = 1024
THREADS = 8  # An object store answers slowly, and in parallel.
NOT_JSON_LINES = re.compile(rb"\s*\[\s*\{|\s*\{\s*\n")  # An array, or an indented object.
BLOCK_CODECS, MAX_EMPTY_BYTES = (".snappy", ".lz4"), 16  # Hadoop reads another program's framing of these as empty.
NOT_TEXT = {
    b"\x1f\x8b": "is gzip data. End its name in .gz",
    b"\x28\xb5\x2f\xfd": "is zstd data. End its name in .zst",
    b"PK\x03\x04": "is a zip archive or a spreadsheet. Unpack it, or save it as CSV",
}
TYPED = {"parquet": rb"PAR1", "orc": rb"ORC[^A-Za-z_,;| -]", "avro": rb"Obj\x01"}  # How their files begin.


@dataclass(frozen=True)
class Group:
    """Files that one scan can read."""

    layout: Layout
    base: str = ""  # The folder above the partition folders.
    partition_keys: tuple[str, ...] = ()
    files: list[LogFile] = field(default_factory=list, compare=False)


def group_files(spark: SparkSession, files: Sequence[LogFile], source: Source) -> list[Group]:
    store = HadoopFiles(spark)
    lines_a_file = max(MIN_LINES_A_FILE, SAMPLE_LINES // max(len(files), 1))

    def look_at(file: LogFile) -> Layout | None:
        try:
            is_named = source.format == "parquet" or file.path.endswith(".parquet")
            head, lines = (b"PAR1", []) if is_named else _first_lines(store, file, lines_a_file)
            if (kind := _typed_format(head)) == "parquet":
                return _without_twins(parquet_layout(store, file), file, source)
            if kind or source.format in TYPED:
                return spark_layout(spark, kind or source.format, file)
            return _text_layout(file, head, lines, source, lines_a_file)
        except Py4JJavaError, PySparkException:
            raise damaged(file.path) from None

    groups: dict[Group, Group] = {}
    with ThreadPoolExecutor(THREADS) as threads:
        for file, layout in zip(files, threads.map(look_at, files), strict=True):
            if layout is None:
                continue
            base, partition = file.partitioning
            alone = Group(layout, base, tuple(partition))
            group = groups.setdefault(alone, alone)
            group.files.append(file)
            if group is not alone and not isinstance(group.layout, Typed):
                group.layout.absorb(layout)  # type: ignore[arg-type]
    return list(groups)


def _without_twins(layout: Typed, file: LogFile, source: Source) -> Typed:
    """Spark cannot tell `ua` from `UA`, and refuses a schema with both."""
    counts, needed = Counter(name.lower() for name in layout.schema.names), dict(header_names(source))
    twins = [name for name in layout.schema.names if counts[name.lower()] > 1]
    if wanted := [name for name in twins if plain(name) in needed or has_telling_name((name,))]:
        raise InputError(f"{file.path} has two columns named {shown(wanted[0])}. Rename or remove one.")
    return Typed(layout.format, StructType([column for column in layout.schema if column.name not in twins]))


def _typed_format(head: bytes) -> str | None:
    return next((name for name, start in TYPED.items() if re.match(start, head)), None)


def _text_layout(file: LogFile, head: bytes, lines: list[bytes], source: Source, count: int) -> Layout | None:
    """None for a file that holds only blank lines."""
    for magic, problem in NOT_TEXT.items():
        if head.startswith(magic):
            twice = "is compressed twice. Unpack it once"
            raise InputError(f"{file.path} {twice if file.path.endswith(COMPRESSED) else problem}.")
    if b"\0" in head[:64]:
        raise InputError(
            f"{file.path} is not UTF-8 text, Parquet, ORC or Avro. Convert it, give Spark's logs.format and "
            "logs.options for it, or if it holds no logs, list its name in logs.skip."
        )
    if not head and file.path.endswith(BLOCK_CODECS) and file.size > MAX_EMPTY_BYTES:
        raise InputError(f"{file.path} is not in Hadoop's framing of that codec. Compress it as .gz or .zst.")
    if not head.strip():
        return None
    if NOT_JSON_LINES.match(head):
        raise InputError(f"{file.path} is JSON, but not one object to a line. Convert it, as `jq -c` does.")
    if not lines:
        raise InputError(
            f"The first line of {file.path} is over the limit of {MAX_LINE_BYTES >> 20} MB. Write a record to a line."
        )
    looks_like_json = head.lstrip().startswith((b"{", b"[[")) or any(
        map(json_lines.parse_objects, lines[:MIN_LINES_A_FILE])
    )
    if source.format in ("json", "openrtb") or (source.format == "auto" and looks_like_json):
        return json_lines.find_layout(lines[:count], source)
    return delimited.find_layout(lines, source, count)


def _first_lines(store: HadoopFiles, file: LogFile, count: int) -> tuple[bytes, list[bytes]]:
    """The start of the file, and the whole lines in it that are not blank."""
    for size in (count * USUAL_LINE_BYTES, 64 * 1024, 2 * MAX_LINE_BYTES):
        head = store.head(as_uri(file.path), size)
        is_whole = len(head) < size
        head = head.removeprefix(codecs.BOM_UTF8)
        lines = [line for line in head.splitlines()[: None if is_whole else -1] if line.strip()]
        if is_whole or len(lines) >= MIN_LINES_A_FILE or _typed_format(head):
            break
    return head, [line for line in lines if len(line) <= MAX_LINE_BYTES]
