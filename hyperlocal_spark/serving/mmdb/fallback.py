"""The user's present database, whose records fill the networks that we have no answer for.

Its data section is copied whole, so that every value keeps its type and every pointer its target.
"""

import io
from dataclasses import dataclass

import maxminddb
import polars as pl

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.ingest.ip_databases.ip_tables import file_name, read_parts
from hyperlocal_spark.ingest.ip_databases.mmdb import list_networks
from hyperlocal_spark.serving.mmdb.encoding import LENGTH_STEPS, POINTER_STEPS, DataSection, Kind, control, encode

DATABASE_TYPE = "Hyperlocal-City"  # GeoIP2's readers give `city()` for a type with that word in it.
METADATA_MARKER = b"\xab\xcd\xefMaxMind.com"
SEPARATOR = bytes(16)  # Between the tree and the data.
SOURCE, MARK = "source", "fallback"


@dataclass(frozen=True)
class Fallback:
    networks: pl.DataFrame  # `version`, `first`, `length`, and the `offset` of the record.
    data: bytes
    languages: list[str]

    def copy_to(self, section: DataSection) -> pl.DataFrame:
        """Into an empty section. Returns the networks, with the offsets of their records as marked."""
        section.add(self.data)
        mark = section.shared(SOURCE) + section.shared(MARK)
        offsets = self.networks["offset"].unique(maintain_order=True)
        try:
            marked = [section.add(self._marked(offset, mark)) for offset in offsets]
        except IndexError, ValueError:
            raise InputError("--fallback is damaged, or its records are not maps. Give a GeoIP database.") from None
        return self.networks.with_columns(pl.col("offset").replace_strict(offsets, pl.Series(marked, dtype=pl.Int64)))

    def _marked(self, offset: int, mark: bytes) -> bytes:
        kind, size, position = self._head(self._target(offset))
        if kind != Kind.MAP:
            raise ValueError(kind)
        pairs, source = [mark], encode(SOURCE)
        for _ in range(size):
            start, position = position, self._end(self._end(position))
            if not self.data.startswith(source, self._target(start)):
                pairs.append(self.data[start:position])
        return control(Kind.MAP, len(pairs)) + b"".join(pairs)

    def _head(self, position: int) -> tuple[int, int, int]:
        """A value's kind; its size, or a pointer's target; and where what follows begins."""
        kind, size = divmod(self.data[position], 32)
        position += 1
        if kind == Kind.POINTER:
            steps, high = divmod(size, 8)
            end = position + steps + 1
            low = int.from_bytes(self.data[position:end])
            return kind, low if steps == 3 else (high << 8 * (steps + 1) | low) + POINTER_STEPS[steps], end
        if not kind:
            kind, position = Kind.MAP + self.data[position], position + 1
        if (extra := size - 28) > 0:
            return (
                kind,
                LENGTH_STEPS[extra - 1] + int.from_bytes(self.data[position : position + extra]),
                position + extra,
            )
        return kind, size, position

    def _target(self, position: int) -> int:
        kind, target, _ = self._head(position)
        return target if kind == Kind.POINTER else position

    def _end(self, position: int) -> int:
        values = 1
        while values:
            kind, size, position = self._head(position)
            values += {Kind.MAP: 2 * size, Kind.ARRAY: size}.get(kind, 0) - 1  # type: ignore[call-overload]
            position += 0 if kind in (Kind.POINTER, Kind.MAP, Kind.ARRAY, Kind.BOOLEAN) else size
        return position


def read_fallback(path: str) -> Fallback:
    (_, content), *_ = read_parts(path)
    try:
        about = maxminddb.open_database(io.BytesIO(content), maxminddb.MODE_FD).metadata()
        networks = list_networks(content, about)
    except maxminddb.InvalidDatabaseError, ValueError:
        raise InputError(f"{file_name(path)} is not a whole MaxMind database. Fetch or unpack it again.") from None
    if about.database_type == DATABASE_TYPE:
        raise InputError(
            "--fallback is one of our own exports, and would bring back what has expired or was forgotten."
        )
    offset = pl.col("record").cast(pl.Int64) - about.node_count - len(SEPARATOR)
    data = content[about.search_tree_size + len(SEPARATOR) : content.rindex(METADATA_MARKER)]
    return Fallback(networks.select("version", "first", "length", offset=offset), data, about.languages)
