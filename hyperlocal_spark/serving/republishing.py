"""Replaces all the snapshots in a folder of exports with one made now, for when the old ones must not answer."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.lookup.files import MMDB, read_checked, read_manifest, reading_export
from hyperlocal_spark.runtime import storage
from hyperlocal_spark.serving.coarsening import Coarsening
from hyperlocal_spark.serving.export import export_lookup
from hyperlocal_spark.serving.mmdb.naming import Naming
from hyperlocal_spark.settings.destinations import out_folder
from hyperlocal_spark.settings.logs import UpstreamHash
from hyperlocal_spark.warehouse import Warehouse, snapshots


@dataclass(frozen=True)
class Republished:
    exports: str
    location: str | None  # None if the warehouse keeps no day to export.
    deleted: int


@dataclass(frozen=True)
class Plan:
    """The day, format and coarseness that the folder's bidders have now."""

    exports: str
    day: date | None
    file_format: str = "parquet"
    rule: Coarsening | None = None
    attributes: Sequence[str] = ()
    fallback: str | None = None


def plan_republishing(warehouse: Warehouse, exports: str, key_fingerprint: str) -> Plan:
    """Changes nothing, and refuses a folder that is not this warehouse's."""
    kept = snapshots.kept_in(warehouse, exports)
    days = [day for day, record in warehouse.ledger().serving.items() if not record.pruned]
    latest = snapshots.latest_in(kept[-1].parent) if kept else None
    day = latest.day if latest and latest.day in days else max(days, default=None)
    snapshots.require_own(warehouse, out_folder(exports, day or date.min, warehouse.uri), key_fingerprint)
    if not kept:
        return Plan(exports, day)
    for snapshot in [latest] if latest else reversed(kept):
        with suppress(InputError), reading_export(snapshot.location):
            manifest = read_manifest(snapshot.location)
            rule, attributes = Coarsening(**manifest["selection"]), manifest.get("attributes", ())
            plan = Plan(exports, day, manifest["format"], rule, attributes, manifest.get("fallback"))
            if plan.file_format == MMDB:  # Nothing else knows its addresses.
                read_checked(snapshot.location, manifest["files"][0])
            if not plan.fallback or storage.is_file(plan.fallback):
                return plan
    raise InputError(
        f"The latest snapshot in {exports}, or its --fallback, cannot be read, so a new one could not be made like it. "
        "Nothing was erased. Run `hyperlocal export` with its options, then this again."
    )


def republish(warehouse: Warehouse, plan: Plan, key: Key, upstream_hash: UpstreamHash | None) -> Republished:
    """The new snapshot is in place before any other goes, so bidders are never without one."""
    location = None
    if plan.day:
        naming = Naming(key, upstream_hash, fallback=plan.fallback) if plan.file_format == MMDB else None
        location = export_lookup(
            warehouse, plan.exports, plan.day, plan.file_format, plan.rule, attributes=plan.attributes, naming=naming
        ).location
    others = [each for each in snapshots.kept_in(warehouse, plan.exports) if each.location != location]
    for snapshot in others:
        snapshots.delete(warehouse, snapshot)
    return Republished(plan.exports, location, len(others))
