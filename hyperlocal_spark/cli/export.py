"""`export`, which starts Spark only to find addresses in the logs."""

from enum import StrEnum
from functools import partial
from typing import Annotated

import typer

from hyperlocal_spark.cli.app import (
    Config,
    KeyFile,
    LogsPath,
    Overrides,
    WarehousePath,
    With,
    app,
    parse_day,
    parse_names,
)
from hyperlocal_spark.cli.operations import open_warehouse
from hyperlocal_spark.errors import InputError
lazy from hyperlocal_spark.identity.keys import load_key
lazy from hyperlocal_spark.pipeline.addresses import names_in_logs
lazy from hyperlocal_spark.pipeline.sensitive import add_places
lazy from hyperlocal_spark.serving.coarsening import Coarsening
lazy from hyperlocal_spark.serving.export import export_lookup
lazy from hyperlocal_spark.serving.mmdb.naming import Naming
lazy from hyperlocal_spark.settings.destinations import out_folder


class FileFormat(StrEnum):
    parquet = "parquet"
    csv = "csv"
    mmdb = "mmdb"


class Level(StrEnum):
    block_group = "block_group"
    tract = "tract"
    county = "county"


@app.command()
def export(
    warehouse: WarehousePath,
    out: Annotated[str, typer.Option(metavar="DIR", help="Gets a new folder, and latest.json; may hold {date}.")],
    day: Annotated[str | None, typer.Option("--date", metavar="YYYY-MM-DD", help="By default the newest.")] = None,
    file_format: Annotated[
        FileFormat, typer.Option("--format", help="Only mmdb holds raw addresses.")
    ] = FileFormat.parquet,
    min_confidence: Annotated[float | None, typer.Option(min=0, max=1, help="Leave out less sure answers.")] = None,
    level: Annotated[Level, typer.Option(help="Roll finer areas up to this.")] = Level.block_group,
    min_area_km2: Annotated[float | None, typer.Option(min=0, help="Roll areas up until they exceed this.")] = None,
    attributes: With = None,
    logs: LogsPath = None,
    fallback: Annotated[str | None, typer.Option(metavar="FILE.mmdb", help="Fills the other networks.")] = None,
    key_file: KeyFile = None,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Write a day's lookup table as a snapshot for bidders."""
    source, settings = open_warehouse(warehouse, config, overrides)

    record, naming = source.day(parse_day(day)) if day else source.latest(), None
    if file_format is FileFormat.mmdb:
        settings.logs.resolve(logs)
        out_folder(out, record.day, source.uri, settings, logs)
        source.require_same_keys(key := load_key(key_file), settings.logs.upstream_hash)
        in_logs = partial(names_in_logs, source, record, logs, key, settings)
        naming = Naming(key, settings.logs.upstream_hash, in_logs, fallback)
    elif fallback:
        raise InputError("--fallback fills a MaxMind database. Add --format mmdb.")

    add_places(source, settings)
    rule = Coarsening(min_confidence, level.value, min_area_km2)
    exported = export_lookup(
        source, out, record.day, file_format.value, rule, settings, attributes=parse_names(attributes), naming=naming
    )
    manifest = exported.manifest
    print(f"Exported {manifest['answers']:,} answers of {manifest['day']} to {exported.location}")
    if naming:
        print(f"Answers whose address could not be named: {manifest['unnamed']:,}. The file holds raw addresses.")
    if not exported.is_latest:
        print("latest.json still names a newer day.")
