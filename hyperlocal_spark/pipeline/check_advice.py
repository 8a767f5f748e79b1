"""What `check` tells the user to do, from the sample's values and from what became of its rows."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import polars as pl

from hyperlocal_spark.ingest.formats.advice import config_lines, listed, shown
from hyperlocal_spark.ingest.formats.batches import Batch
from hyperlocal_spark.ingest.formats.delimited import Delimited
from hyperlocal_spark.ingest.formats.fields import ColumnPath, dotted
from hyperlocal_spark.ingest.formats.guessing import are_hashes, are_integer_addresses, is_address, values_fit
from hyperlocal_spark.ingest.formats.requirements import propose_fields, worth_guessing
from hyperlocal_spark.settings.logs import CONSENT_FIELDS

WITHOUT = {
    "nuid": "no request can be followed to the next, so there are no moves",
    "lat": "nothing has a known place",
    "lon": "nothing has a known place",
}
# Outcomes that are the mark of a wrong mapping, once they take this share of an SSP's rows.
MAX_FAULTY_SHARE = 0.1
REMEDIES = {
    "too_long": "Write a record to a line.",
    "malformed": "Their cells do not match the header, or they are not JSON objects. Check logs.separator and format.",
    "no_time": "Check the ts mapping, logs.time_unit and logs.time_pattern.",
    "other_day": "Check --date, which is in UTC, and logs.time_zone.",
    "no_ip": "Check the ip mapping.",
    "bad_ip": "They are neither addresses nor MD5, SHA-1 or SHA-256 digests. Check the ip mapping.",
    "private_ip": "Map ip to the device's public address, not a proxy's.",
    "unreadable_us_privacy": "Map us_privacy to strings such as 1YNN, or to [] if the column is something else.",
    "unreadable_gpp": "Map gpp to whole GPP strings, or to [] if the column is something else.",
    "unreadable_consent": "Write regs and ext as JSON objects, or list them in logs.not_consent if they are not.",
    "outside_us": "Check the country mapping.",
}
MIN_USED_SHARE = 0.5
PLACEHOLDER_SHARE, PLACEHOLDER_ROWS = 0.1, 100  # No person makes this much of an SSP's traffic.
DIGEST_LENGTHS = (32, 40, 64)
EMBEDDED_ADDRESS = "[0-9]{1,3}(?:[.][0-9]{1,3}){3}"
POINT = r"(-?[0-9]+[.][0-9]{3,})[ ,;|]+(-?[0-9]+[.][0-9]{3,})"


class Proposal(NamedTuple):
    reason: str
    settings: Mapping[str, object]  # By dotted key within the source's table.


def mapping_advice(batch: Batch) -> Iterator[str]:
    """What is proposed comes as one block, which can be pasted whole."""
    guesses = propose_fields(batch, worth_guessing(batch))
    points = [] if batch.has("lat") or "lat" in guesses else list(_propose_point(batch))
    proposals = [*points, *_propose_address(batch), *_propose_escape(batch)]
    if guesses:
        columns = {f"fields.{field}": column for field, column in guesses.items()}
        proposals.insert(0, Proposal(f"has columns that look like {', '.join(guesses)}", columns))
    if proposals:
        lines = config_lines({key: value for each in proposals for key, value in each.settings.items()}, batch.table)
        reasons = ", and ".join(each.reason for each in proposals)
        yield f"{batch.name} {reasons}. Add to the config whatever of this is right:\n\n{lines}\n"
    for field in worth_guessing(batch):
        if field in WITHOUT and field not in guesses and not (points and field != "nuid"):
            yield f"{batch.name} has no column for {field}: {WITHOUT[field]}."
    for field, names in batch.source.fields.items():
        if names and not batch.has(field):
            yield f"No sampled row of {batch.name} has the column that is mapped to {field}. Check its spelling."
    if not (batch.holders or any(map(batch.has, CONSENT_FIELDS))):
        yield f"{batch.name} has no consent column. If it holds opt-outs, map lmt, us_privacy or gpp."


def _propose_point(batch: Batch) -> Iterator[Proposal]:
    """In the US, only a longitude is below -64."""
    for column in (column for column in batch.stored_as.columns(()) if column in batch.unused()):
        values = [value for value in batch.examples.get(column, ()) if value]
        points = [found for value in values if (found := re.search(POINT, value))]
        if len(points) > len(values) / 2:
            lat, lon = (2, 1) if float(points[0][1]) < -64 else (1, 2)
            calls = {"expressions.lat": _extract(column, POINT, lat), "expressions.lon": _extract(column, POINT, lon)}
            yield Proposal("has both degrees in one column", calls)
            return


def _propose_address(batch: Batch) -> Iterator[Proposal]:
    values = batch.sample("ip")
    if not values or batch.source.ips == "hashed" or values_fit("ip", values) or are_integer_addresses(values):
        return
    if are_hashes(values):
        if not all(len(value) in DIGEST_LENGTHS and re.fullmatch("[0-9a-fA-F]+", value) for value in values):
            yield Proposal("has IPs that look like hashes", {"ips": "hashed"})
    elif other := batch.guess(["ip"])["ip"]:
        yield Proposal("has its public addresses in another column", {"fields.ip": dotted(other)})
    elif sum(bool(re.search(EMBEDDED_ADDRESS, value)) and not is_address(value) for value in values) > len(values) / 2:
        call = _extract(batch.seen_as("ip")[0], EMBEDDED_ADDRESS, 0)
        yield Proposal("has its IPs within other text", {"expressions.ip": call})


def _propose_escape(batch: Batch) -> Iterator[Proposal]:
    layout = batch.stored_as
    if isinstance(layout, Delimited) and any(f"\\{layout.separator}" in line for line in layout.misfits):
        yield Proposal("has a backslash before the separators within cells", {"escape": "\\"})


def _extract(column: ColumnPath, pattern: str, group: int) -> str:
    reference = ".".join(f"`{name.replace('`', '``')}`" for name in column)
    return f"regexp_extract({reference}, '{pattern}', {group})"


def traffic_advice(ssps: pl.DataFrame, funnel: pl.DataFrame, declares_hash: bool) -> Iterator[str]:
    def names(condition: pl.Expr) -> str:
        return listed([(name,) for name in ssps.filter(condition)["ssp"]])

    if hashing := names(pl.col("hashed") > pl.col("used") / 2):
        yield (
            f"The IPs of {hashing} are hashed. Moves, inference and the lookup work. Prefix answers, databases of "
            "networks, and telling truncated or private addresses do not."
        )
        if not declares_hash:
            yield "Until logs.ip_hash names that hash, no raw address can be matched: a bidder's, or another source's."
        if not declares_hash and (raw := names(pl.col("hashed") < pl.col("used") / 2)):
            yield f"`run` will refuse these logs until then, because {raw} sends raw IPs."
    if crowded := names(pl.col("busiest_id") > pl.max_horizontal(PLACEHOLDER_ROWS, pl.col("used") * PLACEHOLDER_SHARE)):
        yield (
            f"One device id makes much of the traffic of {crowded}. `run` ignores an id with more than "
            "graph.max_device_requests in a day, and those in logs.placeholder_ids."
        )
    shares = funnel.with_columns(share=pl.col("requests") / pl.sum("requests").over("ssp"))
    for (ssp,), outcomes in shares.sort("ssp", "share").group_by("ssp", maintain_order=True):
        dropped = dict(outcomes.filter(pl.col("outcome") != "used").select("outcome", "share").rows())
        faults = [outcome for outcome in REMEDIES if dropped.get(outcome, 0) > MAX_FAULTY_SHARE]
        for outcome in faults:
            yield f"{dropped[outcome]:.0%} of the rows of {shown(ssp)} are {outcome}. {REMEDIES[outcome]}"
        if not faults and sum(dropped.values()) > 1 - MIN_USED_SHARE:
            yield (
                f"{sum(dropped.values()):.0%} of the rows of {shown(ssp)} are dropped, most often as "
                f"{list(dropped)[-1]}. Check that the column means what its field does."
            )
