"""Files as they come."""

import gzip
import json
import random
import uuid
from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.ingest.formats.reading import reading_logs
from hyperlocal_spark.ingest.logs import find_logs, read_logs
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.runtime.session import unless_set
from hyperlocal_spark.settings import Settings

DAY = date(2026, 10, 1)
NOON = datetime(2026, 10, 1, 12, tzinfo=UTC)
IP, ID = "81.2.69.160", "6d92078a-8246-4ba4-ae5b-76104861e7dc"
FLAT = {"ts": "2026-10-01T12:00:00Z", "nuid": ID, "ip": IP, "lat": 40.5, "lon": -74.25, "lmt": 0}
HEADER, ROW = ",".join(FLAT), ",".join(map(str, FLAT.values()))
DEVICE = {"ip": IP, "ifa": ID.upper(), "geo": {"lat": "40.5", "lon": -74.25}}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    data = content.encode() if isinstance(content, str) else content
    compress = {".gz": gzip.compress, ".zst": lambda data: pa.compress(data, "zstd", asbytes=True)}
    path.write_bytes(compress.get(path.suffix, bytes)(data))
    return path


def json_lines(*objects):
    return "".join(json.dumps(item) + "\n" for item in objects)


def read(spark, path, keep=(), **logs):
    with reading_logs(spark):
        return read_logs(spark, path and str(path), DAY, Settings(logs=logs), keep).toArrow().to_pylist()


def outcomes(rows):
    return Counter(Outcome(row["outcome"]).name.lower() for row in rows)


def test_every_format_gives_the_same_rows(spark, tmp_path):
    """Each source holds one usable request and the same one opted out."""
    typed = pa.Table.from_pylist([FLAT | {"ts": NOON}, FLAT | {"ts": NOON, "lmt": 1}])
    nanoseconds = typed.set_column(0, "ts", pa.array([datetime(2026, 10, 1, 14)] * 2).cast(pa.timestamp("ns")))
    files = {
        "plain [1].csv": f"{HEADER}\n{ROW}\n{HEADER}\n{ROW[:-1]}1",
        "saved.csv.gz": f"\ufeffLog of {IP}\r\n\r\nIs LMT;Lng;Latitude;IP;MAID;Timestamp;\r\n"
        + "".join(f'{lmt};-74,25;40,5;"{IP}"; {ID};1790856000000\r\n;;;;;\r\n' for lmt in ("no", "yes")),
        "flat.jsonl.zst": json_lines(FLAT, FLAT | {"LMT": True}) + "\n",
        "envelope.jsonl": json_lines(
            *({"ts": 1790856000, "ip": "10.0.0.1", "bid": {"device": DEVICE | {"lmt": lmt}}} for lmt in (0, "1"))
        ),
        "positions.tsv": "".join(f"01.10.2026 14:00\t{ID}\t{IP}\t40.5\t-74.25\t{lmt}\n" for lmt in (0, 1)),
    }
    for name, content in files.items():
        write(tmp_path / name, content)
    pq.write_table(nanoseconds, tmp_path / "pandas")
    write_deltalake(tmp_path / "delta", typed)
    write_deltalake(tmp_path / "delta", pa.Table.from_pylist([FLAT | {"ts": NOON.replace(day=9)}]), mode="append")
    options = {"positions.tsv": {"columns": list(FLAT), "time_pattern": "dd.MM.yyyy HH:mm", "time_zone": "CET"}}
    options["pandas"] = {"time_zone": "CET"}
    names = [*files, "pandas", "delta"]
    sources = [{"path": str(tmp_path / name), "name": name} | options.get(name, {}) for name in names]

    rows = read(spark, None, sources=sources)

    expected = [(name, outcome) for name in names for outcome in (Outcome.USED, Outcome.OPT_OUT_LMT)]
    assert sorted((row["ssp"], row["outcome"]) for row in rows) == sorted(expected)
    assert {(row["ts"], row["ip"], row["lat"], row["lon"]) for row in rows} == {(NOON, IP, 40.5, -74.25)}
    assert len({row["device"] for row in rows} | {None}) == 2


def test_a_consent_column_counts_though_only_some_files_have_it(spark, tmp_path):
    for name, extra in {"ssp=alpha/a.parquet": {"slot": 7}, "ssp=beta/b.parquet": {"dnt": 1, "Slot": "top"}}.items():
        (tmp_path / name).parent.mkdir()
        pq.write_table(pa.Table.from_pylist([FLAT | extra]), tmp_path / name)
    write(tmp_path / "_SUCCESS", "done")
    rows = read(spark, tmp_path, keep=["slot"])
    expected = [("alpha", Outcome.USED, "7"), ("beta", Outcome.OPT_OUT_DNT, "top")]
    assert sorted((row["ssp"], row["outcome"], row["slot"]) for row in rows) == expected


def test_every_line_of_json_is_counted_once(spark, whole_plans, tmp_path):
    usual = {"ts": 1790856000, "device": DEVICE}
    late = [
        usual | {"regs": {"ext": {"us_privacy": "1YYN"}}},
        usual | {"padding": "x" * 2_000_000},
        usual | {"device": "phone"},
        {"device": DEVICE},
    ]
    deep = '{"ts":1790856000,"ext":' + "[" * 10_000 + "]" * 10_000 + "}\n"
    path = write(tmp_path / "bids.jsonl", deep + json_lines(*[usual] * 1100, *late) + 'null\n[]\n{"ts":\n')
    counts = {"used": 1100, "opt_out_us_privacy": 1, "too_long": 1, "malformed": 5, "no_time": 1}
    assert outcomes(read(spark, path)) == counts
    plan = read_logs(spark, str(path), DAY, Settings()).where("outcome = 0 AND lat > 0")._jdf.queryExecution()
    assert plan.optimizedPlan().toString().count("from_json") == 3  # Two are only for odd lines.


@pytest.mark.parametrize("partial_results", ["true", pytest.param("false", marks=pytest.mark.proof)])
def test_json_is_read_alike_whatever_its_first_lines_hold(spark, tmp_path, partial_results):
    def request(number, ts=1790856000, lmt=0, connectiontype=2, lat=40.5, accuracy=12):
        geo = {"lat": lat, "lon": -74.25, "accuracy": accuracy}
        device = {"lmt": lmt, "connectiontype": connectiontype, "geo": geo, "ifa": ID, "ip": IP}
        return {"ts": ts, "device": device, "id": f"r{number}", "regs": {"us_privacy": "1YYN" if number % 7 else None}}

    odd = [1, 6, 41, 1.5, 1e30, 2**70, "1", "6", "40,5", "", "null", "NaN", "yes", "2026-10-01T12:00Z", True, [1], {}]
    names = ("ts", "lmt", "connectiontype", "lat", "accuracy")
    changes = [{name: value} for name in names for value in odd]
    late = json_lines(*(request(number, **change) for change in changes for number in (7, 8)))
    numbers, quoted = request(0), request(0, *["1790856000", "0", "2", "40.5", "12"])
    with unless_set(spark, {"spark.sql.json.enablePartialResults": partial_results}):
        typed, as_text = (
            read(spark, write(tmp_path / "bids.jsonl", json_lines(first) * 1100 + late)) for first in (numbers, quoted)
        )
    assert typed == as_text
    assert {"used", "opt_out_lmt", "opt_out_us_privacy", "no_time"} == set(outcomes(typed))


def test_a_csv_row_that_slid_is_malformed_and_carries_nothing(spark, whole_plans, tmp_path):
    lines = [f"Export for {IP}", "ts,ip,ssp,signal", *[f"1790856000,{IP},alpha,1YYN"] * 2, f"1790856000,x,{IP},a,b"]
    path = write(tmp_path / "bids.csv", "\n".join([*lines, f"1790856000,{IP}", "x" * 2_000_000]))
    rows = read(spark, path)
    assert outcomes(rows) == {"opt_out_us_privacy": 2, "malformed": 2, "too_long": 1}
    assert {row["ssp"] for row in rows} == {"alpha", "unknown"}
    assert IP not in read_logs(spark, str(path), DAY, Settings())._jdf.queryExecution().toString()


def test_a_line_of_600_mb_is_counted_and_does_not_exhaust_the_heap(spark, tmp_path):
    path, rows = tmp_path / "bids.jsonl", json_lines(*[FLAT] * 5).encode()
    with path.open("wb") as file:
        file.write(rows)
        file.seek(600 << 20)  # A hole, which reads as zeros and takes no disk.
        file.write(b"\n" + rows)
    assert outcomes(read(spark, path)) == {"used": 10, "too_long": 1}


def test_a_point_groups_thousands_beside_decimal_commas(spark, tmp_path):
    path = write(tmp_path / "bids.csv", f"ts;ip;lat;lon;accuracy;lastfix\n1790856000;{IP};40,5;-74,25;6,500;1.200\n")
    assert [(row["accuracy"], row["lastfix"]) for row in read(spark, path)] == [(6.5, 1200)]


def test_neighbouring_days_are_read_where_they_exist(spark, tmp_path):
    for folder in ("2026/10/01", "2026/10/02", "2026/10/03"):
        write(tmp_path / folder / "bids.csv", f"{HEADER}\n{ROW}\n")
    path = f"{tmp_path}/{{date:%Y/%m/%d}}/*.csv"
    found = [find_logs(spark, path, DAY, Settings(logs={"neighbouring_days": on})) for on in (False, True)]
    assert [logs.inputs[0]["files"] for logs in found] == [1, 2]
    assert find_logs(spark, path, None, Settings()).inputs[0]["files"] == 3


@pytest.mark.parametrize(
    ("name", "lost"), [("cut here.csv.gz", 5000), ("cut.csv.gz", 4), ("cut.csv.zst", 5000), ("cut.csv.zst", 1)]
)
def test_a_file_that_is_cut_short_fails_by_name(spark, tmp_path, name, lost):
    noise = random.Random(0)
    path = write(tmp_path / name, "ts,ip,x\n" + "".join(f"1790856000,{IP},{noise.random()}\n" for _ in range(40_000)))
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(InputError, match=f"{path}: it is cut short"):
        read(spark, path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", f"when,addr\n1790856000,{IP}\n", 'no column for ts or ip(?s:.*)ts = "when"\nip = "addr"'),
        ("a.csv", f"{ROW}\n{ROW}\n", 'no header(?s:.*)ts = "1"\nip = "3"\nnuid = "2"'),
        ("a.jsonl", json_lines({"seen": 1790856000, "ip": IP, IP: 1}), 'ts = "seen"'),
        ("a.csv", f"ts,ip\n10/01/2026 8:00,{IP}\n10/01/2026 9:00,{IP}\n", "like 99/99/9999 9:99.*time_pattern"),
        ("a.csv", "ts,ip,lon\n" + f"1790856000,{IP},74.25W\n" * 2, "lon in .* like 99.99a"),
        ("a.csv", f"ts,ip,lmt,lmt\n1790856000,{IP},0,1\n", "two columns named lmt"),
        ("a.csv", f"{HEADER}\n{ROW}".encode("utf-16"), "not UTF-8"),
        ("a.csv", gzip.compress(ROW.encode()), "is gzip data"),
        ("a.json", json.dumps([FLAT]), "not one object to a line"),
        ("a", f"{json.dumps(FLAT)}," * 12_000, "over the limit of 1 MB. Write a record to a line"),
        ("a.snappy", b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01" + bytes(range(1, 60)), "a.snappy"),
        ("a.csv", f"ts,ip\n2026100112,{IP}\n", 'time_pattern = "yyyyMMddHH"'),
        ("a.parquet", b"PAR1" + IP.encode(), "a.parquet: it is cut short"),
        ("a.csv", "x" * 3_000_000, "over the limit of 1 MB"),
        ("a.jsonl.gz", '{"ts":1,"x":"' + "x" * 3_000_000, "over the limit of 1 MB"),
        ("a.csv", "\n\n", "are empty"),
        ("_hidden.csv", ROW, "_hidden.csv is hidden from Spark"),
        ("_SUCCESS", "done", "no log files"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_logs_that_cannot_be_read_are_refused_with_the_cause(spark, tmp_path, name, content, message):
    write(tmp_path / name, content)
    with pytest.raises(InputError, match=message) as refused:
        find_logs(spark, str(tmp_path), DAY, Settings())
    assert IP not in str(refused.value)
    assert ID not in str(refused.value)


@pytest.mark.parametrize(
    ("marker", "kind"),
    [("_delta_log/0.json", "Delta"), (".hoodie/x", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_a_folder_of_a_table_is_never_read_as_loose_files(spark, tmp_path, marker, kind):
    write(tmp_path / marker, "{}")
    write(tmp_path / f"data/day={DAY}/a.csv", f"{HEADER}\n{ROW}")
    for path in ("data/day={date}", "data/*/*.csv", *([""] if kind != "Delta" else [])):
        with pytest.raises(InputError, match=f"{kind} table"):
            find_logs(spark, str(tmp_path / path), DAY, Settings())


def test_a_fixs_type_may_be_named(spark, tmp_path):
    kinds = [1, "2", "GPS_LOCATION", "IP", "USER_PROVIDED", "ZIP"]
    path = write(tmp_path / "a.jsonl", json_lines(*(FLAT | {"geo_type": kind} for kind in kinds)))
    assert [row["geo_type"] for row in read(spark, path)] == [1, 2, 1, 2, 3, None]


def published_outcome(request):
    """The rules again, plainly, for one BidRequest."""
    device, regs = request.get("device") or {}, request.get("regs") or {}
    regs = [
        regs,
        regs.get("ext") or {},
        {"us_privacy": ((request.get("user") or {}).get("ext") or {}).get("us_privacy")},
    ]
    privacy = [str(part["us_privacy"]).upper() for part in regs if part.get("us_privacy")]

    atts = (device.get("ext") or {}).get("atts")

    def is_set(name, *parts):
        return any(part.get(name) not in (None, 0, "0", "") for part in parts)

    rules = {
        Outcome.TEST: is_set("test", request),
        Outcome.OPT_OUT_LMT: is_set("lmt", device),
        Outcome.OPT_OUT_DNT: is_set("dnt", device),
        Outcome.OPT_OUT_COPPA: is_set("coppa", *regs),
        Outcome.OPT_OUT_GDPR: is_set("gdpr", *regs),
        Outcome.OPT_OUT_GPC: is_set("gpc", *regs),
        Outcome.OPT_OUT_ATTS: atts in (0, 1, 2),
        Outcome.OPT_OUT_ZERO_ID: set(device.get("ifa") or "") - {"-"} == {"0"},
        Outcome.OPT_OUT_US_PRIVACY: any(letters[2:3] == "Y" for letters in privacy),
        Outcome.UNREADABLE_US_PRIVACY: any(len(letters) != 4 or letters[0] != "1" for letters in privacy),
        Outcome.OUTSIDE_US: ((device.get("geo") or {}).get("country") or "US").upper() not in ("US", "USA"),
    }
    return next((outcome for outcome, broken in rules.items() if broken), Outcome.USED)


def test_published_bid_requests_get_the_outcome_that_the_rules_give(spark, tmp_path, public_data):
    requests = list(map(json.loads, (public_data / "openrtb/bid_requests.jsonl").read_text().splitlines()))
    path = write(tmp_path / "bids.jsonl", json_lines(*({"ts": 1790856000, "request": one} for one in requests)))
    assert [Outcome(row["outcome"]) for row in read(spark, path)] == list(map(published_outcome, requests))


def test_every_record_on_a_line_is_read_or_counted(spark, tmp_path):
    one = json.dumps({"id": "{a}{b}", "imp": [{"id": "1"}, {"id": "2"}], "ts": 1790856000, "device": DEVICE})
    refusing = json.dumps({"ts": 1790856000, "device": DEVICE | {"lmt": 1}})
    lines = [
        *[one] * 5,
        one * 1000,
        f"{one}, {refusing},",
        f"[{one},{one}]",
        refusing + refusing[:-9],
        refusing * 10_000,
        refusing[:-1],
        refusing + "}" + refusing,
    ]
    counts = {"used": 5 + 1000 + 1 + 2, "opt_out_lmt": 1 + 1 + 10_000 + 2, "malformed": 2}
    assert outcomes(read(spark, write(tmp_path / "bids.jsonl", "\n".join(lines)))) == counts


def test_a_column_of_a_type_that_spark_lacks_is_passed_over_at_any_depth(spark, tmp_path):
    device = {"ip": IP, "ifa": uuid.UUID(ID).bytes, "clock": time(8), "lmt": 1}
    kinds = pa.struct({"ip": pa.string(), "ifa": pa.binary(16), "clock": pa.time64("us"), "lmt": pa.int8()})
    table = pa.table({"ts": [NOON], "device": pa.array([device], kinds), "half": pa.array([1.5], pa.float16())})
    odd = {
        "clocks": [[time(8)]],
        "nothing": [None],
        "huge": pa.array([Decimal(10**50)], pa.decimal256(60)),
        "unsigned": pa.array([2**64 - 1], pa.uint64()),
        "span": [timedelta(1)],
        "ancient": [datetime(1, 1, 1)],
        "by_number": pa.array([[(1, b"\xff")]], pa.map_(pa.int32(), pa.binary())),
        "not a.name`": [float("inf")],
        "UA": ["one"],
        "ua": ["other"],
    }
    pq.write_table(
        pa.table({**dict(zip(table.column_names, table.columns, strict=True)), **odd}), tmp_path / "a.parquet"
    )
    write(tmp_path / "b.csv", f"{HEADER}\n{ROW}")
    rows = read(spark, tmp_path)
    assert (outcomes(rows), len({row["device"] for row in rows})) == ({"used": 1, "opt_out_lmt": 1}, 1)
