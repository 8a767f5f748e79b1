"""One Delta table on storage, handled by `deltalake` with no JVM."""

import time
import uuid
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import PurePosixPath
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake
from deltalake.transaction import AddAction, RemoveAction
from pyarrow.fs import FileSystem

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.runtime import storage
from hyperlocal_spark.runtime.spreading import spread
from hyperlocal_spark.warehouse.day_files import DayWriter
from hyperlocal_spark.warehouse.tables import FORMAT, Table

THREADS = 16  # An object store answers slowly, and in parallel.
LOG = "_delta_log"
FORMAT_PROPERTY = "hyperlocal.format"
PROPERTIES = {
    FORMAT_PROPERTY: str(FORMAT),
    "delta.dataSkippingNumIndexedCols": "0",  # Statistics would copy keys and coordinates into the log.
    "delta.enableExpiredLogCleanup": "false",  # Only we know which version `days` still names.
    "delta.checkpointInterval": "100",
}


def partition_of(file: str) -> dict[str, str]:
    return dict(folder.split("=") for folder in file.split("/")[:-1])


@dataclass(frozen=True)
class StoredTable:
    table: Table
    uri: str

    def exists(self) -> bool:
        try:
            return any(entry.extension == "json" for entry in storage.list_folder(f"{self.uri}/{LOG}"))
        except OSError as error:
            raise InputError(f"Cannot read {self.uri}: {error}. Check --warehouse and your access to it.") from None

    def open(self, version: int | None = None) -> DeltaTable:
        opened = DeltaTable(self.uri, version, self._options)
        written_as = opened.metadata().configuration.get(FORMAT_PROPERTY)
        if written_as is None:
            raise InputError(f"{self.uri} is not one of Hyperlocal's tables. Give --warehouse a folder of its own.")
        if int(written_as) > FORMAT:
            raise InputError(
                f"{self.uri} has format {written_as}, and this Hyperlocal reads up to {FORMAT}. Upgrade Hyperlocal."
            )
        return opened

    def require_own_folder(self) -> None:
        """Sweeping would delete whatever else the folder held."""
        if not self.exists() and any(entry.base_name != LOG for entry in storage.list_folder(self.uri)):
            raise InputError(f"{self.uri} already holds other files. Give --warehouse a folder of its own.")

    def create(self, schema: pa.Schema | None = None) -> None:
        self.require_own_folder()
        if not self.exists():
            DeltaTable.create(
                self.uri,
                schema or self.table.stored_schema,
                partition_by=list(self.table.partitions),
                configuration=PROPERTIES,
                storage_options=self._options,
                raise_if_key_not_exists=False,
            )

    def version(self) -> int:
        return self.open().version()

    def files(self, version: int | None = None, day: date | None = None) -> list[str]:
        """The data files' paths within the table's folder."""
        paths = (unquote(path) for path in self.open(version).get_add_actions()["path"].to_pylist())
        return sorted(path for path in paths if day is None or path.startswith(f"day={day}/"))

    @cached_property
    def _located(self) -> tuple[FileSystem, str]:
        """Kept, so that it reaches the executors, which do not know the store's settings."""
        return storage.locate(self.uri)

    def scan[Result](self, files: Sequence[str], work: Callable[[ds.Dataset], Result]) -> list[Result]:
        """What `work` makes of each file."""
        return spread(work, [self.dataset([file]) for file in files])

    def dataset(self, files: Sequence[str], schema: pa.Schema | None = None) -> ds.Dataset:
        file_system, folder = self._located
        schema = schema or self.table.stored_schema
        return ds.dataset(
            [f"{folder}/{file}" for file in files],
            schema,
            format="parquet",
            filesystem=file_system,
            partitioning=ds.partitioning(pa.schema(map(schema.field, self.table.partitions)), flavor="hive"),
            partition_base_dir=folder,
        )

    def read(self) -> pa.Table:
        """All of a small table; nothing if it was never made."""
        return self.dataset(self.files() if self.exists() else []).to_table()

    def replace(self, rows: pa.Table) -> None:
        write_deltalake(self.open(), rows, mode="overwrite", schema_mode="overwrite")

    def day_writer(self, day: date) -> DayWriter:
        return DayWriter(*self._located, self.table, day)

    def delete(self, partitions: str) -> None:
        """Drops whole partitions, given as SQL. Their files stay until the next sweep."""
        self.open().delete(partitions)

    def rewrite_without(self, files: Sequence[str], doomed: pc.Expression) -> list[str]:
        """Each file, or if it has such rows a new one without them. A Delta DELETE would quote the keys in its log."""
        return spread(lambda each: self._rewrite(*each, doomed), [(file, self.dataset([file])) for file in files])

    def _rewrite(self, file: str, rows: ds.Dataset, doomed: pc.Expression) -> str:
        if not rows.count_rows(filter=doomed):
            return file
        file_system, folder = self._located
        schema = pa.schema(column for column in self.table.schema if column.name not in self.table.partitions)
        rewritten = str(PurePosixPath(file).with_name(f"part-{uuid.uuid4()}.parquet"))
        with pq.ParquetWriter(f"{folder}/{rewritten}", schema, filesystem=file_system) as output:
            for batch in rows.to_batches(schema.names, filter=~doomed):
                output.write_batch(batch)
        return rewritten

    def exchange_files(self, old: Collection[str], new: Collection[str]) -> None:
        """One commit that names `new`, which are already in the table's folder, in place of `old`."""
        file_system, folder = self._located
        now_ms = int(time.time() * 1000)
        actions: list[AddAction | RemoveAction] = [RemoveAction(file, True, now_ms) for file in {*old} - {*new}]
        added = sorted({*new} - {*old})
        with ThreadPoolExecutor(THREADS) as threads:
            found = threads.map(file_system.get_file_info, (f"{folder}/{file}" for file in added))
        for file, entry in zip(added, found, strict=True):
            actions.append(AddAction(file, entry.size, partition_of(file), now_ms, True, "{}"))
        if actions:
            current = self.open()
            current.create_write_transaction(actions, "append", current.schema(), list(self.table.partitions))

    def has_files(self, files: Collection[str]) -> bool:
        file_system, folder = self._located
        return all(entry.is_file for entry in file_system.get_file_info([f"{folder}/{file}" for file in files]))

    def sweep_data(self, keep: Collection[str]) -> None:
        """Deletes every other file: Delta's own vacuum spares hidden and temporary ones."""
        file_system, folder = self._located
        kept = {*keep, *(str(parent) for file in keep for parent in PurePosixPath(file).parents)}
        for entry in reversed(storage.list_folder(self.uri, recursive=True)):  # A folder's files come before it.
            name = PurePosixPath(entry.path).relative_to(folder)
            if name.parts[0] != LOG and str(name) not in kept:
                (file_system.delete_file if entry.is_file else file_system.delete_dir)(entry.path)

    def sweep_log(self) -> None:
        """Leaves a checkpoint of the current version and no trace of the others."""
        current = self.open()
        prefix = f"{current.version():020}"
        needed = (f"{prefix}.json", f"{prefix}.checkpoint.parquet", "_last_checkpoint")
        entries = storage.list_folder(f"{self.uri}/{LOG}", recursive=True)
        if unwanted := [entry.path for entry in entries if entry.is_file and entry.base_name not in needed]:
            current.create_checkpoint()
            file_system, _ = self._located
            for path in unwanted:
                file_system.delete_file(path)

    @property
    def _options(self) -> dict[str, str]:
        options = storage.s3_options(self.uri)
        plain = options.get("AWS_ENDPOINT_URL", "").startswith("http://")
        return options | ({"AWS_ALLOW_HTTP": "true"} if plain else {})
