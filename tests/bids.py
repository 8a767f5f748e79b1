"""Small hand-made logs, and a grid of block groups to put them in."""

import json
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import shapely

DAY = date(2026, 3, 10)
CELL = 1 / 64  # Exact in binary, so that a point can lie exactly on a border.
SCHEMA = pa.schema(
    {
        **dict.fromkeys(("request_id", "ssp", "app", "nuid", "ip", "gpp"), pa.string()),
        "ts": pa.timestamp("us", "UTC"),
        **dict.fromkeys(("lat", "lon"), pa.float64()),
        **dict.fromkeys(("connection_type", "geo_type", "lmt"), pa.int32()),
    }
)


def bid(device, ip, second, at=None, day=DAY, **others):
    """A request `second`s into the day, with the fix `at` (lat, lon)."""
    lat, lon = at or (None, None)
    ts = datetime(day.year, day.month, day.day, tzinfo=UTC) + timedelta(seconds=second)
    return {"ssp": "east", "nuid": device, "ip": ip, "ts": ts, "lat": lat, "lon": lon} | others


def as_table(bids):
    return pa.Table.from_pylist([{"request_id": str(number)} | row for number, row in enumerate(bids)], SCHEMA)


def save_logs(folder, bids):
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(as_table(bids), folder / "bids.parquet")
    return folder


def geoid(row, column):
    return f"36001{row:03}{column:03}1"


def inside(row, column, north=0.0):
    """A point near the middle of a block group, with all the digits of a real fix."""
    return 41 + (row + 0.5) * CELL + 0.0000137 + north, -74 + (column + 0.5) * CELL + 0.0000291


def save_grid(path, size=10):
    cells = [(row, column) for row in range(size) for column in range(size)]
    boxes = [shapely.box(-74 + x * CELL, 41 + y * CELL, -74 + (x + 1) * CELL, 41 + (y + 1) * CELL) for y, x in cells]
    table = pa.table({"GEOID20": [geoid(*cell) for cell in cells], "geometry": shapely.to_wkb(boxes)})
    geo = {"primary_column": "geometry", "columns": {"geometry": {"encoding": "WKB"}}}
    pq.write_table(table.replace_schema_metadata({"geo": json.dumps(geo)}), path)
    return path


def stay(device, ip, second, at=None, day=DAY, **others):
    """Three requests in 20 s. Their fixes differ by a few metres, as live ones do, and `at` is the median."""
    return [
        bid(device, ip, second + 10 * step, at and (at[0] + (step - 1) * 2e-5, at[1]), day, **others)
        for step in range(3)
    ]


def bystanders(day=DAY):
    """Strangers on one carrier's network, far apart, who prove the usual source."""
    places = [inside(row, column, north=-0.004) for row in range(5, 10) for column in range(5)]
    stays = (
        stay(f"bystander {n}", f"24.0.0.{n + 1}", 60_000, at, day, connection_type=6) for n, at in enumerate(places)
    )
    return [row for rows in stays for row in rows]
