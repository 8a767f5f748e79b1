"""`forget`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from hyperlocal_spark.cli.app import Config, KeyFile, LogsPath, Overrides, WarehousePath, app, parse_days
from hyperlocal_spark.cli.operations import open_warehouse
from hyperlocal_spark.errors import InputError
lazy from hyperlocal_spark.identity.keys import load_key
lazy from hyperlocal_spark.pipeline import forget as pipeline
lazy from hyperlocal_spark.pipeline.forget import Forgetting

ListFile = Annotated[str | None, typer.Option(metavar="FILE", help="One a line; - reads standard input.")]


@app.command()
def forget(
    warehouse: WarehousePath,
    ips: Annotated[list[str] | None, typer.Argument(metavar="[IP]...", help="Addresses, networks or hashes.")] = None,
    devices: Annotated[list[str] | None, typer.Option("--device", metavar="ID", help="Needs the logs.")] = None,
    ips_from: ListFile = None,
    devices_from: ListFile = None,
    logs: LogsPath = None,
    days: Annotated[str | None, typer.Option("--date", metavar="FIRST..LAST", help="Trace only these days.")] = None,
    exports: Annotated[
        list[str] | None, typer.Option(metavar="DIR", help="Publish a clean snapshot there, and delete the others.")
    ] = None,
    key_file: KeyFile = None,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Erase IPs or devices, and keep them out of later runs."""
    ips, devices = _entries(ips, ips_from), _entries(devices, devices_from)
    if not (ips or devices):
        raise InputError("There is nothing to forget. Give IPs, --device, --ips-from or --devices-from.")
    target, settings = open_warehouse(warehouse, config, overrides)

    traced_days = parse_days(days) if days else None
    done = pipeline.forget(target, load_key(key_file), settings, ips, devices, logs, traced_days, exports or ())
    print(*summary(done, len(ips), len(devices)), sep="\n")


def summary(done: Forgetting, ips: int, devices: int) -> Iterator[str]:
    erased, trace = done.erased, done.trace
    if devices:
        yield f"Days of logs searched: {trace.days:,}."
        yield f"Devices found in the logs: {trace.devices_seen:,} of {devices:,}, on {trace.addresses:,} IPs."
    yield f"IPs found in the warehouse: {erased.matched_ips:,}" + ("." if devices else f" of {ips:,}.")
    rows = erased.rows | {"lookup": erased.rows["lookup"] + done.prefixes}
    yield f"Rows erased: {', '.join(f'{table} {count:,}' for table, count in rows.items())}."
    yield f"Barred from later runs: IPs {done.barred_ips:,}, devices {devices:,}."
    if trace.addresses:
        yield "The IPs that the devices used are not barred: other people's requests can locate them again."
    for folder in done.republished:
        yield f"Published {folder.location}" if folder.location else "There is no kept day to publish."
        yield f"Snapshots deleted from {folder.exports}: {folder.deleted:,}."
    if done.remaining:
        yield "These exports were not changed, and may still answer for them. Give their folder to --exports:"
        yield from (f"  {snapshot.location}" for snapshot in done.remaining)
    yield "Not changed: the logs, the output of `enrich`, and any copy of an export, such as a bidder's."


def _entries(given: list[str] | None, file: str | None) -> list[str]:
    lines = list(given or ())
    if file:
        try:
            content = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
            lines += content.decode("utf-8-sig").splitlines()
        except OSError, UnicodeDecodeError:
            # The name is not quoted: an address or id may have been passed in its place.
            raise InputError(
                "Cannot read the list to forget. Give the path of a UTF-8 file, one entry a line."
            ) from None
    return list(dict.fromkeys(filter(None, map(str.strip, lines))))
