"""Consent in the shapes that real pipelines write. Each row's id says what must become of it."""

import csv
import json
import re
from datetime import date
from pathlib import Path

import pytest

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.ingest.logs import find_logs, read_logs
from hyperlocal_spark.ingest.screening.gpp import gpp_outcome
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.settings import Settings

DAY = date(2026, 10, 1)
FLAT = {"ts": 1790856000, "ip": "81.2.69.160", "ifa": "phone"}
TCF = "DBABMA~CPXxRfAPXxRfAAfKABENB-CgAAAAAAAAAAYgAAAAAAAA"
ALLOWS, REFUSES = {"us_privacy": "1YNN"}, {"us_privacy": "1YYN"}


def request(device=(), **others):
    return {"ts": FLAT["ts"], "device": {"ip": FLAT["ip"], "ifa": "phone", **dict(device)}, **others}


def treatments(**values):
    return request(ext={"privacy_treatments": values})


# For each file, its rows with their outcomes.
FILES = {
    "standard.jsonl": [
        *((request({"ext": {"atts": atts}}), "opt_out_atts") for atts in (0, 1, 2, "2", "denied")),
        (request({"ext": {"atts": 3}}), "used"),
        *((treatments(non_personalized_ads_reason=why), "opt_out_privacy_treatments") for why in ([1], [0], ["RDP"])),
        (treatments(allow_user_data_collection=False), "opt_out_privacy_treatments"),
        (treatments(device_storage_restriction_reason=1), "opt_out_privacy_treatments"),
        (treatments(allow_user_data_collection=1, ip=True, non_personalized_ads_reason=[]), "used"),
        *((request(regs={"gpp": TCF, "gpp_sid": ids}), "opt_out_gdpr") for ids in ([2], "2,7")),
        *((request(regs={"gpp": TCF, "gpp_sid": ids}), "used") for ids in ([-1], [12, 21], [])),
        (request(regs={"gpp_sid": "${GPP_SID}"}), "unreadable_consent"),
        (request(user={"consent": "CPXxRfAPXx"}, app={"privacypolicy": 1}), "used"),
    ],
    "ext-as-text.jsonl": [
        (request({"lmt": 1}, regs={"ext": json.dumps(ALLOWS)}), "opt_out_lmt"),
        (request(regs={"ext": json.dumps(ALLOWS)}), "used"),
        (request(regs={"ext": json.dumps(REFUSES)}), "opt_out_us_privacy"),
        (request(regs={"ext": json.dumps(json.dumps(REFUSES))}), "opt_out_us_privacy"),
        (request(regs={"ext": json.dumps({"gpp": "DBABTA~1YYN"})}), "opt_out_gpp"),
        (request(regs={"ext": json.dumps({"gpp": "DBABTA~1YNN", "gpp_sid": [6]})}), "used"),
        (request({"ext": json.dumps({"atts": 2})}), "opt_out_atts"),
        (request(regs={"ext": "eyJnZHByIjoxfQ=="}), "unreadable_consent"),
    ],
    "mixed.jsonl": [
        *((request(regs=regs), "used") for regs in (ALLOWS, [ALLOWS], [], "", None, {"ext": {"gdpr": 0}})),
        *((request(regs=regs), "opt_out_us_privacy") for regs in (REFUSES, [REFUSES], {"org.iab.Regs": REFUSES})),
        (request(regs=[{"key": "coppa", "value": "1"}]), "opt_out_coppa"),
        (request(regs=[{"value": "1", "key": "coppa"}]), "unreadable_consent"),
        (request(regs=["1YYN"]), "unreadable_consent"),
    ],
    "avro.jsonl": [
        *((request({"lmt": lmt}), "used") for lmt in ({"int": 0}, {"boolean": False}, [0], 0, None)),
        *((request({"lmt": lmt}), "opt_out_lmt") for lmt in ({"int": 1}, [1], [0, 1], {"other": 0}, 1)),
        (request(regs={"ext": {"us_privacy": {"string": "1YNN"}}}), "used"),
        (request(regs={"ext": {"us_privacy": {"string": "1YYN"}}}), "opt_out_us_privacy"),
        (request(regs={"gpp": {"string": "DBABTA~1YYN"}}), "opt_out_gpp"),
    ],
    "cells.csv": [
        (FLAT | {"regs": json.dumps({"ext": ALLOWS, "coppa": 0}), "extra": '{"os":"ios"}'}, "used"),
        (FLAT | {"regs": "NULL"}, "used"),
        (FLAT | {"regs": json.dumps({"ext": REFUSES})}, "opt_out_us_privacy"),
        (FLAT | {"regs": json.dumps(ALLOWS | {"ext": REFUSES})}, "unreadable_us_privacy"),
        (FLAT | {"regs": "{'ext': {'GDPR': True}}"}, "opt_out_gdpr"),
        (FLAT | {"regs": "{coppa=1, ext=null}"}, "opt_out_coppa"),
        (FLAT | {"regs": '{"coppa":0,"ext":{"us_pri'}, "unreadable_consent"),
        (FLAT | {"extra": '{"isLmt":0,"doNotTrack":true}'}, "opt_out_dnt"),
    ],
}


def save(path, rows):
    with path.open("w") as file:
        if path.suffix == ".csv":
            writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
            writer.writeheader()
            writer.writerows(rows)
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    return str(path)


def outcomes(screened):
    """With the verdict on the GPP string, which comes after screening."""
    rows = screened.select("outcome", "gpp").collect()
    return [Outcome(outcome or (gpp_outcome(gpp) if gpp else 0)).name.lower() for outcome, gpp in rows]


@pytest.mark.parametrize("name", FILES)
def test_consent_in_any_shape_is_read_or_drops_the_row(spark, tmp_path, name):
    rows, expected = zip(*FILES[name], strict=True)
    assert outcomes(read_logs(spark, save(tmp_path / name, rows), DAY, Settings())) == list(expected)


@pytest.mark.parametrize("path", sorted(Path(__file__).with_name("opt_outs").iterdir()), ids=lambda path: path.name)
def test_four_of_twelve_rows_opt_out_as_pipelines_write_them(spark, path):
    found = outcomes(read_logs(spark, str(path), DAY, Settings()))
    assert (found[:8], found[10:]) == (["used"] * 8, ["opt_out_us_privacy"] * 2)
    assert found[8:10] == ["opt_out_atts" if "atts" in path.name else "opt_out_lmt"] * 2


def test_a_shape_that_the_sample_lacks_drops_the_row_and_its_opt_out_counts(spark, tmp_path):
    late = [request(regs={"ext": json.dumps(value)}) for value in (ALLOWS, REFUSES)] + [request({"lmt": {"int": 1}})]
    path = save(tmp_path / "bids.jsonl", [request({"lmt": 0}, regs={"ext": ALLOWS})] * 1000 + late)
    first, *rows = read_logs(spark, path, DAY, Settings()).select("outcome", "opted_out", "device").collect()[999:]
    expected = [(Outcome.MALFORMED, False), (Outcome.MALFORMED, True), (Outcome.OPT_OUT_LMT, True)]
    assert [tuple(row) for row in rows] == [(*verdict, first.device) for verdict in expected]


def test_typed_columns_in_any_shape_are_read(spark):
    logs = spark.sql("""
        SELECT 1790856000 AS ts, '8.8.8.8' AS ip, unhex(repeat(IF(id = 1, '00', '0a'), 16)) AS ifa,
            named_struct('member0', IF(id = 2, 1, 0), 'member1', CAST(NULL AS string)) AS lmt,
            array(named_struct('coppa', IF(id = 3, 1, 0))) AS regs,
            array(IF(id = 4, 2, 7)) AS gpp_sid,
            map('ATTS', IF(id = 5, '2', '3')) AS labels,
            IF(id = 6, '1YYN', '1YNN') AS signal,
            id != 7 AS tracking_allowed
        FROM range(0, 8, 1, 1)""")
    settings = Settings(logs={"fields": {"dnt": "!tracking_allowed"}})
    refusals = ("zero_id", "lmt", "coppa", "gdpr", "atts", "us_privacy", "dnt")
    assert outcomes(read_logs(spark, logs, DAY, settings)) == ["used", *(f"opt_out_{name}" for name in refusals)]


@pytest.mark.parametrize("name", ["nested.jsonl", "cell.csv"])
def test_an_unread_flag_stops_check_until_it_is_mapped_or_declared(spark, hyperlocal, tmp_path, name):
    as_written = json.dumps if name.endswith("csv") else dict
    choices = enumerate([True, True, False, "maybe", None])
    rows = [FLAT | {"ifa": f"p{n}", "privacy": as_written({"tracking_allowed": allowed})} for n, allowed in choices]
    path = save(tmp_path / name, rows)

    code, out, err = hyperlocal("check", "--logs", path)
    assert (code, out) == (2, "")
    assert 'lmt = "!privacy.tracking_allowed"' in err
    assert 'not_consent = ["privacy.tracking_allowed"]' in err

    _, out, _ = hyperlocal("check", "--logs", path, "--set", "logs.fields.lmt=!privacy.tracking_allowed")
    assert "unknown: 2 opt_out_lmt\n" in out
    assert re.search("lmt +!privacy.tracking_allowed", out)
    assert find_logs(spark, path, DAY, Settings(logs={"not_consent": "privacy.tracking_allowed"})).batches


def test_only_what_looks_like_consent_stops_the_logs(spark, tmp_path):
    telling = ["has_consent", "user_consent", "doNotShare", "adTrackingEnabled", "is_lat", "opt_in", "ccpa_status"]
    harmless = ["privacy_policy", "tracking_url", "os_minor", "attempt", "adoption", "ccpa_applies", "latency"]
    path = save(tmp_path / "bids.csv", [FLAT | dict.fromkeys(telling + harmless, 0) | {"gdpr_consent": "CPXxRf"}])
    with pytest.raises(InputError, match=f"are not read: {', '.join(telling)}\\. "):
        find_logs(spark, path, DAY, Settings())
