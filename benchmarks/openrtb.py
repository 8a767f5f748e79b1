"""Gzipped OpenRTB for the benchmark: `write FLAT OUT` makes it from flat Parquet; `parse OUT` is a bare Spark read."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

REQUEST = """
    SELECT epoch_ms(ts) AS ts, ssp, json_merge_patch('{}', to_json({
        'id': request_id, 'at': 1, 'tmax': 120, 'imp': [{'id': '1', 'banner': {'w': 320, 'h': 50}, 'bidfloor': 0.2}],
        'app': {'bundle': app, 'cat': ['IAB9-30']},
        'device': {
            'ua': 'Mozilla/5.0 (Linux; Android 15) AppleWebKit/537.36 (KHTML, like Gecko) Mobile Safari/537.36',
            'os': 'android', 'ip': ip, 'ifa': nuid, 'connectiontype': connection_type, 'lmt': lmt,
            'geo': {'lat': lat, 'lon': lon, 'type': geo_type, 'accuracy': accuracy, 'lastfix': lastfix,
                    'country': 'USA'}},
        'regs': {'coppa': 0, 'us_privacy': us_privacy}})) AS request
    FROM flat"""
FIELDS = """
    ts long, ssp string, request struct<
        id: string, app: struct<bundle: string>,
        device: struct<ip: string, ifa: string, connectiontype: int, lmt: int,
                       geo: struct<lat: double, lon: double, type: int, accuracy: int, lastfix: int, country: string>>,
        regs: struct<coppa: int, us_privacy: string>>"""


def write(flat: str, out: str) -> None:
    import duckdb

    def convert(file: Path) -> None:
        with duckdb.connect(config={"threads": 1}) as db:
            db.execute("SET enable_progress_bar = false")
            db.read_parquet(str(file)).create_view("flat")
            db.execute(f"COPY ({REQUEST}) TO ? (FORMAT json, COMPRESSION gzip)", [f"{out}/{file.stem}.jsonl.gz"])

    Path(out).mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(convert, Path(flat).glob("*.parquet")))


def parse(folder: str) -> None:
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.master("local[*]").getOrCreate()
    spark.read.schema(FIELDS).json(folder).write.format("noop").mode("overwrite").save()


if __name__ == "__main__":
    commands = {"write": lambda: write(*sys.argv[2:]), "parse": lambda: parse(*sys.argv[2:])}
    commands[sys.argv[1]]()
