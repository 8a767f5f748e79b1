"""`export`, which starts no Spark."""

from enum import StrEnum
from typing import Annotated

import typer

from hyperlocal_spark.cli.app import Config, Overrides, WarehousePath, app, parse_day
from hyperlocal_spark.cli.operations import open_warehouse
lazy from hyperlocal_spark.pipeline.sensitive import add_places
lazy from hyperlocal_spark.serving.coarsening import Coarsening
lazy from hyperlocal_spark.serving.export import export_lookup


class FileFormat(StrEnum):
    parquet = "parquet"
    csv = "csv"


class Level(StrEnum):
    block_group = "block_group"
    tract = "tract"
    county = "county"


@app.command()
def export(
    warehouse: WarehousePath,
    out: Annotated[str, typer.Option(metavar="DIR", help="Gets a new folder, and latest.json; may hold {date}.")],
    day: Annotated[str | None, typer.Option("--date", metavar="YYYY-MM-DD", help="By default the newest.")] = None,
    file_format: Annotated[FileFormat, typer.Option("--format", help="Of the rows.")] = FileFormat.parquet,
    min_confidence: Annotated[float | None, typer.Option(min=0, max=1, help="Leave out less sure answers.")] = None,
    level: Annotated[Level, typer.Option(help="Roll finer areas up to this.")] = Level.block_group,
    min_area_km2: Annotated[float | None, typer.Option(min=0, help="Roll areas up until they exceed this.")] = None,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Write a day's lookup table as a snapshot for bidders."""
    source, settings = open_warehouse(warehouse, config, overrides)

    add_places(source, settings)
    rule = Coarsening(min_confidence, level.value, min_area_km2)
    exported = export_lookup(source, out, parse_day(day) if day else None, file_format.value, rule, settings)
    manifest = exported.manifest
    print(f"Exported {manifest['answers']:,} answers of {manifest['day']} to {exported.location}")
    if not exported.is_latest:
        print("latest.json still names a newer day.")
