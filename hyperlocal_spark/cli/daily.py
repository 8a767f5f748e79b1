"""`run` and `enrich`."""

from typing import Annotated

import typer

from hyperlocal_spark.cli.app import (
    Config,
    Day,
    KeyFile,
    LogsPath,
    Overrides,
    WarehousePath,
    With,
    app,
    parse_day,
    parse_days,
    parse_names,
)
from hyperlocal_spark.errors import InputError
lazy from hyperlocal_spark.cli.start import start
lazy from hyperlocal_spark.pipeline.enrich import write_enriched
lazy from hyperlocal_spark.pipeline.late_logs import by_spark, find_changes
lazy from hyperlocal_spark.pipeline.run import run_days
lazy from hyperlocal_spark.settings import load_settings
lazy from hyperlocal_spark.settings.destinations import out_folder
lazy from hyperlocal_spark.warehouse import DayRecord, Warehouse


@app.command()
def run(
    warehouse: WarehousePath,
    date: Annotated[
        str | None, typer.Option(metavar="D|D1..D2", help="The day in UTC, or a range to backfill.")
    ] = None,
    logs: LogsPath = None,
    boundaries: Annotated[list[str] | None, typer.Option(metavar="PATH", help="Block groups to load first.")] = None,
    method: Annotated[str | None, typer.Option(metavar="M", help="robust, paper-min-iat or paper-num-moves.")] = None,
    stale: Annotated[
        bool, typer.Option("--stale", help="Run again the days whose logs or history have changed.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Publish even if the quality gate would hold.")] = False,
    no_prune: Annotated[bool, typer.Option("--no-prune", help="Keep what is past retention.")] = False,
    key_file: KeyFile = None,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Locate a day's IPs and publish its tables."""
    settings = load_settings(config, [*(overrides or ()), *([f"inference.method={method}"] if method else ())])
    if bool(date) == stale:
        raise InputError("Give either --date, to run those days, or --stale, to repair the stale ones.")
    days = parse_days(date) if date else []
    settings.logs.resolve(logs)

    spark, key = start(settings, key_file)

    store = Warehouse(warehouse)
    if stale:
        store.require_existing()
        days = store.stale_days(find_changes(store, settings, by_spark(spark, logs, settings)).changed)
        if not days:
            print("No day is stale.")
    options = {"resume": ".." in (date or ""), "force": force, "prune": not no_prune}
    for record in run_days(spark, days, logs, store, key, settings, boundaries=boundaries or (), **options):
        print(summary(record), flush=True)


@app.command()
def enrich(
    date: Day,
    warehouse: WarehousePath,
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder for the Parquet files; may hold {date}.")],
    logs: LogsPath = None,
    keep: Annotated[list[str] | None, typer.Option(metavar="COLUMN,...", help="Log columns to carry over.")] = None,
    attributes: With = None,
    lookup_only: Annotated[
        bool, typer.Option("--lookup-only", help="Use only the lookup table of the days before, as a bidder would.")
    ] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Delete another day's output from --out.")] = False,
    key_file: KeyFile = None,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Give each of a day's log rows its block group."""
    settings, day = load_settings(config, overrides or ()), parse_day(date)
    settings.logs.resolve(logs)
    out = out_folder(out, day, warehouse, settings, logs)
    columns = {"keep": parse_names(keep), "attributes": parse_names(attributes)}

    spark, key = start(settings, key_file)

    counts = write_enriched(
        spark, day, logs, Warehouse(warehouse), key, settings, out, replace=replace, lookup_only=lookup_only, **columns
    )
    print(f"{day}: {counts['rows']:,} rows in {out}, {counts['located']:,} with a block group.")


def summary(record: DayRecord) -> str:
    rows, outcomes = record.metrics["rows"], record.details["outcomes"]
    dropped = ", ".join(f"{count:,} {name}" for name, count in outcomes.items() if name != "used")
    used, read = outcomes.get("used", 0), sum(outcomes.values())
    return (
        f"{record.day} is published, by {record.method}.\n"
        f"  requests   {used:,} used of {read:,} read{dropped and f' ({dropped})'}\n"
        f"  graph      {rows['nodes']:,} nodes, {rows['edges']:,} edges\n"
        f"  answers    {rows['locations']:,} locations, {rows['lookup']:,} lookup rows"
    )
