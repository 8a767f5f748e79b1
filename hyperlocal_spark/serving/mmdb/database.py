"""Writes the file: the lookup's rows that can be named, over the fallback's networks."""

import hashlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from functools import partial
from itertools import chain
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.runtime import storage
from hyperlocal_spark.runtime.indexing import positions_in
from hyperlocal_spark.runtime.progress import stage
from hyperlocal_spark.runtime.scratch import scratch_folder
from hyperlocal_spark.serving.areas import AREA, CENTRE, SIZE
from hyperlocal_spark.serving.mmdb.encoding import DataSection, Kind, encode, unsigned
from hyperlocal_spark.serving.mmdb.fallback import DATABASE_TYPE, METADATA_MARKER, SEPARATOR, read_fallback
from hyperlocal_spark.serving.mmdb.naming import RECORD_BITS, Naming, find_names
from hyperlocal_spark.serving.mmdb.tree import ANSWER, FALLBACK, NETWORKS, NO_AREA, Tree
from hyperlocal_spark.warehouse import Reader
from hyperlocal_spark.warehouse.snapshots import Snapshot
from hyperlocal_spark.warehouse.tables import LEVELS, LOOKUP

FILE = "hyperlocal.mmdb"
RECORD = ("area_id", "confidence", "radius_m", "source", "expires")
RECORDS_AT_ONCE = 500_000
BYTES_AT_ONCE = 16 << 20
MAX_RADIUS_KM = 1000  # GeoIP2's own largest.


def write_database(
    warehouse: Reader,
    day: date,
    change: Callable[[pa.Table], pa.Table],
    areas: pl.DataFrame,
    naming: Naming,
    earlier: Sequence[Snapshot],
    folder: str,
) -> dict[str, Any]:
    """Returns what the manifest is to say of it."""
    fallback = read_fallback(naming.fallback) if naming.fallback else None
    rows = pl.concat([_narrow(LOOKUP.schema.empty_table()), *warehouse.scan(LOOKUP, day, partial(_read, change))])
    rows = rows.sort("ip_key")
    answers = rows["area_id"].count()
    rows = rows.hstack(find_names(rows["ip_key"], day, naming, earlier)).filter(pl.col("version") > 0).drop("ip_key")
    about = {
        "holds_addresses": True,
        "fallback": naming.fallback and storage.absolute(naming.fallback),
        "expires": rows["expires"].max(),
        "rows": len(rows),
        "answers": rows["area_id"].count(),
        "unnamed": answers - rows["area_id"].count(),
    }
    with stage("Writing the database"), scratch_folder() as scratch, open(scratch / "data", "w+b") as data:
        section = DataSection(data)
        theirs = [fallback.copy_to(section).with_columns(role=FALLBACK)] if fallback else []
        networks = [*theirs, *_add_records(section, rows, areas)]
        tree = Tree.of(
            pl.concat(
                [
                    pl.DataFrame(schema=NETWORKS),
                    *(each.select(*NETWORKS).cast(pl.Schema(NETWORKS)) for each in networks),
                ]
            )
        )
        del rows, networks, theirs  # The tree's levels need the room.
        if tree.nodes + len(SEPARATOR) + data.tell() >= 2**RECORD_BITS:
            raise InputError("The database is past the format's limit of 4 GB of records. Export fewer attributes.")
        data.seek(0)
        metadata = METADATA_MARKER + _metadata(tree.nodes, day, fallback.languages if fallback else [])
        pieces = chain(tree.encoded(), [SEPARATOR], iter(partial(data.read, BYTES_AT_ONCE), b""), [metadata])
        return about | {"nodes": tree.nodes, "files": [_save(folder, pieces) | {"rows": about["rows"]}]}


def _read(change: Callable[[pa.Table], pa.Table], file: ds.Dataset) -> pl.DataFrame:
    batches = file.to_batches(LOOKUP.schema.names)
    tables = chain([LOOKUP.schema.empty_table()], (change(pa.table(batch)) for batch in batches))
    return pl.concat(map(_narrow, tables))


def _narrow(rows: pa.Table) -> pl.DataFrame:
    return pl.DataFrame(rows.select(["ip_key", *RECORD])).cast({pl.String: pl.Categorical})


def _add_records(section: DataSection, rows: pl.DataFrame, areas: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """The rows' networks. Those of one area are taken together, so that equal records are stored once."""
    for some in rows.sort(AREA.to_physical()).iter_slices(RECORDS_AT_ONCE):
        records = some.select(RECORD).unique(maintain_order=True)
        offsets = section.add_all(_encode_records(section, records.cast({pl.Categorical: pl.String}), areas))
        networks = some.join(records.with_columns(offset=offsets), RECORD, nulls_equal=True)
        yield networks.select(
            "version", "first", "length", "offset", role=pl.when(AREA.is_null()).then(NO_AREA).otherwise(ANSWER)
        )


def _encode_records(section: DataSection, records: pl.DataFrame, areas: pl.DataFrame) -> pa.Array:
    of_areas, digits = areas.gather(positions_in(areas["area_id"], records["area_id"])), AREA.str.len_bytes()
    # The point is the area's centre, so the circle must cover the area as well as the answer's own error.
    reach_m = (pl.col(SIZE) / math.pi).sqrt() + records["radius_m"].fill_null(0)
    location = of_areas.select(
        accuracy_radius=(reach_m / 1000).ceil().clip(1, MAX_RADIUS_KM).cast(pl.UInt16), latitude="lat", longitude="lon"
    )
    fields = records.select(
        digits.replace_strict(
            {length: name for name, length in LEVELS.items()}, default=None, return_dtype=pl.String
        ).alias("level"),
        pl.when(digits == LEVELS["block_group"]).then(AREA).alias("geoid"),
        *RECORD,
    ).hstack(of_areas.drop("area_id", SIZE, *CENTRE))
    return section.maps(_arrays(fields) | {"location": section.maps(_arrays(location))})


def _arrays(rows: pl.DataFrame) -> dict[str, pa.Array]:
    return {column.name: column.to_arrow(compat_level=pl.CompatLevel.oldest()) for column in rows}


def _metadata(nodes: int, day: date, languages: list[str]) -> bytes:
    return encode(
        {
            "binary_format_major_version": unsigned(Kind.UINT16, 2),
            "binary_format_minor_version": unsigned(Kind.UINT16, 0),
            "build_epoch": unsigned(Kind.UINT64, int(time.time())),
            "database_type": DATABASE_TYPE,
            "description": {"en": f"US Census areas of networks, as of {day}"},
            "ip_version": unsigned(Kind.UINT16, 6),
            "languages": languages or ["en"],
            "node_count": unsigned(Kind.UINT32, nodes),
            "record_size": unsigned(Kind.UINT16, RECORD_BITS),
        }
    )


def _save(folder: str, pieces: Iterator[bytes]) -> dict[str, Any]:
    """The folder is closed to other users before any address is in it."""
    file_system, path = storage.locate(folder)
    if storage.has_folders(file_system):
        file_system.create_dir(path)
        storage.make_private(folder)
    digest = hashlib.sha256()
    with file_system.open_output_stream(f"{path}/{FILE}") as stream:
        storage.make_private(f"{folder}/{FILE}")
        for piece in pieces:
            digest.update(piece)
            stream.write(piece)
        return {"name": FILE, "bytes": stream.tell(), "sha256": digest.hexdigest()}
