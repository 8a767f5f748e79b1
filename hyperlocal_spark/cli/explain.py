"""`explain`."""

from typing import Annotated

import typer

from hyperlocal_spark.cli.app import Config, Day, KeyFile, Overrides, WarehousePath, app, parse_day
lazy from hyperlocal_spark.cli.operations import open_warehouse
lazy from hyperlocal_spark.identity.keys import load_key
lazy from hyperlocal_spark.pipeline.explain import explain_ip


@app.command()
def explain(
    ip: Annotated[str, typer.Argument(metavar="IP", help="An address, a /24 or /48 network, or an upstream hash.")],
    date: Day,
    warehouse: WarehousePath,
    key_file: KeyFile = None,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Tell why an IP got its answer, or none."""
    day = parse_day(date)
    source, settings = open_warehouse(warehouse, config, overrides)

    print(explain_ip(ip, day, source, load_key(key_file), settings))
