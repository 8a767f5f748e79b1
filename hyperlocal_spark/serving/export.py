"""A day's lookup as an immutable snapshot for bidders."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.lookup import LATEST, MANIFEST, SCHEMA_VERSION, TEST_TEXTS, Keyer
from hyperlocal_spark.runtime import storage
from hyperlocal_spark.runtime.destinations import out_folder
from hyperlocal_spark.serving.coarsening import Coarsening, coarsen, large_areas
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.warehouse import Warehouse, snapshots
from hyperlocal_spark.warehouse.days import DayRecord
from hyperlocal_spark.warehouse.snapshots import Snapshot
from hyperlocal_spark.warehouse.tables import LOOKUP

ROWS_PER_FILE = 5_000_000  # What is sorted in memory at once.
WRITERS = {"parquet": pq.write_table, "csv": pyarrow.csv.write_csv}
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
) -> Exported:
    """Exports `day`, or the current day, into a new folder under `out`. `settings` say where the logs are."""
    record, rule = warehouse.day(day) if day else warehouse.latest(), rule or Coarsening()
    out = out_folder(out, record.day, warehouse.uri, settings)
    snapshots.require_own(warehouse, out, record.key_fingerprint)
    snapshot = Snapshot(f"{out}/{record.day}_{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}", record.day)
    snapshots.register(warehouse, snapshot)  # First, so that `forget` knows even of one that was cut short.
    try:
        manifest = _write(snapshot, _coarsened_parts(warehouse, record, rule), file_format, _describe(record, rule))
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


def _coarsened_parts(warehouse: Warehouse, record: DayRecord, rule: Coarsening) -> Iterator[pa.Table]:
    lookup = warehouse.dataset(LOOKUP, record.day)
    unrated = pc.field("area_id").is_valid() & pc.field("confidence").is_null()
    if rule.min_confidence is not None and lookup.count_rows(filter=unrated):
        raise InputError(
            f"{record.method} gives no confidence to keep answers by. Leave out --min-confidence, or run `robust`."
        )
    allowed = None
    if rule.min_area_km2 is not None:
        allowed = large_areas(warehouse.block_groups_arrow(["geoid", "area_m2"]), rule.min_area_km2)
    return (coarsen(rows, rule, allowed) for rows in _in_key_order(lookup))


def _in_key_order(lookup: ds.Dataset) -> Iterator[pa.Table]:
    """Keys are uniform, so equal ranges of them make equal parts."""
    count = max(1, -(-lookup.count_rows() // ROWS_PER_FILE))
    for part in range(count):
        first, beyond = (2**64 * edge // count - 2**63 for edge in (part, part + 1))
        in_range = (pc.field("ip_key") >= first) & (pc.field("ip_key") <= beyond - 1)
        yield lookup.to_table(LOOKUP.schema.names, filter=in_range).sort_by("ip_key")


def _write(snapshot: Snapshot, parts: Iterator[pa.Table], file_format: str, about: dict[str, Any]) -> dict[str, Any]:
    """The manifest comes last; where folders can be renamed, the whole folder appears with it."""
    file_system, final = storage.locate(snapshot.location)
    folder = snapshot.draft if storage.has_folders(file_system) else snapshot.location
    files: list[dict[str, Any]] = []
    answers, expires = 0, snapshot.day + timedelta(1)
    for rows in parts:
        sink = pa.BufferOutputStream()
        WRITERS[file_format](rows, sink)
        name, content = f"lookup-{len(files):05}.{file_format}", sink.getvalue().to_pybytes()
        try:
            storage.write_bytes(f"{folder}/{name}", content)
        except (NotADirectoryError, FileExistsError, PermissionError) as error:
            raise InputError(f"Cannot write {snapshot.location}: {error.strerror}. Check --out.") from None
        digest = hashlib.sha256(content).hexdigest()
        files.append({"name": name, "rows": rows.num_rows, "bytes": len(content), "sha256": digest})
        answers += rows.num_rows - rows["area_id"].null_count
        expires = max(expires, pc.max(rows["expires"]).as_py() or expires)
    counts = {"rows": sum(file["rows"] for file in files), "answers": answers}
    manifest = about | {"expires": str(expires), "format": file_format, **counts, "files": files}
    storage.write_bytes(f"{folder}/{MANIFEST}", _json(manifest))
    if folder != snapshot.location:
        file_system.move(storage.locate(folder)[1], final)
    return manifest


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
        "columns": {column.name: str(column.type).removesuffix("[day]") for column in LOOKUP.schema},
        "sorted_by": "ip_key",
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
