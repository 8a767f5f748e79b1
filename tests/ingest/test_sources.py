"""Tables, Spark's other formats, expressions and filters."""

import json
import uuid
from datetime import timedelta
from ipaddress import ip_address

import pyarrow as pa
import pytest
from pyspark.sql import functions as F

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.ingest.formats.files import Holds, list_files
from hyperlocal_spark.ingest.logs import find_logs, read_logs
from hyperlocal_spark.runtime.jvm import HadoopFiles
from hyperlocal_spark.runtime.listing import ArrowFiles
from hyperlocal_spark.settings import Settings
from tests.ingest.test_logs import DAY, DEVICE, FLAT, HEADER, ID, IP, NOON, ROW, json_lines, outcomes, read, write


def screened(spark, columns, **logs):
    rows = spark.createDataFrame(pa.table(columns)).coalesce(1)
    return read_logs(spark, rows, DAY, Settings(logs=logs)).toArrow().to_pydict()


def test_tables_and_sparks_formats_give_the_same_rows(spark, tmp_path):
    today = [FLAT | {"ts": NOON, "lmt": lmt, "day": str(DAY)} for lmt in (0, 1)]
    rows = spark.createDataFrame(pa.Table.from_pylist(today)).coalesce(1)
    later = rows.withColumns({"ts": F.lit(NOON + timedelta(9)), "day": F.lit("2026-10-10")})
    for file_format in ("orc", "avro"):
        rows.write.save(str(tmp_path / file_format), file_format)
    rows.write.save(str(tmp_path / "csv"), "csv", header=True, encoding="UTF-16LE", lineSep="\n", sep="~")
    rows.union(later).write.saveAsTable("bids", "parquet", "overwrite", "day", path=str(tmp_path / "table"))
    request = F.to_json(
        F.struct(F.struct(F.col("nuid").alias("ifa"), "ip", "lmt", F.struct("lat", "lon").alias("geo")).alias("device"))
    )
    rows.select("ts", request.alias("payload")).write.parquet(str(tmp_path / "text"))
    options = {"header": True, "encoding": "UTF-16LE", "multiLine": True, "sep": "~"}
    sources = [
        *({"name": name, "path": str(tmp_path / name)} for name in ("orc", "avro", "text")),
        {"name": "csv", "path": str(tmp_path / "csv"), "format": "csv", "options": options},
        {"name": "filtered", "table": "bids", "filter": "day = '{date}'"},
        {"name": "by time", "table": "bids"},
        {"name": "out", "path": str(tmp_path / "nothing"), "optional": True},
    ]
    try:
        found = read(spark, None, sources=sources)
    finally:
        spark.sql("DROP TABLE bids")

    assert sorted(row["ssp"] for row in found) == sorted(2 * [source["name"] for source in sources[:-1]])
    assert outcomes(found) == {"used": 6, "opt_out_lmt": 6}
    assert len({(row["ts"], row["ip"], row["lat"], row["lon"], row["device"]) for row in found}) == 1


def test_expressions_and_a_filter_work_on_text_and_lose_no_row(spark, tmp_path):
    def event(kind="bid", at="1790856000", choice="yes"):
        return {"kind": kind, "meta": {"at": at, "peer": f"ip={IP};", "tracking_allowed": choice}, "pos": "40.5|-74.25"}

    events = json_lines(event(), event(choice="no"), event(at="soon"), event(kind="click"))
    expressions = {
        "ts": "timestamp_seconds(cast(meta.at as long))",
        "ip": "regexp_extract(meta.peer, 'ip=([^;]*)')",
        "lat": "split_part(pos, '|', 1)",
        "lon": "split_part(pos, '|', 2)",
        "lmt": "meta.tracking_allowed <> 'yes'",
    }
    rows = read(spark, write(tmp_path / "a.jsonl", events + "{\n"), expressions=expressions, filter="kind = 'bid'")
    assert outcomes(rows) == {"used": 1, "opt_out_lmt": 1, "no_time": 1, "malformed": 1}
    assert (rows[0]["ts"], rows[0]["ip"], rows[0]["lat"], rows[0]["lon"]) == (NOON, IP, 40.5, -74.25)
    with pytest.raises(InputError, match="would copy coordinates"):
        read(spark, tmp_path, ["pos"], expressions=expressions)


@pytest.mark.parametrize(
    ("logs", "message"),
    [
        ({"expressions": {"ip": f"coalesce(peer, '{IP}')"}}, "logs.expressions.ip: there is no `peer`"),
        ({"filter": f"ip <> '{IP}' and"}, "logs.filter: PARSE_SYNTAX_ERROR"),
        ({"expressions": {"lmt": "cast(ip as int)"}}, "An expression failed on a row of the logs"),
        ({"table": "nowhere"}, "TABLE_OR_VIEW_NOT_FOUND"),
        ({"format": "iceberg"}, "DATA_SOURCE_NOT_FOUND"),
    ],
)
def test_sql_that_cannot_work_is_refused_and_never_quoted(spark, tmp_path, logs, message):
    path = None if "table" in logs else write(tmp_path / "a.csv", f"{HEADER}\n{ROW}")
    with pytest.raises(InputError, match=message) as refused:
        read(spark, path, **logs)
    assert IP not in str(refused.value) + Settings(logs=logs).model_dump_json()


@pytest.mark.proof
def test_json_text_is_read_within_json_text_and_beside_objects(spark, tmp_path):
    requests = [{"device": DEVICE}, {"device": DEVICE | {"lmt": 1}}]
    rows = [{"ts": 1790856000, "request": form(one)} for one in requests for form in (json.dumps, dict)]
    write(tmp_path / "a.jsonl", json_lines(*rows, {"ts": 1790856000, "request": '{"device":'}))
    found = read(spark, tmp_path)
    assert outcomes(found) == {"used": 2, "opt_out_lmt": 2, "malformed": 1}
    messages = {"value": [json.dumps(row) for row in rows[::2]]}
    assert screened(spark, messages, fields={"ts": "value.ts"})["outcome"] == [found[0]["outcome"], found[2]["outcome"]]
    parts = screened(spark, {"ts": [NOON] * 2, "device": [json.dumps(one["device"]) for one in requests]})
    assert (parts["ip"], parts["lat"], parts["opted_out"]) == ([IP] * 2, [40.5] * 2, [False, True])


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ([int(ip_address(IP)), int(ip_address("200.1.2.3")) - 2**32], [IP, "200.1.2.3"]),
        ([str(int(ip_address(IP))), "2600::1"], [IP, "2600::1"]),
        ([ip_address(IP).packed, ip_address("2600::1").packed], [IP, "2600:0000:0000:0000:0000:0000:0000:0001"]),
        ([["10.0.0.1", IP], []], [f"10.0.0.1,{IP}", None]),
        ([1359103392, 4000000000], ["1359103392", "4000000000"]),  # A hash: no address is so high.
    ],
)
def test_an_address_may_be_stored_in_any_type(spark, stored, expected):
    assert screened(spark, {"ts": [NOON] * 2, "ip": stored})["ip"] == expected


def test_an_unfilled_macro_is_no_id_and_a_braced_uuid_is_one(spark):
    macros = ["[IFA]", "${IDFA}", "{{device.ifa}}", "%%ADVERTISING_ID%%", "__IDFA_MD5__", "%5BIFA%5D", "$IFA"]
    ids = [*macros, f"{{{uuid.UUID(int=7**40)}}}", "_aGVsbG8gd29ybGQ", ID]
    found = screened(spark, {"ts": [NOON] * len(ids), "ip": [IP] * len(ids), "ifa": ids})
    assert [device is not None for device in found["device"]] == [False] * len(macros) + [True] * 3


def test_times_with_zones_and_protobufs_names_are_read(spark):
    columns = {
        "ts": [
            "2026/10/01 08:00:00 America/New_York",
            "2026-10-01 05:00:00 PDT",
            "2026-10-01T07:00-05:00[America/Chicago]",
            "2026-10-01 12:00:00 +0000 UTC",
        ],
        "ip": [IP] * 4,
        "connectiontype": ["CONNECTION_WIFI", "CELL_4G", "CONNECTION_TYPE_CELL_5G", "CONNECTION_UNKNOWN"],
        "gpp_sid": [["USPV1", "USNAT"], ["TCFEUV2"], ["MARS"], []],
    }
    found = screened(spark, columns)
    assert (found["ts"], found["cellular"]) == ([NOON] * 4, [False, True, True, None])
    assert found["opted_out"] == [False, True, True, False]
    with pytest.raises(InputError, match="time_pattern"):
        screened(spark, {"ts": [2026100112], "ip": [IP]})


def test_side_files_are_listed_and_no_other_is_passed_over(spark, tmp_path):
    sides = ["_SUCCESS", ".a.csv.crc", "a.csv.metadata", "q-manifest.csv", "_temporary", "notes.txt"]
    for name in [*sides, "h=1/a.csv", "h=2/b.csv", "h=2/c.tsv"]:
        write(tmp_path / name, f"{HEADER}\n{ROW}")
    (source,) = find_logs(spark, str(tmp_path), DAY, Settings(logs={"skip": "*.txt"})).sources
    # Hadoop itself hides its checksums.
    assert {path.rpartition("/")[2] for path in source.side_files} == set(sides) - {".a.csv.crc"}
    assert source.record["files"] == 3

    for pattern in ("", "/h=?", "/h={1,2}/*.csv", "/*/[^a].*", "/none/*"):
        by_hadoop, by_arrow = (
            [file for file in list_files(store, f"{tmp_path}{pattern}") if file.holds is Holds.ROWS]
            for store in (HadoopFiles(spark), ArrowFiles())
        )
        assert by_hadoop == by_arrow
