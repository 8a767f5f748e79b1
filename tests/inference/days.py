"""Small days for the robust method's Polars steps, which need no Spark."""

import zlib

import polars as pl

from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.inference.robust import fixes
from hyperlocal_spark.inference.robust.evidence import EVIDENCE, recall, remember
from hyperlocal_spark.inference.robust.ips import classify, observe, summarise
from hyperlocal_spark.inference.robust.visits import visits_of as find_visits
from hyperlocal_spark.ingest.crowds import Crowds
from hyperlocal_spark.settings.method import Robust
from tests.bids import DAY

COLUMNS = {
    **dict.fromkeys(("device", "ip_key", "prefix_key"), pl.Int64),
    **dict.fromkeys(("ms", "app_id"), pl.Int32),
    **dict.fromkeys(("anonymous", "truncated", "cellular"), pl.Boolean),
    **dict.fromkeys(("lat", "lon", "accuracy", "lastfix"), pl.Float64),
    "ssp_id": pl.UInt32,
    "geo_type": pl.Int8,
}
NO_HISTORY = pl.DataFrame(schema=EVIDENCE)


def number(name):
    return zlib.crc32(str(name).encode()) * 1_000_000_007


def seen(device, ip, minute, at=None, times=2, prefix=None, **others):
    """A few requests, some seconds apart. Each IP has a prefix of its own unless one is named."""
    lat, lon = at or (None, None)
    keys = {"device": device and number(device), "ip_key": number(ip), "prefix_key": number(prefix or f"{ip}/24")}
    row = keys | {"anonymous": device is None, "truncated": False, "app_id": 1, "ssp_id": 1, "lat": lat, "lon": lon}
    return [row | {"ms": int(minute * 60_000) + 5000 * count} | others for count in range(times)]


def visits_of(*sightings, day=DAY):
    requests = pl.DataFrame([row for rows in sightings for row in rows], COLUMNS)
    grades = fixes.read_grades(*fixes.find_shared_points(fixes.list_points(requests)))
    return find_visits(requests, grades, day, Key(b"secret"), Robust().max_speed_mps, Crowds()).with_columns(real=True)


def evidence_after(*sightings, history=NO_HISTORY, day=DAY):
    visits, history = visits_of(*sightings, day=day), recall(history, day, 30)
    places = observe(visits, Robust())
    return remember(history, places, classify(summarise(visits), places, history), day, Robust())
