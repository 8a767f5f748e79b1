"""Erases keys from every table, and records those that later runs must leave out."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from hyperlocal_spark.warehouse import snapshots
from hyperlocal_spark.warehouse.delta import StoredTable
from hyperlocal_spark.warehouse.snapshots import Snapshot
from hyperlocal_spark.warehouse.tables import EDGES, FORGOTTEN, IP_EVIDENCE, LOCATIONS, LONG, LOOKUP, NODES, Table
from hyperlocal_spark.warehouse.writer import Writer


@dataclass(frozen=True)
class Erased:
    matched_ips: int  # Of the given and the traced, those that some table held.
    rows: dict[str, int]
    snapshots: list[Snapshot]  # To be replaced.


def erase(
    writer: Writer,
    key_fingerprint: str,
    ip_keys: Collection[int],
    device_keys: Collection[int] = (),
    traced_ip_keys: Collection[int] = (),
) -> Erased:
    """Traced IPs are erased but not kept out: without the device's requests, what they show is of other people."""
    stored = writer.warehouse.stored
    given, keys = pa.array(ip_keys, LONG), pa.array({*ip_keys, *traced_ip_keys}, LONG)
    has_key = pc.field("ip_key").isin(keys)
    with writer.change():
        _keep_out(stored(FORGOTTEN), key_fingerprint, {"ip": ip_keys, "device": device_keys})
    keyed = (LOOKUP, NODES, LOCATIONS, IP_EVIDENCE)
    found = set().union(*(find_kept(writer, table, "ip_key", has_key) for table in keyed))
    nodes = pa.array(find_kept(writer, NODES, "node_id", has_key), LONG)
    doomed = dict.fromkeys(keyed, has_key)
    doomed[EDGES] = pc.field("src").isin(nodes) | pc.field("dst").isin(nodes)
    doomed[IP_EVIDENCE] = has_key | pc.field("prefix_key").isin(given)
    rows = erase_rows(writer, doomed)
    exported = [snapshot for snapshot in snapshots.registered(writer.warehouse) if snapshot.may_hold(keys)]
    return Erased(len(found), rows, exported)


def scan_kept[Result](writer: Writer, table: Table, work: Callable[[ds.Dataset], Result]) -> list[Result]:
    """What `work` makes of each file of a daily table that serves, or that `rollback` could bring back."""
    stored = writer.warehouse.stored(table)
    with writer.change() as ledger:
        return stored.scan([*stored.files(), *ledger.replaced_files(table)], work)


def find_kept(writer: Writer, table: Table, column: str, condition: pc.Expression) -> set[int]:
    """The column's values in the kept rows that meet the condition, which are to be few."""
    found = scan_kept(writer, table, lambda rows: rows.to_table([column], condition)[column].unique().to_pylist())
    return set[int]().union(*found)


def erase_rows(writer: Writer, doomed: Mapping[Table, pc.Expression]) -> dict[str, int]:
    """Erases rows from every day and every replaced run, down to the files. Counts those that were serving."""
    tables = {table.name: (writer.warehouse.stored(table), condition) for table, condition in doomed.items()}

    def cleaned(name: str, files: list[str]) -> list[str]:
        if name not in tables:
            return files
        stored, condition = tables[name]
        return stored.rewrite_without(files, condition)

    counts = {}
    with writer.change() as ledger:
        for name, (stored, _) in tables.items():
            clean = cleaned(name, files := stored.files())
            counts[name] = stored.dataset(files).count_rows() - stored.dataset(clean).count_rows()
            stored.exchange_files(files, clean)
        writer.commit([record.with_replaced_files(cleaned) for record in ledger.records])
    writer.sweep()
    return counts


def _keep_out(forgotten: StoredTable, key_fingerprint: str, keys: dict[str, Collection[int]]) -> None:
    added = [{"kind": kind, "key": key, "key_fingerprint": key_fingerprint} for kind in keys for key in keys[kind]]
    rows = pa.concat_tables([forgotten.read(), pa.Table.from_pylist(added, FORGOTTEN.schema)])
    forgotten.create()
    forgotten.replace(rows.group_by(rows.column_names).aggregate([]))
