"""`attributes load` and `list`."""

from typing import Annotated

import typer

from hyperlocal_spark.cli.app import Config, Overrides, WarehousePath, app
from hyperlocal_spark.cli.operations import open_warehouse
lazy from hyperlocal_spark.pipeline.attributes import load_attributes
lazy from hyperlocal_spark.warehouse.tables import ATTRIBUTES

MAX_NAMES_SHOWN = 12

attributes = typer.Typer(help="Stores what you know of areas.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(attributes, name="attributes")


@attributes.command()
def load(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Files, folders or URIs.")],
    warehouse: WarehousePath,
    vintage: Annotated[int | None, typer.Option(metavar="YEAR", help="Of the tables' ids.")] = None,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Stores tables keyed by block group, tract or county, and polygons."""
    target, settings = open_warehouse(warehouse, config, overrides)

    for loaded in load_attributes(paths, target, settings, vintage):
        names = [name for name in loaded.rows.columns if name != "area_id"]
        more = f" and {len(names) - MAX_NAMES_SHOWN:,} more" if len(names) > MAX_NAMES_SHOWN else ""
        print(f"{loaded.name}: {', '.join(names[:MAX_NAMES_SHOWN])}{more}, for {len(loaded.rows):,} areas.")
        if loaded.unmatched:
            print(f"  Unmatched, and left out: {loaded.unmatched:,}.")


@attributes.command("list")
def list_attributes(warehouse: WarehousePath, config: Config = None, overrides: Overrides = None) -> None:
    """Shows each attribute's name, its type and how many areas have it."""
    source, _ = open_warehouse(warehouse, config, overrides)

    stored = source.attributes().to_table().drop_columns(list(ATTRIBUTES.columns))
    for name, values in zip(stored.column_names, stored.columns, strict=True):
        print(f"{name}\t{values.type}\t{len(values) - values.null_count}")
