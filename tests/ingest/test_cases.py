"""Files as real pipelines write them. A log has 8 usable rows, 2 with `lmt` set, and 2 with `us_privacy` 1YYN."""

import re
import tomllib
from datetime import date
from pathlib import Path

import pytest

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.geography.boundaries import read_boundaries
from hyperlocal_spark.ingest.address_keys import address_keys
from hyperlocal_spark.ingest.ip_databases.connection_types import load_connection_types
from hyperlocal_spark.pipeline.check import check_logs
from hyperlocal_spark.settings import Settings
from tests.ingest.test_logs import read

CASES = Path(__file__).with_name("cases")
RIGHT = {"used": 8, "opt_out_lmt": 2, "opt_out_us_privacy": 2}


def check(spark, name, **logs):
    return check_logs(spark, str(CASES / name), date(2026, 10, 1), Settings(logs=logs))


def outcomes(findings):
    return dict(findings.funnel.select("outcome", "requests").rows())


def advised(text):
    """The settings that a message says to add."""
    return tomllib.loads("\n".join(re.findall(r"(?m)^(?:\[logs.*\]|\w+ = .*)$", str(text))))["logs"]


@pytest.mark.parametrize(
    "name",
    [
        *("delta/day={date}", "firehose-comma", "time-unused.parquet", "uuid-ifa.parquet", "time-athena.csv"),
        *("ip-star.csv", "ip-port.csv", "php-empty-ext.jsonl", "request-as-string.jsonl", "athena"),
    ],
)
def test_it_is_read_as_it_comes(spark, name):
    findings = check(spark, name)
    (ssp,) = findings.ssps.rows(named=True)
    assert (outcomes(findings), findings.advice) == (RIGHT, [])
    assert (ssp["ids"], ssp["truncated"], ssp["hashed"]) == (8, 8 if "star" in name else 0, 0)
    assert f"{ssp['first']:%H:%M}" == "12:00"
    assert [Path(path).name for path in findings.passed_over] == (["q1.csv.metadata"] if name == "athena" else [])


@pytest.mark.parametrize("name", ["ip-short-hash.csv", "redshift-escape.txt"])
def test_the_advice_mends_it(spark, name):
    assert outcomes(check(spark, name, **advised("\n".join(check(spark, name).advice)))) == RIGHT


def test_fluentds_lines_are_read_once_their_time_is_mapped(spark):
    with pytest.raises(InputError, match="JSON in cell 3") as refusal:
        check(spark, "fluentd-default.log")
    assert outcomes(check(spark, "fluentd-default.log", **advised(refusal.value))) == RIGHT


def test_a_compact_time_may_have_milliseconds(spark):
    rows = read(spark, CASES / "time-compact-ms.csv", time_pattern="yyyyMMddHHmmssSSS")
    assert [f"{row['ts']:%H:%M:%S.%f}" for row in rows] == [f"12:{minute:02}:00.738000" for minute in range(12)]


def test_a_fix_named_as_the_ips_is_taken_so(spark):
    assert sorted(row["geo_type"] for row in read(spark, CASES / "geo-type-names.jsonl")) == [1] * 12 + [2] * 24


@pytest.mark.parametrize(
    ("name", "cause"),
    [("mixed-snappy", "b.snappy"), ("hour10.csv", "time_pattern"), ("firehose-double.gz", "compressed twice")],
)
def test_it_is_refused_by_its_cause(spark, name, cause):
    with pytest.raises(InputError, match=cause):
        check(spark, name)


@pytest.mark.parametrize("name", ["maxmind.zip", "maxmind-joined.csv"])
def test_both_halves_of_maxminds_table_are_read(key, name):
    keyed = address_keys(["23.0.113.9", "2600:1700:10::1", "24.0.0.1"], key)
    columns = (keyed[column].to_numpy() for column in ("version", "number", "ip_key"))
    assert load_connection_types([CASES / name], key).is_cellular(*columns).tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("other", "cause"), [("tl_2022_09_bg", "Connecticut"), ("ri_geo_census_cb_2010_block_groups", "mix")]
)
def test_boundaries_of_two_years_are_refused(other, cause):
    with pytest.raises(InputError, match=cause):
        read_boundaries([CASES / "tl_2020_09_bg.geojson", CASES / f"{other}.geojson"])
