"""From a day's logs to its requests: the beginning that `run`, `enrich` and `evaluate` share."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, timedelta
from typing import Any

import polars as pl
import pyarrow as pa
import shapely
from pyspark.sql import SparkSession

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.geography.atlas import Atlas
from hyperlocal_spark.geography.polygons import BOUNDS
from hyperlocal_spark.geography.sensitive import index_places
from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.inference import paper
from hyperlocal_spark.inference.robust import flow
from hyperlocal_spark.inference.robust.context import History
from hyperlocal_spark.inference.robust.flow import Located
from hyperlocal_spark.inference.robust.model import Model
from hyperlocal_spark.ingest.ip_databases.connection_types import load_connection_types, load_shared_networks
from hyperlocal_spark.ingest.ip_databases.ip_tables import read_content
from hyperlocal_spark.ingest.keying import Keying
from hyperlocal_spark.ingest.logs import LogFiles
from hyperlocal_spark.ingest.profile import CELLS_PER_DEGREE, Profile
from hyperlocal_spark.ingest.requests import Requests, prepare_requests
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.pipeline.sensitive import as_shapes, places_in_force
from hyperlocal_spark.pipeline.whole_day import read_whole_day
from hyperlocal_spark.runtime.buckets import count_buckets
from hyperlocal_spark.runtime.caching import releasing_caches
from hyperlocal_spark.runtime.progress import stage
from hyperlocal_spark.runtime.session import unless_set
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.warehouse import Warehouse, tables

REQUESTS_PER_NODE = 8  # Roughly. Spark shuffles only nodes, edges and points as ordinary rows.
# An SSP sends a form of address if nearly all its rows have it, or too many to be strays.
MAINLY, MAX_STRAYS, MAX_STRAY_SHARE = 0.9, 100, 0.05
BEFORE_MIDNIGHT = timedelta(hours=3)  # How far back the robust method follows a device into the day before.


def make_keying(key: Key, settings: Settings, warehouse: Warehouse | None = None) -> Keying:
    upstream_hash = settings.logs.upstream_hash
    types, places = settings.graph.connection_types, places_in_force(warehouse, settings)
    keying = Keying(
        key,
        upstream_hash,
        connection_types=load_connection_types(types, key, upstream_hash) if types else None,
        shared_networks=load_shared_networks(shared) if (shared := settings.graph.shared_networks) else None,
        is_sensitive=index_places(as_shapes(places)).covers if places else None,
    )
    if warehouse is None:
        return keying
    forgotten = warehouse.forgotten()
    return replace(keying, forgotten_ips=forgotten.ip_keys, forgotten_devices=forgotten.device_keys)


def describe_recipe(settings: Settings, warehouse: Warehouse) -> dict[str, Any]:
    """The settings as a day records them, with digests of the files behind them, which may change under one name."""
    contents = {
        "sensitive_places": b"".join(sorted(places_in_force(warehouse, settings))),
        "connection_types": b"".join(map(read_content, settings.graph.connection_types)),
        "shared_networks": b"".join(map(read_content, settings.graph.shared_networks)),
    }
    digests = {name: hashlib.sha256(content).hexdigest()[:16] for name, content in contents.items() if content}
    return settings.model_dump(mode="json") | {"contents": digests}


@contextmanager
def working_on(spark: SparkSession, logs: LogFiles) -> Iterator[None]:
    """Sizes Spark's shuffles to the logs, and frees what the block caches."""
    partitions = count_buckets(spark, logs.estimated_rows // REQUESTS_PER_NODE)
    with unless_set(spark, {"spark.sql.shuffle.partitions": partitions}), releasing_caches():
        yield


def read_requests(logs: LogFiles, day: date, keying: Keying, settings: Settings, history: History | None) -> Requests:
    robust = settings.inference.method == "robust"
    looks_back = robust and settings.logs.neighbouring_days

    def read(files: LogFiles) -> Requests:
        screened = files.read(margin=BEFORE_MIDNIGHT if looks_back else timedelta(0))
        return prepare_requests(screened, day, keying, settings, files.estimated_rows, history.rows if history else 0)

    with stage(f"Reading the logs of {day}"):
        requests = read_whole_day(logs, read)
    _require_rows(requests.profile, day)
    if keying.upstream_hash is None:
        _require_one_form(requests.profile)
    _require_matching_types(requests.profile, keying)
    return requests


def read_history(spark: SparkSession, warehouse: Warehouse, day: date, settings: Settings) -> History | None:
    record = warehouse.history_for(day, settings.retention)
    if record is None:
        return None
    evidence = warehouse.read(spark, tables.IP_EVIDENCE, record.day)
    return History(
        record.day, evidence, record.metrics["rows"][tables.IP_EVIDENCE.name], Model.from_json(record.details["model"])
    )


def locate(requests: Requests, history: History | None, atlas: Atlas, settings: Settings) -> Located:
    """By the settings' method."""
    if settings.inference.method == "robust":
        return flow.locate_day(requests, history, atlas, settings)
    return Located(paper.locate_day(requests, atlas.block_groups, settings))


def require_overlap(profile: Profile, block_groups: pa.Table) -> None:
    """`block_groups` needs only its BOUNDS."""
    if profile.cells.is_empty():
        return
    south, west = (profile.cells[name].to_numpy() for name in ("lat", "lon"))
    cells = shapely.STRtree(shapely.box(west, south, west + 1 / CELLS_PER_DEGREE, south + 1 / CELLS_PER_DEGREE))
    for some in block_groups.select(BOUNDS).to_batches(5000):
        if cells.query(shapely.box(*(column.to_numpy() for column in some.columns))).size:
            return
    raise InputError(
        "The logs and the boundaries do not overlap: no fix lies in or near a block group. "
        "Load the boundaries of the logs' states, and check that latitude and longitude are not swapped."
    )


def _require_rows(profile: Profile, day: date) -> None:
    counts = dict(profile.tallies.group_by("outcome").agg(pl.sum("requests")).rows())
    if max(counts) <= Outcome.BEFORE_MIDNIGHT and Outcome.USED not in counts:
        found = ", ".join(f"{counts[outcome]:,} {Outcome(outcome).name.lower()}" for outcome in sorted(counts))
        raise InputError(
            f"The logs hold no rows for {day} in UTC ({found}). Check --date; `hyperlocal check` shows their times."
        )


def _require_matching_types(profile: Profile, keying: Keying) -> None:
    hashed = profile.tallies.filter(outcome=Outcome.USED)["version"] == 0
    if keying.shared_networks and len(hashed) and hashed.all():
        raise InputError("The logs' hashed IPs cannot be found in graph.shared_networks. Leave the setting out.")
    if (types := keying.connection_types) is None or hashed.is_empty():
        return
    if types.ranges is None and not hashed.any() and keying.upstream_hash is None:
        raise InputError("graph.connection_types lists hashed IPs, and the logs' are raw. Declare logs.ip_hash.")
    if types.ranges is not None and hashed.all() and not len(types.cellular_keys):
        raise InputError(
            "graph.connection_types lists networks, in which the logs' hashed IPs cannot be found. "
            "Give a table by hashed IP, or leave the setting out."
        )


def _require_one_form(profile: Profile) -> None:
    """Raw and hashed addresses would make two graphs that never meet. A stray row of the other form is no mixture."""
    used = profile.tallies.filter(outcome=Outcome.USED).with_columns(hashed=pl.col("version") == 0)
    forms = used.group_by("ssp", "hashed").agg(pl.sum("requests"))
    mainly = pl.col("requests") > MAINLY * pl.sum("requests").over("ssp")
    often = (pl.col("requests") >= MAX_STRAYS) & (
        pl.col("requests") >= MAX_STRAY_SHARE * pl.sum("requests").over("ssp")
    )
    senders = dict(forms.filter(mainly | often).group_by("hashed").agg(pl.min("ssp")).rows())
    if len(senders) > 1:
        raise InputError(
            f"{senders[True]!r} sends hashed IPs and {senders[False]!r} raw ones, which cannot be matched. "
            "Declare the upstream hash with logs.ip_hash, or run them apart."
        )
