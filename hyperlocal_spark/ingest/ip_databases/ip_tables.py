"""Third-party tables about IPs, from CSV or Parquet. No message quotes a cell, which could be an address."""

import csv
import io
import tarfile
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

import polars as pl
import pyarrow as pa

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.ingest.formats.fields import plain
from hyperlocal_spark.ingest.formats.headers import MAX_TITLE_LINES, SEPARATORS, cells_of, find_header
from hyperlocal_spark.runtime.storage import locate

MAX_BYTES = 512 << 20
MAX_ROWS = 20_000_000
HASH_HEADERS = ("ip_hash", "hashed_ip", "hash", "ip_md5", "ip_sha1", "ip_sha256")
NETWORK_HEADERS = ("network", "cidr", "prefix", "subnet", "ip_range", "range", "ip", "ip_address", "address")


def file_name(path: str | Path) -> str:
    return PurePosixPath(path).name


def read_content(path: str | Path) -> bytes:
    """The file's bytes, decompressed if its name says so."""
    try:
        files, inner = locate(path)
        with files.open_input_stream(inner) as stream:
            content = b"" if (files.get_file_info(inner).size or 0) > MAX_BYTES else stream.read(MAX_BYTES)
            too_big = bool(stream.read(1))
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path}: {error}. Give the path or URI of one whole file.") from None
    if too_big:
        raise InputError(f"{file_name(path)} is over the limit of {MAX_BYTES >> 20} MB. Keep only the US's rows.")
    return content


def read_parts(path: str | Path) -> list[tuple[str, bytes]]:
    """The file by name; or if it is an archive, such as MaxMind ships, the databases in it."""
    name, content = file_name(path), read_content(path)
    try:
        if name.lower().endswith(".zip"):
            with zipfile.ZipFile(io.BytesIO(content)) as zipped:
                members = {each.filename: each.file_size for each in zipped.infolist()}
                return [(file_name(each), zipped.read(each)) for each in _databases(members, name)]
        if name.lower().endswith((".tar", ".tar.gz")):
            with tarfile.open(fileobj=io.BytesIO(content)) as tar:
                members = {each.name: each.size for each in tar if each.isfile()}
                return [(file_name(each), tar.extractfile(each).read()) for each in _databases(members, name)]  # type: ignore[union-attr]
    except zipfile.BadZipFile, tarfile.TarError, zlib.error:
        raise InputError(f"{name} is not a whole archive. Fetch it again.") from None
    return [(name, content)]


def _databases(sizes: Mapping[str, int], archive: str) -> list[str]:
    names = [name for name in sizes if name.lower().endswith((".csv", ".mmdb")) and not file_name(name).startswith(".")]
    if not names:
        raise InputError(f"{archive} holds no .csv or .mmdb file. Give the database itself.")
    if sum(sizes[name] for name in names) > MAX_BYTES:
        raise InputError(f"{archive} is over the limit of {MAX_BYTES >> 20} MB. Keep only the US's rows.")
    return sorted(names)


def read_ip_table(content: bytes, name: str, columns: Mapping[str, Sequence[str]]) -> pl.DataFrame:
    """The rows that are not blank, as trimmed text: `line`, `network` or `ip_hash`, and each of `columns`.

    `columns` gives the headers that each may have. With no header, they follow the address in their order.
    """
    wanted = {"address": (*NETWORK_HEADERS, *HASH_HEADERS), **columns}
    try:
        table, first_line = (pl.read_parquet(content), 1) if content[:4] == b"PAR1" else _read_csv(content, wanted)
        positions = _find_columns(table.columns, wanted)
        if positions is None:
            raise InputError(
                f"{name} lacks the columns network (or ip_hash) and {', '.join(columns)}. "
                "Give them those headers, in a UTF-8 CSV or a Parquet file."
            )
        texts = table.select(
            pl.nth(position).cast(pl.String).str.strip_chars().replace("", None).alias(column)
            for column, position in zip(wanted, positions, strict=True)
        )
    except pl.exceptions.PolarsError, csv.Error:
        raise InputError(f"{name} is cut short or malformed. Check its quotes, or save it again.") from None
    if texts.height > MAX_ROWS:
        raise InputError(f"{name} is over the limit of {MAX_ROWS:,} rows. Keep only the US's rows.")
    hashed = plain(table.columns[positions[0]]) in map(plain, HASH_HEADERS)
    rows = texts.with_row_index("line", first_line).filter(pl.any_horizontal(pl.col(*wanted).is_not_null()))
    # Files that were joined end to end repeat their header.
    rows = rows.remove(pl.col("address").str.to_lowercase().str.strip_chars("\ufeff").is_in(wanted["address"]))
    hashed |= rows["address"].head(1).str.contains("^[0-9a-fA-F]{32,}$").any()
    return rows.rename({"address": "ip_hash" if hashed else "network"})


def _read_csv(content: bytes, wanted: Mapping[str, Sequence[str]]) -> tuple[pl.DataFrame, int]:
    """The rows under the header, and the line number of the first. Empty if it lacks the columns."""
    text = io.StringIO(content.decode("utf-8-sig", "replace"), newline=None).read()
    lines = text.split("\n", MAX_TITLE_LINES)
    names = frozenset((plain(name), column) for column, spellings in wanted.items() for name in spellings)
    separator, skipped = find_header(lines[:MAX_TITLE_LINES], SEPARATORS, names, tuple(wanted))
    cells = cells_of(lines[max(skipped - 1, 0)], separator)
    if not skipped and len(cells) == len(wanted):
        cells = [spellings[0] for spellings in wanted.values()]
    if "\0" in lines[0] or not _find_columns(cells, wanted):
        return pl.DataFrame(), 1
    header = [plain(cell) or "unused" for cell in cells]
    whole = "\n".join([separator.join(header), *lines[skipped:]]).encode()
    return pl.read_csv(whole, separator=separator, infer_schema=False, truncate_ragged_lines=True), skipped + 1


def _find_columns(headers: Sequence[str], wanted: Mapping[str, Sequence[str]]) -> list[int] | None:
    names = [plain(header) for header in headers]
    matches = [[names.index(name) for name in map(plain, spellings) if name in names] for spellings in wanted.values()]
    return [match[0] for match in matches] if all(matches) else None
