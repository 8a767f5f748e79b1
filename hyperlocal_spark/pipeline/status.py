"""`status`: the days and their health, as text."""

import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from hyperlocal_spark.warehouse import DayRecord, Status, Warehouse
from hyperlocal_spark.warehouse.gate import churn_share

HEADINGS = ("day", "status", "method", "requests", "used", "lookup", "churn", "rests on", "code", "tables", "replaced")


def describe_days(warehouse: Warehouse, records: Sequence[DayRecord]) -> str:
    current = warehouse.latest_before(date.max)
    forgotten = warehouse.forgotten()
    facts = [
        ("Warehouse", warehouse.uri),
        ("Current day", str(current.day) if current else "none"),
        ("Boundary vintage", warehouse.vintage() or "none"),
        ("Key fingerprint", current.key_fingerprint if current else "none"),
        ("Forgotten keys", f"{len(forgotten.ip_keys):,} of IPs, {len(forgotten.device_keys):,} of devices"),
    ]
    notes = [
        f"{record.day} {'is held' if record.status is Status.HELD else 'was forced'}. {finding}"
        for record in records
        if record.status is not Status.ROLLED_BACK
        for finding in record.metrics["findings"]
    ]
    if warehouse.stale_days():
        notes.append("Stale days rest on a day that has changed. `hyperlocal run --stale` repairs them.")
    days = _aligned([HEADINGS, *map(_summary, records)]) if records else ""
    return "\n\n".join(filter(None, [_aligned(facts), days, "\n".join(notes)]))


def describe_run(record: DayRecord) -> str:
    """All that is recorded of one run."""
    details = {name: value for name, value in record.details.items() if name != "model"}  # Thousands of numbers.
    return _aligned(
        [
            (name, json.dumps(value) if isinstance(value, dict | list) else str(value))
            for name, value in replace(record, details=details).describe().items()
        ]
    )


def _summary(record: DayRecord) -> tuple[str, ...]:
    funnel, lookup = record.metrics["funnel"], record.metrics.get("rows", {}).get("lookup")
    churn = churn_share(record.metrics)
    return (
        str(record.day),
        record.status,
        record.method,
        f"{funnel['rows']:,}",
        f"{funnel['outcomes'].get('used', 0) / max(funnel['rows'], 1):.0%}",
        "-" if lookup is None else f"{lookup:,}",
        "-" if churn is None else f"{churn:.1%}",
        str(record.depends_on or "-"),
        record.code_version,
        "-" if not record.serving else "pruned" if record.pruned else "kept",
        str(len(record.replaced) or "-"),
    )


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
