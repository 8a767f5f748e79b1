"""Times both kinds of export, and their readers, on random addresses: python benchmarks/export_speed.py [ROWS]

A third are IPv6. The addresses are spread thinly and every record differs, which is the worst case for a database.
Each step is a process of its own, so that its peak memory can be told.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from datetime import date

import maxminddb
import numpy as np
import polars as pl
import psutil
import pyarrow as pa

from hyperlocal_spark.identity.addresses import spell_addresses
from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.ingest.address_keys import address_keys
from hyperlocal_spark.lookup import Lookup
from hyperlocal_spark.lookup.files import read_latest
from hyperlocal_spark.lookup.keyer import describe_keying
from hyperlocal_spark.serving.export import export_lookup
from hyperlocal_spark.serving.mmdb.naming import Naming, name_networks
from hyperlocal_spark.settings.operations import Gate
from hyperlocal_spark.warehouse import DayResult, Warehouse, tables

KEY = Key(b"a secret for benchmarks")
ASKED, AREAS, CHUNK = 100_000, 242_335, 1_000_000
RNG = np.random.default_rng(1)


def invent_addresses(count):
    """IPv4 ones in a billion addresses, and IPv6 ones in 16 carriers' /32s."""
    v4 = RNG.integers(11 << 24, 75 << 24, count - count // 3, np.uint64)
    v6 = RNG.integers(0x2601_0000 << 32, 0x2601_0010 << 32, count // 3, np.uint64)
    return pl.concat([spell_addresses(4, pl.Series(v4)), spell_addresses(6, pl.Series(v6))])


def invent_day(folder, rows):
    chunks = [invent_addresses(min(CHUNK, rows - start)) for start in range(0, rows, CHUNK)]
    chunks[0].sample(min(ASKED, rows)).to_frame("ip").write_parquet(f"{folder}/asked.parquet")
    names = pl.concat(name_networks(address_keys(chunk, KEY), False) for chunk in chunks)
    is_address = pl.col("length").is_in([32, 64])
    names = pl.concat([names.filter(is_address).head(rows * 9 // 10), names.remove(is_address).head(rows // 10)])
    names = names.unique("ip_key")
    names.write_parquet(f"{folder}/names.parquet")
    ids, size = pa.array([f"{number:012}" for number in range(AREAS)]), len(names)
    places = {"lat": RNG.uniform(30, 45, AREAS), "lon": RNG.uniform(-120, -75, AREAS), "area_m2": np.full(AREAS, 1e6)}
    block_groups = pa.table({"geoid": ids, "geometry": pa.repeat(b"", AREAS), **places, "vintage": ["2020"] * AREAS})
    areas = ids.take(RNG.integers(0, AREAS, size))
    constants = {"level": "block_group", "source": "observed", "expires": date.max}
    columns = {name: pa.repeat(value, size) for name, value in constants.items()}
    measures = {"confidence": RNG.uniform(0.6, 1, size).round(4), "radius_m": RNG.uniform(10, 3000, size).round()}
    lookup = pa.table({"ip_key": names["ip_key"], "area_id": areas, "geoid": areas, **measures, **columns})
    funnel, keying = tables.FUNNEL.schema.empty_table(), describe_keying(KEY.secret, None)
    day = DayResult(date(2026, 10, 1), "robust", KEY.fingerprint, funnel, {tables.LOOKUP: lookup}, keying=keying)
    with Warehouse(f"{folder}/warehouse").writer() as writer:
        writer.store_block_groups(block_groups)
        writer.publish(day, Gate())


def export(folder, label, file_format, naming=None):
    start = time.perf_counter()
    made = export_lookup(Warehouse(f"{folder}/warehouse"), f"{folder}/{file_format}", None, file_format, naming=naming)
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    size = sum(file["bytes"] for file in made.manifest["files"]) / 1e9
    print(f"{label}: {made.manifest['rows']:,} rows in {seconds:.0f} s and {peak:.1f} GB of memory; {size:.1f} GB")


def export_parquet(folder, rows):
    export(folder, "Parquet", "parquet")


def export_database(folder, rows):
    export(folder, "mmdb", "mmdb", Naming(KEY, in_logs=lambda since: [pl.read_parquet(f"{folder}/names.parquet")]))


def export_database_again(folder, rows):
    export(folder, "mmdb, named from the previous one", "mmdb", Naming(KEY))


def ask(folder, rows):
    ips, before = pl.read_parquet(f"{folder}/asked.parquet")["ip"].to_list(), psutil.Process().memory_info()
    start = time.perf_counter()
    lookup = Lookup(f"{folder}/parquet", KEY.secret)
    seconds, after = time.perf_counter() - start, psutil.Process().memory_info()
    shared = after.shared - before.shared
    own = after.rss - before.rss - shared
    print(f"Lookup opens in {seconds:.2f} s: {shared / len(lookup):.0f} bytes a row shared, {own / 1e6:.0f} MB its own")
    database = maxminddb.open_database(f"{folder}/mmdb/{read_latest(f'{folder}/mmdb')}/hyperlocal.mmdb")
    assert all((database.get(ip) or {}).get("area_id") == (lookup.get(ip) or [None] * 2)[1] for ip in ips)
    cases = {"IPv4": [ip for ip in ips if "." in ip], "IPv6": [ip for ip in ips if ":" in ip]}
    cases["IPv4, unknown"] = [f"8{ip[1:]}" for ip in cases["IPv4"]]
    for case, asked in cases.items():
        start = time.process_time()
        answered = sum(lookup.get(ip) is not None for ip in asked)
        print(
            f"{case}: {(time.process_time() - start) / len(asked) * 1e6:.1f} µs, {answered / len(asked):.0%} answered"
        )


def main(rows):
    with tempfile.TemporaryDirectory() as folder:
        for step in (invent_day, export_parquet, export_database, export_database_again, ask):
            process = multiprocessing.get_context("spawn").Process(target=step, args=(folder, rows))
            process.start()
            process.join()
            if process.exitcode:
                sys.exit(process.exitcode)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20_000_000)
