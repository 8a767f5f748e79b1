"""Third-party tables about IPs, from CSV or Parquet. No message quotes a cell, which could be an address."""

import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

import polars as pl
import pyarrow as pa

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.runtime.storage import locate

MAX_BYTES = 512 << 20
MAX_ROWS = 20_000_000
HEAD_LINES = 20  # The header may follow a title.
SEPARATORS = ",\t;|"
HASH_HEADERS = ("ip_hash", "hashed_ip", "hash", "ip_md5", "ip_sha1", "ip_sha256")
NETWORK_HEADERS = ("network", "cidr", "prefix", "subnet", "ip_range", "range", "ip", "ip_address", "address")
ADDRESS_LIKE = r"\d+(\.\d+){3}(/\d+)?|[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*(/\d+)?|[0-9a-f]{32,}"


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
    hashed = _plain(table.columns[positions[0]]) in map(_plain, HASH_HEADERS)
    rows = texts.with_row_index("line", first_line).filter(pl.any_horizontal(pl.col(*wanted).is_not_null()))
    hashed |= rows["address"].head(1).str.contains("^[0-9a-fA-F]{32,}$").any()
    return rows.rename({"address": "ip_hash" if hashed else "network"})


def _read_csv(content: bytes, wanted: Mapping[str, Sequence[str]]) -> tuple[pl.DataFrame, int]:
    """The rows under the header, and the line number of the first. Empty if no line looks like a header or a row."""
    text = content.decode("utf-8-sig", "replace").replace("\r\n", "\n").replace("\r", "\n")
    for number, line in enumerate(text[:65536].split("\n")[:HEAD_LINES]):
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator), [])
            positions = _find_columns(cells, wanted)
            is_row = number == 0 and len(cells) == len(wanted) and re.fullmatch(ADDRESS_LIKE, cells[0].strip().lower())
            if not (positions or is_row):
                continue
            skipped = number + bool(positions)
            headers = [f"unused_{position}" for position in range(len(cells))]
            for position, spellings in zip(positions or range(len(cells)), wanted.values(), strict=True):
                headers[position] = cells[position] if positions else spellings[0]
            body = "".join(text.split("\n", skipped)[skipped:])
            whole = f"{separator.join(map(_plain, headers))}\n{body}".encode()
            return pl.read_csv(whole, separator=separator, infer_schema=False, truncate_ragged_lines=True), skipped + 1
    return pl.DataFrame(), 1


def _find_columns(headers: Sequence[str], wanted: Mapping[str, Sequence[str]]) -> list[int] | None:
    plain = [_plain(header) for header in headers]
    matches = [[plain.index(name) for name in map(_plain, names) if name in plain] for names in wanted.values()]
    return [match[0] for match in matches] if all(matches) else None


def _plain(header: str) -> str:
    return re.sub(r"[\s_\-\"]", "", header.lower())
