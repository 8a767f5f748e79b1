"""A day's lookup as an immutable snapshot for bidders."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any

import polars as pl
import pyarrow as pa

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.lookup.files import LATEST, MANIFEST, MMDB, SCHEMA_VERSION
from hyperlocal_spark.lookup.keyer import TEST_TEXTS, Keyer
from hyperlocal_spark.runtime import storage
from hyperlocal_spark.runtime.spreading import spread
from hyperlocal_spark.serving.areas import CENTRE, SIZE, describe_areas
from hyperlocal_spark.serving.coarsening import Coarsening, coarsen, large_areas
from hyperlocal_spark.serving.mmdb.database import write_database
from hyperlocal_spark.serving.mmdb.naming import Naming
from hyperlocal_spark.serving.sorted_parts import SortedParts
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.settings.destinations import out_folder
from hyperlocal_spark.warehouse import Warehouse, snapshots
from hyperlocal_spark.warehouse.days import DayRecord
from hyperlocal_spark.warehouse.snapshots import Snapshot
from hyperlocal_spark.warehouse.tables import LOOKUP

ROWS_PER_FILE = 5_000_000  # What is sorted in memory at once.
CONFIDENCE_MEANS = (
    "The probability that the area is right. For an area that was rolled up, confidence and radius_m are those of "
    "the finer answer, so the probability is at least this."
)


@dataclass(frozen=True)
class Exported:
    location: str
    manifest: dict[str, Any]
    is_latest: bool


def export_lookup(
    warehouse: Warehouse,
    out: str,
    day: date | None = None,
    file_format: str = "parquet",
    rule: Coarsening | None = None,
    settings: Settings | None = None,
    *,
    attributes: Sequence[str] = (),
    naming: Naming | None = None,
) -> Exported:
    """Exports `day`, or the current day, into a new folder under `out`. `settings` say where the logs are.

    A MaxMind database needs `naming`, to find the addresses behind the keys.
    """
    record, rule = warehouse.day(day) if day else warehouse.latest(), rule or Coarsening()
    exports, out = out, out_folder(out, record.day, warehouse.uri, settings)
    snapshots.require_own(warehouse, out, record.key_fingerprint)
    areas = describe_areas(warehouse, attributes, taken=[*LOOKUP.columns, "location"])
    change = _coarsener(warehouse, record, rule)
    if naming:
        earlier = snapshots.kept_in(warehouse, exports)
        write = partial(write_database, warehouse, record.day, change, areas, naming, earlier)
    else:
        write = partial(_write_parts, warehouse, record.day, change, areas, file_format)
    about = _describe(record, rule) | {
        "format": file_format,
        "attributes": areas.drop("area_id", SIZE, *CENTRE).columns,
    }
    snapshot = Snapshot(f"{out}/{record.day}_{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}", record.day)
    snapshots.register(warehouse, snapshot)  # First, so that `forget` knows even of one that was cut short.
    try:
        manifest = _write(snapshot, about, write)
        if snapshot not in snapshots.registered(warehouse):
            raise InputError("`forget` or `prune` withdrew this snapshot while it was being written. Export again.")
    except BaseException:
        snapshots.delete(warehouse, snapshot)
        raise

    # Exporting an old day must not take bidders back in time, unless the newer day has been withdrawn.
    latest = snapshots.latest_in(out)
    is_latest = latest is None or latest.day <= record.day or latest.day not in warehouse.ledger().serving
    if is_latest:
        pointer = {"snapshot": snapshot.name, "day": record.day, "manifest": f"{snapshot.name}/{MANIFEST}"}
        storage.write_bytes(f"{out}/{LATEST}", _json(pointer))
    return Exported(snapshot.location, manifest, is_latest)


def _coarsener(warehouse: Warehouse, record: DayRecord, rule: Coarsening) -> Callable[[pa.Table], pa.Table]:
    if rule.min_confidence is not None and record.method != "robust":
        raise InputError(
            f"{record.method} gives no confidence to keep answers by. Leave out --min-confidence, or run `robust`."
        )
    allowed = None
    if rule.min_area_km2 is not None:
        allowed = large_areas(warehouse.block_groups_arrow(["geoid", "area_m2"]), rule.min_area_km2)
    return partial(coarsen, rule=rule, allowed=allowed)


def _write(snapshot: Snapshot, about: dict[str, Any], write: Callable[[str], dict[str, Any]]) -> dict[str, Any]:
    """The manifest comes last; where folders can be renamed, the whole folder appears with it."""
    file_system, final = storage.locate(snapshot.location)
    folder = snapshot.draft if storage.has_folders(file_system) else snapshot.location
    try:
        manifest = about | write(folder)
    except (NotADirectoryError, FileExistsError, PermissionError) as error:
        raise InputError(f"Cannot write {snapshot.location}: {error.strerror}. Check --out.") from None
    manifest["expires"] = str(max(snapshot.day + timedelta(1), manifest["expires"] or date.min))
    storage.write_bytes(f"{folder}/{MANIFEST}", _json(manifest))
    if about["format"] == MMDB:
        storage.make_private(f"{folder}/{MANIFEST}")
    if folder != snapshot.location:
        file_system.move(storage.locate(folder)[1], final)
    return manifest


def _write_parts(
    warehouse: Warehouse,
    day: date,
    change: Callable[[pa.Table], pa.Table],
    areas: pl.DataFrame,
    file_format: str,
    folder: str,
) -> dict[str, Any]:
    count = max(1, -(-warehouse.dataset(LOOKUP, day).count_rows() // ROWS_PER_FILE))
    parts = SortedParts(*storage.locate(folder), count, file_format, areas)
    with parts.cutting():
        warehouse.scan(LOOKUP, day, partial(parts.cut, change=change))
        files, answers, expiries = zip(*spread(parts.write, range(count)), strict=True)
    return {
        "columns": {column.name: str(column.type).removesuffix("[day]") for column in parts.schema},
        "sorted_by": "ip_key",
        "expires": max(filter(None, expiries), default=None),
        "rows": sum(file["rows"] for file in files),
        "answers": sum(answers),
        "files": [*files],
        "areas": parts.write_areas(),
    }


def _describe(record: DayRecord, rule: Coarsening) -> dict[str, Any]:
    upstream_hash = record.keying.get("upstream_hash")
    spell = Keyer(b"").names
    vectors = [
        # As text: a JSON reader may round a 64-bit number.
        {
            "given": text,
            "canonical": None if upstream_hash and len(spell(text)) > 1 else spell(text)[0],
            "ip_key": str(key),
        }
        for text, key in zip(TEST_TEXTS, record.keying.get("test_keys", ()), strict=False)
    ]
    return {
        "schema_version": SCHEMA_VERSION,
        "day": str(record.day),
        "status": record.status,
        "method": record.method,
        "vintage": record.vintage,
        "code_version": record.code_version,
        "selection": asdict(rule),
        "confidence_means": CONFIDENCE_MEANS,
        "key": {
            "algorithm": "The first 8 bytes of HMAC-SHA256(secret, canonical IP), as a big-endian signed integer.",
            "fingerprint": record.key_fingerprint,
            "upstream_hash": upstream_hash,
            "test_vectors": vectors,
        },
    }


def _json(value: dict[str, Any]) -> bytes:
    return json.dumps(value, indent=2, default=str).encode() + b"\n"
