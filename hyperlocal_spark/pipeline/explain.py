"""`explain`: from an address, a network or a hash to its key, and from the key to an account. It needs no Spark."""

import textwrap
from datetime import date

import pyarrow.compute as pc

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.ingest.address_keys import address_keys
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.serving.explanation import Explainer
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.settings.logs import Logs
from hyperlocal_spark.warehouse import DayRecord, Warehouse, tables

HEADING_WIDTH, LINE_WIDTH = 13, 110


def explain_ip(ip: str, day: date, warehouse: Warehouse, key: Key, settings: Settings) -> str:
    """The text never repeats `ip`."""
    record = warehouse.day(day)
    ip_key, prefix_key = _keys(ip, record, warehouse, key, settings)
    prefix = "" if prefix_key is None else f", in the prefix with key {prefix_key},"
    lines = [f"The IP with key {ip_key}{prefix} on {day}, by {record.method}", ""]
    for heading, entries in Explainer(warehouse, record, ip_key, prefix_key).sections():
        for position, entry in enumerate(entries):
            first = (heading if position == 0 else "").ljust(HEADING_WIDTH)
            lines.append(textwrap.fill(entry, LINE_WIDTH, initial_indent=first, subsequent_indent=" " * HEADING_WIDTH))
    return "\n".join(lines)


def _keys(ip: str, record: DayRecord, warehouse: Warehouse, key: Key, settings: Settings) -> tuple[int, int | None]:
    recorded = Logs.model_validate(record.settings["logs"])
    upstream_hash = settings.logs.upstream_hash or recorded.upstream_hash
    warehouse.require_same_keys(key, upstream_hash)
    found = address_keys([ip], key, upstream_hash).row(0, named=True)
    if found["outcome"] == Outcome.BAD_IP and any(source.ips == "hashed" for source in (recorded, *recorded.sources)):
        found = address_keys([ip], key, hashed=True).row(0, named=True)
    if found["outcome"] == Outcome.PRIVATE_IP:
        raise InputError("That is a private or reserved address, which is never located. Give a public one.")
    if found["outcome"] != Outcome.USED:
        raise InputError("IP is not an address, a /24 or /48 network, or a hash. Give it as the logs have it.")
    # An address that ends in zero stands for its network, unless it was seen as itself.
    if found["network"] or (found["bare"] and not _is_node(found["ip_key"], record, warehouse)):
        return found["prefix_key"], None
    return found["ip_key"], found["prefix_key"]


def _is_node(ip_key: int, record: DayRecord, warehouse: Warehouse) -> bool:
    table = tables.IP_EVIDENCE if record.remembers else tables.NODES
    return len(warehouse.read_arrow(table, record.day, pc.field("ip_key") == ip_key)) > 0
