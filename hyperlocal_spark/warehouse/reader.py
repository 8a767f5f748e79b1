"""Reading a warehouse. Every daily table is read at the version that `days` names."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any
lazy from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from deltalake.exceptions import DeltaError
from numpy.typing import NDArray
lazy from pyspark.sql import DataFrame, SparkSession

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.lookup.keyer import describe_keying
from hyperlocal_spark.runtime import storage
from hyperlocal_spark.runtime.progress import log
from hyperlocal_spark.settings.logs import UpstreamHash
from hyperlocal_spark.settings.operations import Retention
from hyperlocal_spark.warehouse.days import DayRecord, Ledger, Status, resting_on
from hyperlocal_spark.warehouse.delta import StoredTable
from hyperlocal_spark.warehouse.tables import ATTRIBUTES, BLOCK_GROUPS, DAYS, FORGOTTEN, PERSONAL, Table
lazy from hyperlocal_spark.warehouse.spark_io import read_files


@dataclass(frozen=True)
class Forgotten:
    ip_keys: NDArray[np.int64]
    device_keys: NDArray[np.int64]


class Reader:
    """All that needs no lease."""

    def __init__(self, uri: str | Path) -> None:
        if not str(uri).strip():
            raise InputError("--warehouse is empty. Give it a folder or URI.")
        self.uri = storage.absolute(uri).removeprefix("file://")
        if unusable := set(self.uri) & set("[]|<>"):
            raise InputError(f"Delta tables cannot be kept at a path with {min(unusable)} in it. Choose another.")

    def stored(self, table: Table) -> StoredTable:
        return StoredTable(table, f"{self.uri}/{table.name}")

    def require_existing(self) -> None:
        if not any(self.stored(table).exists() for table in (DAYS, BLOCK_GROUPS)):
            raise InputError(f"There is no warehouse at {self.uri}. Check --warehouse.")

    def ledger(self) -> Ledger:
        return Ledger.from_arrow(_despite_sweeps(self.stored(DAYS).read))

    def days(self) -> list[DayRecord]:
        """Every recorded run, oldest day first."""
        return self.ledger().records

    def day(self, day: date) -> DayRecord:
        return self._serving(self.ledger(), day)

    def latest(self) -> DayRecord:
        """The current day: the newest that serves, in whatever order they were run."""
        if record := self.latest_before(date.max):
            return record
        raise InputError(f"{self.uri} has no published day. Check --warehouse, or publish one with `hyperlocal run`.")

    def latest_before(self, day: date) -> DayRecord | None:
        return next(reversed(self.ledger().serving_before(day)), None)

    def history_for(self, day: date, retention: Retention) -> DayRecord | None:
        """The newest earlier day that left evidence, unless all of that has expired by `day`."""
        ledger = self.ledger()
        history = ledger.history_of(day, retention.evidence_days)
        if history is None or not history.pruned:
            return history
        # Refusing a new day would stop the nightly job for good; and after a gap that took all evidence, none is lost.
        resumed = next((each for each in ledger.serving.values() if each.remembers and each.day >= day), None)
        if resumed is None or (resumed.depends_on is None and (resumed.day - history.day).days > 1):
            log.warning("The evidence of %s is pruned, so %s starts with none.", history.day, day)
            return None
        first = next(record.day for record in ledger.serving_before(day) if record.remembers)
        raise InputError(
            f"{day} needs the evidence of {history.day}, which is already pruned. Backfill from the first day, "
            f"with --date {first}..{max(ledger.serving)}, or into a new warehouse."
        )

    def stale_days(self, changed: Collection[date] = ()) -> list[date]:
        """The days to run again, in order: the kept ones that are stale or `changed`, and those that rest on them."""
        records = self.days()
        due = [each for each in records if each.serving and (each.status is Status.STALE or each.day in changed)]
        due = [record for record in due if not record.pruned]
        resting = (day for record in due if record.remembers for day in resting_on(records, record.day))
        return sorted({*(record.day for record in due), *resting})

    def read(self, spark: SparkSession, table: Table, day: date) -> DataFrame:
        return read_files(spark, self.stored(table), self._files(table, day), table.schema)

    def dataset(self, table: Table, day: date) -> ds.Dataset:
        """For streaming a day without a JVM."""
        return self.stored(table).dataset(self._files(table, day))

    def read_arrow(self, table: Table, day: date, filters: Any = None) -> pa.Table:
        """`filters` is a pyarrow expression, or tuples such as `[("ip_key", "=", 7)]`."""
        condition = None if filters is None else pq.filters_to_expression(filters)
        parts = self.scan(table, day, lambda rows: rows.to_table(table.schema.names, condition))
        return pa.concat_tables([table.schema.empty_table(), *parts])

    def scan[Result](self, table: Table, day: date, work: Callable[[ds.Dataset], Result]) -> list[Result]:
        """What `work` makes of each of the day's files."""
        return self.stored(table).scan(self._files(table, day), work)

    def block_groups(self, spark: SparkSession) -> DataFrame:
        return read_files(spark, self.stored(BLOCK_GROUPS), *self._block_group_files())

    def block_groups_arrow(self, columns: Sequence[str] | None = None, where: ds.Expression | None = None) -> pa.Table:
        return self.stored(BLOCK_GROUPS).dataset(*self._block_group_files()).to_table(columns and list(columns), where)

    def attributes(self) -> ds.Dataset:
        stored = self.stored(ATTRIBUTES)
        if not stored.exists():
            return stored.dataset([])
        return stored.dataset(stored.files(), pa.schema(stored.open().schema().to_arrow()))

    def vintage(self) -> str | None:
        stored = self.stored(BLOCK_GROUPS)
        if not (stored.exists() and (files := stored.files())):
            return None
        return stored.dataset(files[:1]).head(1, columns=["vintage"])["vintage"][0].as_py()

    def require_same_keys(self, key: Key, upstream_hash: UpstreamHash | None) -> None:
        self.require_keying(key.fingerprint, describe_keying(key.secret, upstream_hash))

    def require_keying(self, fingerprint: str, keying: Mapping[str, Any]) -> None:
        """Refuses another secret, upstream hash or salt than the warehouse's keys were made with."""
        serving = [record for record in self.days() if record.serving]
        secrets = {record.key_fingerprint for record in serving}
        secrets.update(self.stored(FORGOTTEN).read()["key_fingerprint"].unique().to_pylist())
        if secrets and secrets != {fingerprint}:
            raise InputError(
                f"{self.uri} was made with another secret (fingerprint {min(secrets)}), so no key would match. "
                "Give that secret; to change it, backfill into a new warehouse."
            )
        used = next((record.keying for record in serving if record.keying), None)
        if used and keying and used != keying:
            raise InputError(
                f"{self.uri} was made with another upstream hash or salt, so no key would match. "
                "Give the same logs.ip_hash and salt as its runs had; to change them, backfill into a new warehouse."
            )

    def forgotten(self) -> Forgotten:
        rows = _despite_sweeps(self.stored(FORGOTTEN).read)
        return Forgotten(*(rows.filter(pc.field("kind") == kind)["key"].to_numpy() for kind in ("ip", "device")))

    def _serving(self, ledger: Ledger, day: date) -> DayRecord:
        if record := ledger.serving.get(day):
            return record
        withdrawn = next((record for record in ledger.records if record.day == day), None)
        state = f"is {withdrawn.status}" if withdrawn else "has not been run"
        raise InputError(f"{day} {state} in {self.uri}. Publish it with `hyperlocal run --date {day}`.")

    def _files(self, table: Table, day: date) -> list[str]:
        def list_files() -> list[str]:
            ledger = self.ledger()
            if self._serving(ledger, day).pruned and table in PERSONAL:
                raise InputError(
                    f"The tables of {day} are pruned. Use a newer day, or run it again with --no-prune; "
                    "retention.graph_days says how many days are kept."
                )
            return self.stored(table).files(ledger.versions[table], day)

        return _despite_sweeps(list_files)

    def _block_group_files(self) -> tuple[list[str], pa.Schema]:
        stored = self.stored(BLOCK_GROUPS)
        if not (stored.exists() and (files := stored.files())):
            raise InputError(f"{self.uri} has no block groups. Store some with `hyperlocal boundaries load`.")
        return files, pa.schema(stored.open().schema().to_arrow())


def _despite_sweeps[Result](read: Callable[[], Result]) -> Result:
    """Readers take no lock, so a writer may sweep a version away between our naming it and reading it."""
    for _ in range(3):
        try:
            return read()
        except DeltaError, OSError:
            continue
    return read()
