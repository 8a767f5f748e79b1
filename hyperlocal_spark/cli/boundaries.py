"""`boundaries load`, `download`, `vintage` and `sensitive`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from hyperlocal_spark.cli.app import Config, Overrides, WarehousePath, app
lazy from hyperlocal_spark.geography.download import BUREAU, download_block_groups
lazy from hyperlocal_spark.pipeline.boundaries import load_boundaries, state_vintage
lazy from hyperlocal_spark.pipeline.sensitive import load_places
lazy from hyperlocal_spark.runtime.storage import use_spark_properties
lazy from hyperlocal_spark.settings import load_settings
lazy from hyperlocal_spark.warehouse import Warehouse

boundaries = typer.Typer(help="Stores block groups and sensitive places.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(boundaries, name="boundaries")

Replace = Annotated[bool, typer.Option("--replace", help="Drop the stored block groups instead of adding to them.")]


@boundaries.command()
def load(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Files, folders or URIs.")],
    warehouse: WarehousePath,
    vintage: Annotated[int | None, typer.Option(metavar="YEAR", help="For files that do not state theirs.")] = None,
    replace: Replace = False,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Stores block groups from shapefiles, GeoJSON or GeoParquet."""
    _configure(config, overrides)
    _store(paths, warehouse, vintage, replace)


# An option takes one word, so the rest of `--states DC MD VA` arrives as extra arguments.
@boundaries.command(context_settings={"allow_extra_args": True})
def download(
    context: typer.Context,
    year: Annotated[int, typer.Option(metavar="YEAR", help="2000, or a year from 2010 on.")],
    warehouse: WarehousePath,
    states: Annotated[
        list[str] | None, typer.Option(metavar="CODE...", help="Postal or FIPS codes. By default, the whole country.")
    ] = None,
    mirror: Annotated[str | None, typer.Option(metavar="URL", help="A copy of the Bureau's geo/tiger folder.")] = None,
    replace: Replace = False,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Fetches block groups from the Census Bureau, and stores them."""
    _configure(config, overrides)

    codes = " ".join([*(states or ()), *context.args]).replace(",", " ").split()
    _store(download_block_groups(year, codes, mirror or BUREAU), warehouse, None, replace)


@boundaries.command()
def vintage(
    year: Annotated[int, typer.Argument(metavar="YEAR", help="Of the files that were loaded.")],
    warehouse: WarehousePath,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """States the vintage of block groups that were loaded without one."""
    _configure(config, overrides)

    print(f"The warehouse's block groups are of vintage {state_vintage(Warehouse(warehouse), year)}.")


@boundaries.command()
def sensitive(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Files of polygons, folders or URIs.")],
    warehouse: WarehousePath,
    replace: Annotated[bool, typer.Option("--replace", help="Drop the stored places that these files lack.")] = False,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Stores places whose fixes are never used, and erases what is remembered there."""
    _configure(config, overrides)

    print(f"Sensitive places in the warehouse: {load_places(paths, Warehouse(warehouse), replace):,}.")


def _configure(config: Path | None, overrides: list[str] | None) -> None:
    settings = load_settings(config, overrides or ())

    use_spark_properties(settings.spark)


def _store(paths: Sequence[str | Path], warehouse: str, vintage: int | None, replace: bool) -> None:
    stored = load_boundaries(paths, warehouse, vintage, replace)
    if stored is None:
        print("The warehouse already has these block groups.")
        return
    print(f"The warehouse has {len(stored.table):,} block groups, of vintage {stored.vintage}.")
    if stored.repaired:
        print(f"Invalid shapes repaired: {stored.repaired:,}.")
    if stored.without_shape:
        print(f"Left out for having no area: {stored.without_shape:,}.")
