"""Small invented days as Arrow tables, which the warehouse takes with no JVM."""

from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import pyarrow as pa

from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.lookup.keyer import describe_keying
from hyperlocal_spark.settings.operations import Gate, Retention
from hyperlocal_spark.warehouse import DayResult, tables

KEY = Key(b"a secret for tests")
FINGERPRINT = KEY.fingerprint
HOME, OFFICE, CARRIER, NETWORK = "24.10.20.30", "24.10.20.31", "24.10.20.99", "24.10.20.0/24"
SMALL, LARGE, ELSEWHERE = "360610001001", "360610001002", "360610002001"
AREAS_KM2 = {SMALL: 0.1, LARGE: 2.0, ELSEWHERE: 0.3, "360470001001": 0.2}


def october(number):
    return date(2026, 10, 1) + timedelta(number - 1)


def block_groups(vintage="2020"):
    rows = [
        {"geoid": geoid, "geometry": b"", "lat": 40.0, "lon": -74.0, "area_m2": km2 * 1e6, "vintage": vintage}
        for geoid, km2 in AREAS_KM2.items()
    ]
    return pa.Table.from_pylist(rows, tables.BLOCK_GROUPS.schema)


def answer(ip, area_id, confidence=0.9, expires=date(2100, 1, 1)):
    level = {12: "block_group", 11: "tract", 5: "county", 0: None}[len(area_id or "")]
    return {
        "ip_key": KEY.of_text(ip) if isinstance(ip, str) else ip,
        "level": level,
        "area_id": area_id,
        "geoid": area_id if level == "block_group" else None,
        "confidence": confidence if area_id else None,
        "radius_m": 50.0 if area_id else None,
        "source": "observed" if area_id else "cellular",
        "expires": expires,
    }


def funnel(*rows):
    """Of (ssp, outcome, requests, fixes)."""
    return pa.Table.from_pylist(
        [dict(zip(tables.FUNNEL.columns, row, strict=True)) for row in rows], tables.FUNNEL.schema
    )


def result(number, home=SMALL, method="robust", lookup=None, **changes):
    day = october(number)
    keys = {ip: KEY.of_text(ip) for ip in (HOME, OFFICE, CARRIER)}
    nodes = [
        {"node_id": 1, "ip_key": keys[HOME], "kind": "fixed"},
        {"node_id": 2, "ip_key": keys[OFFICE], "kind": "fixed"},
        {"node_id": 3, "ip_key": keys[CARRIER], "kind": "mobile", "seen_at": datetime.combine(day, time(8), UTC)},
    ]
    if lookup is None:
        lookup = [answer(HOME, home), answer(OFFICE, LARGE, 0.6), answer(CARRIER, None), answer(NETWORK, SMALL[:11])]
    rows = {
        tables.NODES: nodes,
        tables.EDGES: [{"src": src, "dst": 3, "num_moves": 1, "min_iat": 60.0, "iat_counts": [1, 0]} for src in (1, 2)],
        tables.LOCATIONS: [node | {"geoid": home} for node in nodes],
        tables.LOOKUP: lookup,
    }
    if method == "robust":
        rows[tables.IP_EVIDENCE] = [
            {"ip_key": keys[ip], "prefix_key": KEY.of_text(NETWORK), "lat": 40.0, "last_seen": day - timedelta(age)}
            for ip, age in ((HOME, 0), (OFFICE, 29))
        ]
    made = {
        "key_fingerprint": FINGERPRINT,
        "keying": describe_keying(KEY.secret, None),
        "funnel": funnel(("alpha", "used", 10, 5)),
        "tables": {table: pa.Table.from_pylist(content, table.schema) for table, content in rows.items()},
    }
    return DayResult(day=day, method=method, **(made | changes))


def publish(warehouse, *results, force=False):
    with warehouse.writer() as writer:
        records = [writer.publish(result(each) if isinstance(each, int) else each, Gate(), force) for each in results]
    return records[-1]


def run_nightly(warehouse, *numbers, **changes):
    """As `run` does: each day begins with the evidence that it finds, and is followed by a prune."""
    for number in numbers:
        history = warehouse.history_for(october(number), Retention())
        with warehouse.writer() as writer:
            writer.publish(result(number, depends_on=history and history.day, **changes), Gate())
            writer.prune(Retention(), sparing=october(number))


def statuses(warehouse):
    return [(record.day.day, str(record.status)) for record in warehouse.days()]


def served(warehouse):
    """All that a reader can get, in a form that can be compared."""
    return {
        (record.day, str(record.status), table.name): sorted(
            map(repr, warehouse.read_arrow(table, record.day).to_pylist())
        )
        for record in warehouse.days()
        for table in tables.DAILY
        if record.serving and not record.pruned
    }


def files_under(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
