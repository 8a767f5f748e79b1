"""Writes a day's rows as a table's Parquet files. They are no part of it until a Delta commit names them."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow.fs import FileSystem

from hyperlocal_spark.runtime import storage
from hyperlocal_spark.warehouse.tables import Table

SELDOM_REPEATING = ("ip_key", "prefix_key", "node_id", "src", "dst", "seen_at", "min_iat", "lat", "lon")


@dataclass(frozen=True)
class DayWriter:
    file_system: FileSystem
    folder: str
    table: Table
    day: date

    def write(self, chunks: Iterable[pa.Table]) -> list[str]:
        """One file for each partition that has rows. Returns their paths within the table's folder."""
        schema = pa.schema(column for column in self.table.schema if column.name not in self.table.partitions)
        name, writers = f"part-{uuid.uuid4()}.parquet", {}
        with ExitStack() as open_files:
            for partition, rows in (part for chunk in chunks if len(chunk) for part in self._partitioned(chunk)):
                if partition not in writers:
                    writers[partition] = open_files.enter_context(self._open(partition, name, schema))
                writers[partition].write_table(rows.select(schema.names).cast(schema))
        return [f"{partition}/{name}" for partition in writers]

    def _partitioned(self, rows: pa.Table) -> Iterator[tuple[str, pa.Table]]:
        if self.table.partitions == ("day",):
            yield f"day={self.day}", rows
            return
        _, column = self.table.partitions
        for value in rows[column].unique():
            yield f"day={self.day}/{column}={value.as_py().isoformat()}", rows.filter(pc.equal(rows[column], value))

    def _open(self, partition: str, name: str, schema: pa.Schema) -> pq.ParquetWriter:
        if storage.has_folders(self.file_system):
            self.file_system.create_dir(f"{self.folder}/{partition}")
        paths = (f"{each.name}.list.element" if pa.types.is_list(each.type) else each.name for each in schema)
        repeating = [path for path in paths if path not in SELDOM_REPEATING]
        # Rows are in order of hashed keys, so no statistics would let a reader skip any.
        options = {"use_dictionary": repeating, "write_statistics": False}
        return pq.ParquetWriter(f"{self.folder}/{partition}/{name}", schema, self.file_system, **options)
