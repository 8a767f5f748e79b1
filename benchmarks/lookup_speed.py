"""Times `Lookup.get` on a snapshot of random addresses: python benchmarks/lookup_speed.py [ROWS]"""

import random
import sys
import tempfile
import time
from datetime import date
from ipaddress import IPv4Address, IPv6Address

import pyarrow as pa

from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.lookup import Lookup
from hyperlocal_spark.lookup.keyer import Keyer, describe_keying
from hyperlocal_spark.serving.export import export_lookup
from hyperlocal_spark.settings.operations import Gate
from hyperlocal_spark.warehouse import DayResult, Warehouse, tables

KEY = Key(b"a secret for benchmarks")
ASKED = 100_000


def export_snapshot(folder: str, names: list[str], rows: int) -> str:
    """Of `names`, padded with random keys to `rows`."""
    keys = [*map(Keyer(KEY.secret).key, names), *(random.getrandbits(64) - 2**63 for _ in range(rows - len(names)))]
    areas = pa.array([f"{number:012}" for number in range(242_335)]).take([key % 242_335 for key in keys])
    constants = {"level": "block_group", "confidence": 0.9, "radius_m": 50.0, "source": "observed", "expires": date.max}
    columns = {name: pa.repeat(value, len(keys)) for name, value in constants.items()}
    lookup = pa.table({"ip_key": keys, "area_id": areas, "geoid": areas, **columns})
    funnel, keying = tables.FUNNEL.schema.empty_table(), describe_keying(KEY.secret, None)
    day = DayResult(date(2026, 10, 1), "robust", KEY.fingerprint, funnel, {tables.LOOKUP: lookup}, keying=keying)
    warehouse = Warehouse(f"{folder}/warehouse")
    with warehouse.writer() as writer:
        writer.publish(day, Gate())
    return export_lookup(warehouse, f"{folder}/exports").location


def main(rows: int) -> None:
    random.seed(1)
    known, neighbours, unknown = ([str(IPv4Address(random.getrandbits(32))) for _ in range(ASKED)] for _ in range(3))
    v6 = [str(IPv6Address(0x2601 << 112 | random.getrandbits(112))) for _ in range(ASKED)]
    prefixes = [Keyer(KEY.secret).names(ip)[1] for ip in (*neighbours, *v6)]
    with tempfile.TemporaryDirectory() as folder:
        snapshot = export_snapshot(folder, [*known, *prefixes], rows)
        start = time.perf_counter()
        lookup = Lookup(snapshot, KEY.secret)
    print(f"{len(lookup):,} rows loaded in {time.perf_counter() - start:.1f} s")
    cases = {"IPv4, by address": known, "IPv4, by prefix": neighbours, "IPv4, unknown": unknown, "IPv6, by prefix": v6}
    for case, ips in cases.items():
        start = time.process_time()
        answered = sum(lookup.get(ip) is not None for ip in ips)
        print(f"{case}: {(time.process_time() - start) / ASKED * 1e6:.1f} µs, {answered / ASKED:.0%} answered")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2_000_000)
