"""Small days for the robust method's Polars steps, which need no Spark."""

import zlib

import polars as pl

from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.inference.robust import sources, trust
from hyperlocal_spark.inference.robust.evidence import EVIDENCE, recall, remember
from hyperlocal_spark.inference.robust.fixes import describe_fixes
from hyperlocal_spark.inference.robust.ips import classify, observe, summarise
from hyperlocal_spark.inference.robust.shared_points import crowds_of, list_senders
from hyperlocal_spark.inference.robust.visits import VisitFinder
from hyperlocal_spark.ingest.crowds import Crowds
from hyperlocal_spark.settings.method import Robust
from tests.bids import DAY, inside

COLUMNS = {
    **dict.fromkeys(("device", "ip_key", "prefix_key"), pl.Int64),
    **dict.fromkeys(("ms", "app_id", "id_scope"), pl.Int32),
    **dict.fromkeys(("anonymous", "truncated", "cellular", "relayed"), pl.Boolean),
    **dict.fromkeys(("lat", "lon", "accuracy", "lastfix"), pl.Float64),
    "ssp_id": pl.UInt32,
    "geo_type": pl.Int8,
}
NO_HISTORY = pl.DataFrame(schema=EVIDENCE)


def number(name):
    return zlib.crc32(str(name).encode()) * 1_000_000_007


def seen(device, ip, minute, at=None, times=2, prefix=None, noise=2e-5, **others):
    """A few requests, some seconds apart. Each IP has a prefix of its own unless one is named."""
    lat, lon = at or (None, None)
    keys = {"device": device and number(device), "ip_key": number(ip), "prefix_key": number(prefix or f"{ip}/24")}
    row = keys | {"anonymous": device is None, "truncated": False, "app_id": 1, "id_scope": 0, "ssp_id": 1, "lon": lon}
    lats = [lat and lat + (count - (times - 1) / 2) * noise for count in range(times)]
    return [row | {"ms": int(minute * 60_000) + 5000 * count, "lat": lats[count]} | others for count in range(times)]


def strangers(at=lambda n: inside(n // 8, n % 8, north=-0.004), count=40, **others):
    """On one carrier's network. By default they are far apart, as true fixes would have them."""
    return [
        seen(f"stranger {n}", f"carrier {n}", 1000, at(n), prefix="carrier", cellular=True, **others)
        for n in range(count)
    ]


def as_requests(*sightings):
    return pl.DataFrame([row for rows in sightings for row in rows], COLUMNS).with_columns(
        pl.col("relayed").fill_null(False)
    )


def grade(requests, earlier=None):
    """`grade_sources`, with every fix in the sample."""
    fixes, earlier = describe_fixes(requests.drop_nulls("lat")), earlier or trust.Trust()
    judged = trust.judge_sources(sources.observe_sources(fixes, fixes), fixes.group_by("source").len("fixes"), earlier)
    return trust.hear_witnesses(fixes, judged, crowds_of(list_senders(fixes), sources.false_ones(judged)), earlier)


def finder_for(requests, day=DAY):
    grading = grade(requests)
    return VisitFinder(day, Key(b"secret"), grading.grades, grading.trust, Robust().max_speed_mps, Crowds())


def visits_of(*sightings, day=DAY):
    """On a day when strangers have proved the usual source."""
    finder = finder_for(as_requests(*strangers(), *sightings), day)
    return finder(as_requests(*sightings)).with_columns(real=True)


def evidence_after(*sightings, history=NO_HISTORY, day=DAY):
    visits, history = visits_of(*sightings, day=day), recall(history, day, 30)
    places = observe(visits, Robust())
    return remember(history, places, classify(summarise(visits), places, history), day, Robust())
