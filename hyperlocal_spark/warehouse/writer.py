"""Changing a warehouse. A change shows only when `days` is committed, which is always its last step."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from hyperlocal_spark.errors import DayHeld, InputError
from hyperlocal_spark.runtime import storage
from hyperlocal_spark.settings.geography import UNSTATED
from hyperlocal_spark.settings.operations import Gate, Retention
from hyperlocal_spark.warehouse import gate as quality
from hyperlocal_spark.warehouse.days import (
    DayRecord,
    DayResult,
    Ledger,
    ReplacedRun,
    Status,
    as_json,
    code_version,
    recorded_settings,
    with_run,
)
from hyperlocal_spark.warehouse.delta import partition_of
from hyperlocal_spark.warehouse.lease import Lease
from hyperlocal_spark.warehouse.prometheus import PROMETHEUS_FILE, as_prometheus
from hyperlocal_spark.warehouse.reader import Reader
from hyperlocal_spark.warehouse.tables import (
    ALL,
    ATTRIBUTES,
    BLOCK_GROUPS,
    DAILY,
    DAYS,
    FUNNEL,
    IP_EVIDENCE,
    LOOKUP,
    PERSONAL,
    Table,
)
lazy from hyperlocal_spark.runtime.buckets import Parts
lazy from hyperlocal_spark.warehouse.spark_io import write_files


class Warehouse(Reader):
    @contextmanager
    def writer(self) -> Iterator[Writer]:
        """The sole right to change the warehouse. Nothing is created before the first change."""
        lease = Lease(self.uri)
        with lease.held():
            yield Writer(self, lease)


class Writer:
    """Made by `Warehouse.writer`."""

    def __init__(self, warehouse: Reader, lease: Lease) -> None:
        self.warehouse = warehouse
        self._stored = warehouse.stored
        self._lease = lease

    def store_block_groups(self, block_groups: pa.Table) -> None:
        vintage = str(block_groups["vintage"][0].as_py())
        others = {record.vintage for record in self.warehouse.days() if record.serving} - {vintage, None}
        if others and not (all(UNSTATED in str(other) for other in others) and self._are_all_in(block_groups)):
            raise InputError(
                f"The days in {self.warehouse.uri} use block groups of vintage {others.pop()}, and these are of "
                f"{vintage}: their ids do not match. To change the vintage, backfill into a new warehouse."
            )
        stored = self._stored(BLOCK_GROUPS)
        stored.create(block_groups.schema)
        self._lease.verify()
        stored.replace(block_groups)
        if others:
            with self.change() as ledger:
                self.commit([record.of_vintage(vintage) for record in ledger.records])

    def _are_all_in(self, block_groups: pa.Table) -> bool:
        stored = self.warehouse.block_groups_arrow(["geoid"])["geoid"]
        return pc.all(pc.is_in(stored, block_groups["geoid"])).as_py()

    def store_attributes(self, attributes: pa.Table) -> None:
        stored = self._stored(ATTRIBUTES)
        stored.create()
        self._lease.verify()
        stored.replace(attributes)

    def publish(self, result: DayResult, gate: Gate, force: bool = False) -> DayRecord:
        """Replaces the day, or raises DayHeld and leaves whatever served before."""
        self.warehouse.require_keying(result.key_fingerprint, result.keying)
        with self.change() as ledger:
            recent, serving = ledger.serving_before(result.day)[-gate.recent_days :], ledger.serving.get(result.day)
            replaced = self._as_replaced(serving) if serving else []
            record = self._record(result)
            findings = quality.judge(record, recent, serving, gate)
            if force or not findings:
                rows = self._write(result.day, {**result.tables, FUNNEL: result.funnel})
                churn = self._churn(result.day, quality.comparable(record, recent))
                record = replace(record, metrics=record.metrics | {"rows": rows, "churn": churn})
                findings = quality.judge(record, recent, serving, gate)
            record = replace(record, finished_at=datetime.now(UTC), metrics=record.metrics | {"findings": findings})
            if held := bool(findings) and not force:
                self._restore(ledger)
            record = replace(record, status=Status.HELD) if held else replace(record, replaced=replaced)
            self.commit(with_run(ledger.records, record))
        self._write_metrics(record)
        if held:
            remedy = "Mend the logs and run it again, or add --force to publish it as it is."
            state = f"{result.day} is held{', and its earlier run goes on serving' if serving else ''}."
            raise DayHeld("\n".join([state, *(f"  {finding}" for finding in findings), remedy]))
        return record

    def roll_back(self, day: date) -> DayRecord:
        """Undoes the day's newest run, as if it had not been made, and returns it."""
        held = next((run for run in self.warehouse.days() if run.day == day and run.status is Status.HELD), None)
        undone = held or self.warehouse.day(day)
        with self.change() as ledger:
            serving = ledger.serving.get(day)
            successor, files = replace(undone, status=Status.ROLLED_BACK, replaced=[]), {}
            if serving and held:
                successor, files = serving, self._files_of(day)
            elif serving and serving.replaced:
                *older, last = serving.replaced
                successor, files = replace(last.record, replaced=older), last.files
            for stored in map(self._stored, DAILY):
                stored.exchange_files(stored.files(day=day), files.get(stored.table.name, []))
            self.commit(with_run(ledger.records, successor))
        self.sweep()
        return undone

    def prune(self, retention: Retention, as_of: date | None = None, sparing: date | None = None) -> list[date]:
        """Erases what is past retention, and returns the days that this took.

        A backfill of old days spares the one just run, whose evidence the next one needs.
        """
        newest = max(self.warehouse.ledger().serving, default=date.min)
        if as_of and as_of > (latest := max(newest, datetime.now(UTC).date())):
            raise InputError(
                f"--as-of {as_of} is in the future, and would erase days that are still within retention. "
                f"Give {latest} or earlier; to keep less, lower retention.graph_days."
            )
        if not self._stored(DAYS).exists():
            return []
        with self.change() as ledger:
            as_of = as_of or newest
            past = ledger.past_retention(retention, as_of) - {sparing}
            expired = sorted(day for day in past if not ledger.serving[day].pruned)
            for table in PERSONAL if expired else ():
                self._stored(table).delete(f"day IN ({', '.join(f"'{day}'" for day in expired)})")
            unexpired = partial(_without_old_evidence, oldest=retention.oldest_evidence(as_of), sparing=sparing)
            evidence = self._stored(IP_EVIDENCE)
            evidence.exchange_files(evidence.files(), unexpired(IP_EVIDENCE.name, evidence.files()))
            # The details go too, or `days` would grow by a calibration every day.
            records = [
                replace(each, pruned=True, details={}, replaced=[])
                if each.day in expired
                else each.with_replaced_files(unexpired)
                for each in ledger.records
            ]
            if Ledger(records, self._versions()) != ledger:
                self.commit(records)
        self.sweep()
        return expired

    @contextmanager
    def change(self) -> Iterator[Ledger]:
        """Begins from what `days` names, undoing whatever a killed writer left. End it with `commit`."""
        self._lease.verify()
        if not self._stored(DAYS).exists():
            for table in (*DAILY, DAYS):
                self._stored(table).require_own_folder()
            for table in (*DAILY, DAYS):
                self._stored(table).create()
        ledger = self.warehouse.ledger()
        self._restore(ledger)
        try:
            yield replace(ledger, records=list(map(self._without_lost_runs, ledger.records)))
        except Exception:
            with suppress(Exception):  # The next writer does what cannot be done now.
                self._abandon()
            raise

    def commit(self, records: Sequence[DayRecord]) -> None:
        rows = Ledger(list(records), self._versions()).to_arrow()
        self._lease.verify()
        self._stored(DAYS).replace(rows)
        storage.write_bytes(f"{self.warehouse.uri}/metrics/{PROMETHEUS_FILE}", as_prometheus(records).encode())

    def sweep(self) -> None:
        """After a commit, deletes all that the current versions do not need."""
        self._lease.verify()
        ledger = self.warehouse.ledger()
        has_days = bool(ledger.records)  # If not, the next writer goes back to each table's version 0.
        for stored in map(self._stored, ALL):
            if stored.exists():
                stored.sweep_data(keep={*stored.files(), *ledger.replaced_files(stored.table)})
                if has_days or stored.table not in DAILY:
                    stored.sweep_log()

    def _versions(self) -> dict[Table, int]:
        return {table: self._stored(table).version() for table in DAILY}

    def _files_of(self, day: date) -> dict[str, list[str]]:
        return {table.name: self._stored(table).files(day=day) for table in DAILY}

    def _as_replaced(self, serving: DayRecord) -> list[ReplacedRun]:
        return [*serving.replaced, ReplacedRun(replace(serving, replaced=[]), self._files_of(serving.day))]

    def _without_lost_runs(self, record: DayRecord) -> DayRecord:
        """No Delta version names a replaced run's files, so another program's VACUUM may have taken them."""
        whole = [
            run
            for run in record.replaced
            if all(self._stored(table).has_files(run.files[table.name]) for table in DAILY)
        ]
        return replace(record, replaced=whole)

    def _restore(self, ledger: Ledger) -> None:
        for table, named in ledger.versions.items():
            if (current := self._stored(table).open()).version() != named:
                current.restore(named)

    def _abandon(self) -> None:
        """Frees the space of unfinished files first, since undoing a commit on a full disk needs some."""
        self._lease.verify()
        ledger = self.warehouse.ledger()
        for table, named in ledger.versions.items():
            stored = self._stored(table)
            stored.sweep_data(keep={*stored.files(named), *stored.files(), *ledger.replaced_files(table)})
        self._restore(ledger)

    def _write(self, day: date, contents: Mapping[Table, Parts | pa.Table]) -> dict[str, int]:
        """Replaces the day in every daily table, and returns how many rows each now has."""
        self._lease.verify()
        files, on_cluster = {}, {}
        for stored in map(self._stored, DAILY):
            rows = contents.get(stored.table, stored.table.schema.empty_table())
            if isinstance(rows, pa.Table):
                files[stored] = stored.day_writer(day).write([rows])
            else:
                on_cluster[stored] = rows
        files |= write_files(day, on_cluster) if on_cluster else {}
        self._lease.verify()
        for stored, written in files.items():
            stored.exchange_files(stored.files(day=day), written)
        return {each.table.name: each.dataset(each.files(day=day)).count_rows() for each in map(self._stored, DAILY)}

    def _churn(self, day: date, recent: Sequence[DayRecord]) -> dict[str, int] | None:
        if not recent or recent[-1].pruned:
            return None
        lookup = self._stored(LOOKUP)
        return quality.measure_churn(*(lookup.dataset(lookup.files(day=each)) for each in (recent[-1].day, day)))

    def _record(self, result: DayResult) -> DayRecord:
        return DayRecord(
            day=result.day,
            status=Status.PUBLISHED,
            method=result.method,
            finished_at=datetime.now(UTC),
            code_version=code_version(),
            key_fingerprint=result.key_fingerprint,
            vintage=self.warehouse.vintage(),
            depends_on=result.depends_on,
            remembers=IP_EVIDENCE in result.tables,
            pruned=False,
            keying=dict(result.keying),
            inputs=as_json(result.inputs),
            settings=recorded_settings(result.settings),
            details=as_json(dict(result.details)),
            metrics=quality.measure(result),
        )

    def _write_metrics(self, record: DayRecord) -> None:
        location = f"{self.warehouse.uri}/metrics/{record.day}_{record.finished_at:%Y%m%dT%H%M%S.%fZ}.json"
        storage.write_bytes(location, json.dumps(record.describe(), indent=2, default=str).encode())


def _without_old_evidence(table_name: str, files: list[str], oldest: date, sparing: date | None) -> list[str]:
    def is_kept(partition: dict[str, str]) -> bool:
        return partition["last_seen"] >= str(oldest) or partition["day"] == str(sparing)

    return [file for file in files if table_name != IP_EVIDENCE.name or is_kept(partition_of(file))]
