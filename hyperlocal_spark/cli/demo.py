"""`demo`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from hyperlocal_spark.cli.app import Config, Overrides, app
lazy from hyperlocal_spark.cli.evaluate import summary
lazy from hyperlocal_spark.pipeline.demo import DAYS, run_demo
lazy from hyperlocal_spark.settings import load_settings
lazy from hyperlocal_spark.settings.destinations import require_undated

FOLDER = Path("hyperlocal-demo")


@app.command()
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, or an earlier demo's.")] = FOLDER,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Invent a town and its bid logs, and run every stage on them."""
    settings = load_settings(config, overrides or ())

    require_undated(out)
    out = out.expanduser()
    done = run_demo(out.absolute(), settings)
    where = ["--date", DAYS[-1], "--warehouse", out / "warehouse", "--key-file", out / "secret"]
    print(
        f"{summary(done.evaluation)}\n"
        "These figures come from simulated IPs, and say nothing about real traffic.\n\n"
        f"  the report         {out / 'evaluation' / 'report.html'}\n"
        f"  the logs           {out / 'town' / 'logs'}\n"
        f"  areas and incomes  {out / 'enriched'}\n"
        f"  the Delta tables   {out / 'warehouse'}\n"
        f"  a bidder's lookup  {out / 'export'}\n"
        f"  as a MaxMind DB    {out / 'export-mmdb'}\n\n"
        f"Try: hyperlocal explain {done.example_ip} {shlex.join(map(str, where))}"
    )
