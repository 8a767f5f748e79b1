import hashlib
import json
import re
import uuid
from datetime import date

import polars as pl
import pytest

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.ingest.logs import read_logs
from hyperlocal_spark.pipeline.check import check_logs
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.simulation.town import write_town
from tests.bids import DAY
from tests.ingest.test_cases import advised


def test_check_reports_each_ssp_and_what_to_map(spark, hyperlocal, monkeypatch, tmp_path):
    monkeypatch.delenv("HYPERLOCAL_KEY")
    senders = {
        "full": lambda n: f"81.2.{n}.7",
        "cutter": lambda n: f"81.3.{n}.0",
        "hasher": lambda n: hashlib.md5(bytes(n)).hexdigest(),
        "81.9.9.9": lambda n: "10.0.0.1",
    }
    lines = [
        f"{1790856000 + n},{ssp},{address(n)},{uuid.UUID(int=n + 1)},{'40.5,-74.25' if n % 2 else ','},{int(n >= 8)}"
        for ssp, address in senders.items()
        for n in range(10)
    ]
    (tmp_path / "bids.csv").write_text("\n".join(["Timestamp,exchange,ip,handset,latitude,lng,lmt", *lines]))

    code, out, _ = hyperlocal("check", "--logs", tmp_path)

    assert code == 0
    assert re.search(r"ts +Timestamp\n", out)
    assert re.search(r"full +10 +8 +0.0% +0.0% +50.0% +2026-10-01 12:00:00 +2026-10-01 12:00:09", out)
    assert re.search(r"cutter +10 +8 +0.0% +100.0%", out)
    assert "full: 2 opt_out_lmt\n" in out
    assert '[logs.fields]\nnuid = "handset"' in out
    assert "The IPs of hasher are hashed" in out
    assert "are private_ip" in out
    assert not re.search(r"\d+\.\d+\.\d+\.\d+|[0-9a-f]{12}", out.replace(str(tmp_path), ""))
    assert [path.name for path in tmp_path.iterdir()] == ["bids.csv"]

    code, out, _ = hyperlocal("check", "--logs", tmp_path, "--date", "2026-10-02")
    assert (code, "full: 10 other_day" in out) == (0, True)


def test_check_counts_the_other_requests_of_a_device_that_opts_out(spark, hyperlocal, tmp_path):
    rows = [("alpha", "phone", 1), ("beta", "phone", 0), ("beta", "tablet", 0)]
    lines = [f"1790856000,81.2.69.160,{ssp},{device},{lmt}" for ssp, device, lmt in rows]
    (tmp_path / "bids.csv").write_text("\n".join(["ts,ip,ssp,ifa,lmt", *lines]))
    _, out, _ = hyperlocal("check", "--logs", tmp_path)
    assert "beta: 1 opt_out_device\n" in out


def test_check_refuses_what_run_would(spark, hyperlocal, tmp_path):
    code, out, err = hyperlocal("check", "--logs", tmp_path / "missing")
    assert (code, out) == (2, "")
    assert "There are no log files" in err


def test_published_bid_requests_are_all_accounted_for(spark, hyperlocal, public_data, tmp_path):
    requests = map(json.loads, (public_data / "openrtb/bid_requests.jsonl").read_text().splitlines())
    (tmp_path / "bids.jsonl").write_text("".join(json.dumps(one | {"ts": 1790856000}) + "\n" for one in requests))
    _, out, _ = hyperlocal("check", "--logs", tmp_path)
    used, silenced = (int(re.search(count, out)[1]) for count in (r"unknown +233 +(\d+) ", r"(\d+) opt_out_device"))
    assert used + silenced == 90  # One by its ipv6, beside a private ip.
    assert "4 unreadable_gpp, 9 no_ip, 6 bad_ip, 37 private_ip" in out


def test_nested_hourly_parquet_with_every_column_renamed_is_mapped_by_the_advice_alone(spark, tmp_path):
    town = write_town(tmp_path / "town", [DAY], people=150)
    logs = pl.read_parquet(town.logs_of(DAY) / "*.parquet")
    groups = {
        "meta": {"uid": "request_id", "stamp": "ts", "partner": "ssp", "store": "app"},
        "hw": {"tag": "nuid", "peer": "ip", "kind": "connection_type", "bit": "lmt"},
        "where": {"a": "lat", "b": "lon", "how": "geo_type", "within_m": "accuracy", "age_s": "lastfix"},
    }
    nested = [
        pl.struct(**{new: pl.col(old) for new, old in names.items()}).alias(name) for name, names in groups.items()
    ]
    others = logs.drop(old for names in groups.values() for old in names.values()).columns
    decoys = {"balancer_ip": pl.lit("10.0.0.7"), "os": pl.lit("android"), "hour": pl.col("ts").dt.hour()}
    renamed = logs.select(pl.col(others).name.map(lambda name: f"c{others.index(name)}"), *nested, **decoys)
    renamed.write_parquet(tmp_path / "logs", partition_by="hour")

    with pytest.raises(InputError, match="no column for ts or ip") as refusal:
        check_logs(spark, str(tmp_path / "logs"), DAY, Settings())

    settings = Settings(logs=advised(refusal.value))
    assert check_logs(spark, str(tmp_path / "logs"), DAY, settings).advice == []
    mapped, plain = (
        read_logs(spark, *given).toArrow().sort_by("request_id")
        for given in ((str(tmp_path / "logs"), DAY, settings), (town.logs, DAY, Settings()))
    )
    assert mapped.equals(plain)


def test_check_prints_the_expression_to_paste_and_never_calls_dropped_logs_fine(spark, hyperlocal, tmp_path):
    lines = [
        f"1790856000;from 81.2.69.{n} (app);POINT(-74.2512 40.5123);{uuid.UUID(int=n + 1)};{int(n > 0)}"
        for n in range(25)
    ]
    (tmp_path / "bids.csv").write_text("\n".join(["ts;ip;the spot;ifa;lmt", *lines]))
    pasted = advised(hyperlocal("check", "--logs", tmp_path)[1])
    row = read_logs(spark, str(tmp_path), date(2026, 10, 1), Settings(logs=pasted)).first()
    assert (row.ip, row.lat, row.lon) == ("81.2.69.0", 40.5123, -74.2512)
    (advice,) = check_logs(spark, str(tmp_path), None, Settings(logs=pasted)).advice
    assert advice.startswith("96% of the rows of unknown are dropped, most often as opt_out_lmt")
