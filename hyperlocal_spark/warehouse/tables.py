"""One declaration for each table."""

from dataclasses import dataclass, field

import pyarrow as pa

FORMAT = 1  # Of the warehouse as a whole. Raise it when older code would misread a table.
LEVELS = {"block_group": 12, "tract": 11, "county": 5}  # The length of an area's id, finest first.

LONG, DOUBLE, STRING, BOOLEAN, DATE = pa.int64(), pa.float64(), pa.string(), pa.bool_(), pa.date32()
TIMESTAMP = pa.timestamp("us", tz="UTC")


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, pa.DataType] = field(compare=False, repr=False)  # All but `day`, if that is a partition.
    partitions: tuple[str, ...] = ("day",)

    @property
    def schema(self) -> pa.Schema:
        """What a reader gets of one day."""
        return pa.schema(self.columns)

    @property
    def stored_schema(self) -> pa.Schema:
        return self.schema.append(pa.field("day", DATE)) if self.partitions else self.schema


NODES = Table("nodes", {"node_id": LONG, "ip_key": LONG, "kind": STRING, "seen_at": TIMESTAMP, "known": BOOLEAN})
EDGES = Table(
    "edges", {"src": LONG, "dst": LONG, "num_moves": LONG, "min_iat": DOUBLE, "iat_counts": pa.list_(pa.int32())}
)
LOCATIONS = Table(
    "locations",
    {
        "node_id": LONG,
        "ip_key": LONG,
        "seen_at": TIMESTAMP,
        "geoid": STRING,
        "level": STRING,
        "area_id": STRING,
        "source": STRING,
        "confidence": DOUBLE,
        "radius_m": DOUBLE,
        "replaces_fixes": BOOLEAN,  # The node's requests carry coordinates that are not to be believed.
    },
)
IP_EVIDENCE = Table(
    "ip_evidence",
    {
        "ip_key": LONG,
        "prefix_key": LONG,
        "kind": STRING,
        "lat": DOUBLE,
        "lon": DOUBLE,
        "error_m": DOUBLE,
        "weight": DOUBLE,
        "observed": BOOLEAN,  # False only for the inferences that the first release kept.
        "days_seen": pa.int32(),
        "last_seen": DATE,
        "reason": STRING,  # For the kind.
        # The day's requests from the IP, and its fixes by their fate; null if it was not seen.
        **dict.fromkeys(
            ("requests", "good_fixes", "false_fixes", "coarse_fixes", "stale_fixes", "too_fast_fixes"), LONG
        ),
    },
    partitions=("day", "last_seen"),  # Expiring old evidence then rewrites no file.
)
LOOKUP = Table(
    "lookup",
    {
        "ip_key": LONG,
        "level": STRING,
        "area_id": STRING,  # Null stops a bidder's search.
        "geoid": STRING,
        "confidence": DOUBLE,
        "radius_m": DOUBLE,
        "source": STRING,
        "expires": DATE,  # The first day on which the row is not to be believed.
    },
)
FUNNEL = Table("funnel", {"ssp": STRING, "outcome": STRING, "requests": LONG, "fixes": LONG})

PERSONAL = (LOOKUP, NODES, EDGES, LOCATIONS, IP_EVIDENCE)  # The executors write these, and retention empties them.
DAILY = (*PERSONAL, FUNNEL)  # `days` names a version of each.

DAYS = Table(
    "days",
    {
        "day": DATE,
        "status": STRING,
        "method": STRING,
        "finished_at": TIMESTAMP,
        "code_version": STRING,
        "key_fingerprint": STRING,
        "vintage": STRING,
        "depends_on": DATE,
        "remembers": BOOLEAN,
        "pruned": BOOLEAN,
        **dict.fromkeys(("keying", "inputs", "settings", "details", "metrics", "replaced"), STRING),  # JSON.
        "began_with": STRING,
        **{f"{table.name}_version": LONG for table in DAILY},
    },
    partitions=(),
)
FORGOTTEN = Table("forgotten", {"kind": STRING, "key": LONG, "key_fingerprint": STRING}, partitions=())
SENSITIVE_PLACES = Table("sensitive_places", {"geometry": pa.binary()}, partitions=())  # Polygons as WKB.
BLOCK_GROUPS = Table(
    "block_groups",
    {"geoid": STRING, "geometry": pa.binary(), "lat": DOUBLE, "lon": DOUBLE, "area_m2": DOUBLE, "vintage": STRING},
    partitions=(),
)  # And whatever else the loader adds.
# And a column for each attribute. A row is a block group, a tract or a county.
ATTRIBUTES = Table("attributes", {"area_id": STRING, "_vintage": STRING}, partitions=())

ALL = (*DAILY, DAYS, FORGOTTEN, SENSITIVE_PLACES, BLOCK_GROUPS, ATTRIBUTES)
