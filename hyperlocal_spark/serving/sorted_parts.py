"""A lookup as files in order of key. Its rows are read once and cut by key, and then each part is sorted alone."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyarrow.fs import FileSystem
from xxhash import xxh3_128

from hyperlocal_spark.lookup.index import write_index
from hyperlocal_spark.serving.areas import SIZE, with_areas
from hyperlocal_spark.serving.spreadsheets import as_plain_text
from hyperlocal_spark.warehouse.tables import LOOKUP

WRITERS = {"parquet": pq.write_table, "csv": pyarrow.csv.write_csv}


@dataclass(frozen=True)
class SortedParts:
    file_system: FileSystem
    folder: str
    count: int
    file_format: str
    areas: pl.DataFrame

    @property
    def schema(self) -> pa.Schema:
        return self._described(LOOKUP.schema.empty_table()).schema

    @contextmanager
    def cutting(self) -> Iterator[None]:
        for part in range(self.count):
            self.file_system.create_dir(f"{self.folder}/_cut/{part}")
        yield
        self.file_system.delete_dir(f"{self.folder}/_cut")

    def cut(self, file: ds.Dataset, change: Callable[[pa.Table], pa.Table]) -> None:
        """Keys are uniform, so equal ranges of them make equal parts. A second attempt replaces the first."""
        rows, name = change(file.to_table(LOOKUP.schema.names)), file.files[0].rpartition("/")[2]
        parts = ((rows["ip_key"].to_numpy() >> 32) + 2**31) * self.count >> 32
        ordered, ends = rows.take(np.argsort(parts, kind="stable")), np.cumsum(np.bincount(parts))
        for part, (start, end) in enumerate(pairwise([0, *ends])):
            pq.write_table(ordered[start:end], f"{self.folder}/_cut/{part}/{name}", filesystem=self.file_system)

    def write(self, part: int) -> tuple[dict[str, Any], int, date | None]:
        """The file's entry in the manifest, how many of its rows give an area, and when the last expires."""
        cut = ds.dataset(f"{self.folder}/_cut/{part}", LOOKUP.schema, filesystem=self.file_system)
        rows, sink = cut.to_table().sort_by("ip_key"), pa.BufferOutputStream()
        WRITERS[self.file_format](self._described(rows), sink)
        entry = self._save(f"lookup-{part:05}.{self.file_format}", sink.getvalue()) | {"rows": len(rows)}
        entry["index"] = self._save(f"index-{part:05}.arrow", write_index(rows))
        return entry, len(rows) - rows["area_id"].null_count, pc.max(rows["expires"]).as_py()

    def write_areas(self) -> dict[str, Any]:
        """For `Lookup.attributes`."""
        areas, sink = _as_arrow(self.areas.drop(SIZE)), pa.BufferOutputStream()
        with pa.ipc.new_file(sink, areas.schema) as writer:
            writer.write_table(areas)
        return self._save("areas.arrow", sink.getvalue())

    def _described(self, rows: pa.Table) -> pa.Table:
        areas = as_plain_text(self.areas) if self.file_format == "csv" else self.areas
        added = _as_arrow(with_areas(pl.DataFrame(rows.select(["area_id"])), areas).drop("area_id"))
        return pa.table([*rows.columns, *added.columns], [*rows.column_names, *added.column_names])

    def _save(self, name: str, content: pa.Buffer) -> dict[str, Any]:
        with self.file_system.open_output_stream(f"{self.folder}/{name}") as stream:
            stream.write(content)
        digests = {"sha256": hashlib.sha256(content).hexdigest(), "xxh3": xxh3_128(content).hexdigest()}
        return {"name": name, "bytes": len(content), **digests}


def _as_arrow(rows: pl.DataFrame) -> pa.Table:
    table = rows.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
    return table.cast(
        pa.schema(each.with_type(pa.string()) if each.type == pa.large_string() else each for each in table.schema)
    )
