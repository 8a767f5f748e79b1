"""`status`: the days and their health, as text."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, timedelta
from textwrap import shorten
from typing import Any

from hyperlocal_spark.pipeline.late_logs import Changes
from hyperlocal_spark.settings.operations import Gate
from hyperlocal_spark.warehouse import DayRecord, Status, Warehouse
from hyperlocal_spark.warehouse.gate import churn_share

HEADINGS = ("day", "status", "method", "requests", "used", "lookup", "churn", "rests on", "code", "tables", "replaced")
MAX_LINES, WIDTH = 6, 100  # Of one list, and of one value, so that a run fits on a screen.


def describe_days(warehouse: Warehouse, records: Sequence[DayRecord], changes: Changes) -> str:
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
    notes += [
        f"{record.day} ran without {source['path']}."
        for record in records
        if record.serving and not record.pruned
        for source in record.missing_sources
    ]
    if changes.changed:
        notes.append(f"The logs of {_days(changes.changed)} have changed. `hyperlocal run --stale` takes them in.")
    if changes.unknown:
        notes.append(
            f"Give the nightly --logs and --config to learn whether the logs of {_days(changes.unknown)} have changed."
        )
    if warehouse.stale_days():
        notes.append("Stale days rest on a day that has changed. `hyperlocal run --stale` repairs them.")
    days = _aligned([HEADINGS, *map(_summary, records)]) if records else ""
    return "\n\n".join(filter(None, [_aligned(facts), days, "\n".join(notes)]))


def describe_run(record: DayRecord) -> str:
    metrics, funnel, churn = record.metrics, record.metrics["funnel"], churn_share(record.metrics)
    facts = {
        "day": [f"{record.day}, {record.status}{', pruned' if record.pruned else ''}"],
        "run": [f"{record.method}, by {record.code_version}, finished {record.finished_at:%Y-%m-%d %H:%M:%S} UTC"],
        "rests on": [str(record.depends_on or "no earlier day")],
        "replaced": [f"the run of {run.record.finished_at:%Y-%m-%d %H:%M:%S} UTC" for run in record.replaced],
        "logs": list(map(_describe_source, record.inputs)),
        "requests": [_counts(funnel["outcomes"])],
        "SSPs": [_describe_ssp(ssp, record) for ssp in funnel["ssps"]],
        "rows": [_counts(metrics["rows"])] if "rows" in metrics else [],
        "churn": [] if churn is None else [f"{churn:.1%}"],
        "seconds": [f"{sum(seconds.values()):,.0f}"] if (seconds := record.details.get("seconds")) else [],
        "findings": metrics["findings"],
    }
    rows = [("" if at else name, line) for name, lines in facts.items() for at, line in enumerate(_first(lines))]
    return _aligned(rows)


def find_problems(warehouse: Warehouse, changes: Changes, gate: Gate, now: datetime) -> list[str]:
    """Why the newest day is not as a night should leave it."""
    runs = [record for record in warehouse.days() if record.status is not Status.ROLLED_BACK]
    current = warehouse.latest_before(date.max)
    due = (now - timedelta(days=1, hours=gate.late_after_hours)).date()
    # The next day's folder is bound to grow.
    changed = [day for day in changes.changed if not warehouse.day(day).settings["logs"]["neighbouring_days"]]
    problems = [f"{run.day} is held." for run in runs if run.status is Status.HELD and run.day == runs[-1].day]
    if current is None or current.day < due:
        problems.append(f"{due} is late: the current day is {current.day if current else 'none'}.")
    if current and current.day in warehouse.stale_days(changed):
        problems.append(f"{current.day} is stale. `hyperlocal run --stale` repairs it.")
    return problems


def _describe_source(source: Mapping[str, Any]) -> str:
    sizes = _counts({name: source[name] for name in ("files", "bytes", "rows") if source.get(name)})
    return f"{source['path'] or 'a DataFrame'}: {'missing' if source.get('missing') else sizes}"


def _describe_ssp(ssp: str, record: DayRecord) -> str:
    funnel, answers = record.metrics["funnel"]["ssps"][ssp], record.metrics.get("answers", {}).get(ssp)
    used = funnel["outcomes"].get("used", 0) / max(funnel["rows"], 1)
    answered = answers and f", {(answers['by_fix'] + answers['inferred']) / answers['sampled']:.0%} of those answered"
    return f"{ssp!r}: {funnel['rows']:,} requests, {used:.0%} used{answered or ''}"


def _counts(counts: Mapping[str, int]) -> str:
    largest_first = sorted(counts, key=lambda name: -counts[name])
    return shorten(", ".join(f"{counts[name]:,} {name}" for name in largest_first), WIDTH, placeholder=" ...")


def _first(lines: Sequence[str]) -> list[str]:
    return (
        [*lines[:MAX_LINES], f"and {len(lines) - MAX_LINES:,} more; see --json"] if len(lines) > MAX_LINES else [*lines]
    )


def _days(days: Sequence[date]) -> str:
    return ", ".join(map(str, days))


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
