"""`status`, `rollback` and `prune`. None needs Spark, but to count the rows of logs that are tables."""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from hyperlocal_spark.cli.app import NOT_READY, Config, Day, LogsPath, Overrides, WarehousePath, app, parse_day
from hyperlocal_spark.errors import InputError
lazy from hyperlocal_spark.pipeline.late_logs import by_any_means, find_changes
lazy from hyperlocal_spark.pipeline.status import describe_days, describe_run, find_problems
lazy from hyperlocal_spark.runtime.storage import use_spark_properties
lazy from hyperlocal_spark.settings import Settings, load_settings
lazy from hyperlocal_spark.warehouse import Warehouse, snapshots


def open_warehouse(uri: str, config: Path | None, overrides: list[str] | None) -> tuple[Warehouse, Settings]:
    settings = load_settings(config, overrides or ())

    use_spark_properties(settings.spark)
    warehouse = Warehouse(uri)
    warehouse.require_existing()
    return warehouse, settings


@app.command()
def status(
    warehouse: WarehousePath,
    day: Annotated[str | None, typer.Option("--date", metavar="YYYY-MM-DD", help="Show all about one day.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the full records as JSON.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Exit 3 if the newest day is late, held or stale.")] = False,
    logs: LogsPath = None,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Show the days and their health."""
    source, settings = open_warehouse(warehouse, config, overrides)

    records = [record for record in source.days() if day is None or record.day == parse_day(day)]
    if day and not records:
        raise InputError(f"{parse_day(day)} has not been run in {source.uri}. Leave out --date to see the days.")
    changes = find_changes(source, settings, by_any_means(logs, settings))
    if as_json:
        described = [record.describe() | {"logs_changed": record.day in changes.changed} for record in records]
        print(json.dumps(described, indent=2, default=str))
    elif day:
        print("\n\n".join(map(describe_run, records)))
        if parse_day(day) in changes.changed:
            print("\nIts logs have changed. `hyperlocal run --stale` takes them in.")
    else:
        print(describe_days(source, records, changes))
    if check and (problems := find_problems(source, changes, settings.gate, datetime.now(UTC))):
        print(*problems, sep="\n", file=sys.stderr)
        raise typer.Exit(NOT_READY)


@app.command()
def rollback(day: Day, warehouse: WarehousePath, config: Config = None, overrides: Overrides = None) -> None:
    """Undo a day's newest run, as if it had not been made."""
    target, _ = open_warehouse(warehouse, config, overrides)

    with target.writer() as writer:
        undone = writer.roll_back(parse_day(day))
    serving = target.ledger().serving
    if run := serving.get(undone.day):
        what = "rerun is rolled back" if undone.serving else "held rerun is discarded"
        print(f"{undone.day}: the {what}. The run of {run.finished_at:%Y-%m-%d %H:%M:%S} UTC serves the day.")
    else:
        print(f"{undone.day} is rolled back. The current day is {max(serving, default='none')}.")
    if stale := target.stale_days():
        print(f"Stale days: {', '.join(map(str, stale))}. `hyperlocal run --stale` repairs them.")
    exported = [snapshot.location for snapshot in snapshots.registered(target) if snapshot.day == undone.day]
    if exported and undone.serving:
        print("These exports may hold that run. Export again, then delete them:", *exported, sep="\n  ")


@app.command()
def prune(
    warehouse: WarehousePath,
    as_of: Annotated[
        str | None, typer.Option(metavar="YYYY-MM-DD", help="Count from this day, not the newest published.")
    ] = None,
    exports: Annotated[str | None, typer.Option(metavar="DIR", help="Delete old snapshots there too.")] = None,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Erase what is past retention, down to Delta's old files."""
    target, settings = open_warehouse(warehouse, config, overrides)

    retention = settings.retention
    with target.writer() as writer:
        today = parse_day(as_of) if as_of else max(target.ledger().serving, default=None)
        pruned = writer.prune(retention, today)
        print(f"Days pruned: {', '.join(map(str, pruned)) or 'none'}.")
        if today and exports:
            deleted = snapshots.prune(target, exports, retention.first_kept_day(today), today)
            print(f"Snapshots deleted: {len(deleted)}.")
