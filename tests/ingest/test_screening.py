"""One day of flat rows, each stating one fact, screened in one pass."""

import hashlib
from base64 import b64encode
from datetime import UTC, date, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyspark.sql import functions as F

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.ingest.logs import read_logs
from hyperlocal_spark.ingest.screening.devices import device_hash
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.settings import Settings, load_settings
from hyperlocal_spark.settings.logs import FIELDS

DAY = date(2026, 10, 1)
NOON = datetime(2026, 10, 1, 12, tzinfo=UTC)
ZEROS = "00000000-0000-0000-0000-000000000000"
USUAL = {"ts": "2026-10-01T12:00:00Z", "ssp": "alpha", "nuid": "phone", "ip": "8.8.8.8"}
ENCODED_ZEROS = (
    *(
        f"{{{ZEROS}}}",
        f"urn:uuid:{ZEROS}",
        f'{{"string":"{ZEROS}"}}',
        "0x" + "0" * 32,
        "\0" * 16,
        "A" * 22 + "==",
        "A" * 22,
    ),
    *(
        hashlib.sha256(ZEROS.encode()).hexdigest(),
        hashlib.md5(b"0" * 32).hexdigest(),
        hashlib.sha1(bytes(16)).hexdigest(),
    ),
    b64encode(hashlib.md5(ZEROS.encode()).digest()).decode(),
)

OUTCOMES = [
    ({}, Outcome.USED),
    ({"nuid": None}, Outcome.USED),
    ({"lmt": "0", "dnt": "False", "coppa": "NULL", "gdpr": "0.0", "us_privacy": "1---"}, Outcome.USED),
    *(({"ts": ts}, Outcome.NO_TIME) for ts in (None, "now", "12:00:00", "2026-10-01", "46296.5", "NaN", "1e400")),
    ({"ts": "2026-10-02T00:00:00Z", "lmt": "1", "ssp": "barred"}, Outcome.OTHER_DAY),
    ({"ts": "2026-09-30T23:30:00Z"}, Outcome.BEFORE_MIDNIGHT),
    ({"ts": "2026-09-30T23:30:00Z", "lmt": "1"}, Outcome.OTHER_DAY),
    ({"ts": "2026-09-30T22:30:00Z"}, Outcome.OTHER_DAY),
    ({"ssp": "barred", "test": "1"}, Outcome.SSP_NOT_ALLOWED),
    ({"ssp": " ALPHA "}, Outcome.USED),
    ({"test": "1", "lmt": "1"}, Outcome.TEST),
    *(({"lmt": flag}, Outcome.OPT_OUT_LMT) for flag in ("1", "TRUE", " yes", "1.0", "limited")),
    ({"dnt": "1"}, Outcome.OPT_OUT_DNT),
    ({"coppa": "1"}, Outcome.OPT_OUT_COPPA),
    ({"gdpr": "1", "country": "DEU"}, Outcome.OPT_OUT_GDPR),
    ({"gpc": "1"}, Outcome.OPT_OUT_GPC),
    ({"nuid": ZEROS}, Outcome.OPT_OUT_ZERO_ID),
    ({"nuid": "0" * 32}, Outcome.OPT_OUT_ZERO_ID),
    ({"nuid": hashlib.sha1(ZEROS.encode()).hexdigest().upper()}, Outcome.OPT_OUT_ZERO_ID),
    *(({"nuid": nuid}, Outcome.OPT_OUT_ZERO_ID) for nuid in ENCODED_ZEROS),
    ({"nuid": "{00000000-0000-0000-0000-00000000000a}"}, Outcome.USED),
    ({"nuid": ZEROS[:-1] + "1"}, Outcome.USED),
    *(({"us_privacy": letters}, Outcome.OPT_OUT_US_PRIVACY) for letters in ("1YYN", "1nyn", " 1-Y- ")),
    ({"us_privacy": "1ynn"}, Outcome.USED),
    ({"us_privacy": "opted out"}, Outcome.UNREADABLE_US_PRIVACY),
    ({"country": "CAN"}, Outcome.OUTSIDE_US),
    *(({"country": country}, Outcome.USED) for country in ("USA", "U.S.", "us", "PRI", "GU", "")),
]
NOONS = (
    *("1790856000", "1790856000000", "1790856000000000", "1790856000000000000", "1790856000.0", "1.790856E9"),
    *(
        "2026-10-01 08:00:00",
        "2026/10/01 8:00",
        "2026-10-01T12:00Z",
        "2026-10-01 08:00:00,000",
        "2026-10-01T14:00:00+02:00",
        "2026-10-01 12:00:00.000 UTC",
    ),
)
VALUES = [
    *(({"ts": ts}, {"ts": NOON}) for ts in NOONS),
    ({"ssp": "NULL"}, {"ssp": "unknown"}),
    ({"ssp": "x" * 1000}, {"ssp": "x" * 64}),
    *(({"nuid": nuid}, {"device": None}) for nuid in (None, "", "   ", "null", "Unknown", " STAND-IN")),
    ({"lat": " 40.5", "lon": "-74,25"}, {"lat": 40.5, "lon": -74.25}),
    ({"lat": "0", "lon": "-74"}, {"lat": 0, "lon": -74}),
    *(
        ({"lat": lat, "lon": lon}, {"lat": None, "lon": None})
        for lat, lon in [("0", "0.0"), ("91", "1"), ("1", "181"), ("NaN", "1"), ("1", "-Infinity"), ("1", None)]
    ),
    *(({"connection_type": kind}, {"cellular": True}) for kind in ("3", "7", "4G", "LTE", "Cellular", "6.0")),
    *(({"connection_type": kind}, {"cellular": False}) for kind in ("1", "2", "wifi", "Wi-Fi", "Cable/DSL")),
    *(({"connection_type": kind}, {"cellular": None}) for kind in ("0", "8", "unknown", None)),
    ({"geo_type": "2", "accuracy": "1,500", "lastfix": "30"}, {"geo_type": 2, "accuracy": 1500, "lastfix": 30}),
    ({"geo_type": "999", "accuracy": "-1", "lastfix": "NaN"}, {"geo_type": None, "accuracy": None, "lastfix": None}),
    *(({"lastfix": time}, {"lastfix": 60}) for time in ("1790855940", "1790855940000")),
    ({"gpp": " "}, {"gpp": None}),
]


def flat(spark, changes):
    rows = [USUAL | change | {"request_id": str(number)} for number, change in enumerate(changes)]
    return spark.createDataFrame(rows, ", ".join(f"{field} string" for field in FIELDS))


def screened(logs, *overrides, **options):
    return read_logs(logs.sparkSession, logs, DAY, load_settings(overrides=overrides), **options).toArrow().to_pylist()


@pytest.fixture(scope="module")
def row_of(spark):
    changes = [change for change, _ in (*OUTCOMES, *VALUES)]
    overrides = "consent.allowed_ssps=alpha", "logs.placeholder_ids=stand-in", "logs.time_zone=America/New_York"
    rows = screened(flat(spark, changes), *overrides, margin=timedelta(hours=1))
    return lambda change: rows[changes.index(change)]


@pytest.mark.parametrize(("change", "outcome"), OUTCOMES, ids=lambda case: str(case)[:50])
def test_a_row_takes_the_first_rule_that_it_breaks(row_of, change, outcome):
    assert Outcome(row_of(change)["outcome"]) == outcome


@pytest.mark.parametrize(("change", "expected"), VALUES, ids=lambda case: str(case)[:50])
def test_a_value_is_read_as_it_was_meant(row_of, change, expected):
    assert {name: row_of(change)[name] for name in expected} == expected


def test_an_id_is_one_device_everywhere_but_a_user_id_only_within_its_ssp(spark):
    users = [{"nuid": None, "user_id": "phone", "ssp": ssp} for ssp in ("alpha", "alpha", "beta")]
    rows = screened(flat(spark, [{}, {"nuid": " PHONE ", "ssp": "beta"}, *users]))
    phone, same_phone, user, same_user, other_user = (row["device"] for row in rows)
    assert phone == same_phone == spark.range(1).select(device_hash(F.lit("Phone"))).first()[0]
    assert user == same_user
    assert len({phone, user, other_user, None}) == 4


def test_a_zero_id_leaves_the_device_to_the_user_id_and_an_earlier_rule_hides_no_opt_out(spark):
    changes = [{"nuid": None, "user_id": "u"}, {"nuid": ZEROS, "user_id": "u", "test": "1"}]
    user, zeroed = screened(flat(spark, changes))
    assert user["device"] == zeroed["device"]
    assert (user["opted_out"], zeroed["opted_out"], zeroed["outcome"]) == (False, True, Outcome.TEST)


def test_silence_can_be_made_an_opt_out(spark):
    tcf = "DBABMA~CPXxRfAPXxRfAAfKABENB-CgAAAAAAAAAAYgAAAAAAAA"
    silent = [{}, {"coppa": "0", "us_privacy": "1---"}, *({"gpp": gpp} for gpp in ("DBAA", "DBABTA~1---", tcf))]
    stated = [
        {"lmt": "0"},
        {"atts": "3"},
        {"us_privacy": "1YNN"},
        {"gpp": "DBABTA~1YNN"},
        {"gpp": "DBABLA~CAAAAAAAAQA.QA"},
    ]
    outcomes = [row["outcome"] for row in screened(flat(spark, silent + stated), "consent.require_signal=true")]
    assert outcomes == [Outcome.NO_CONSENT_SIGNAL] * len(silent) + [Outcome.USED] * len(stated)


def test_typed_and_nested_columns_are_read_in_any_session_zone(spark):
    logs = spark.sql("""
        SELECT TIMESTAMP_NTZ '2026-10-01 12:00:00' AS ts, 7 AS ssp, 'ad' AS `Slot.Name`, named_struct(
            'device', named_struct('ip', '8.8.8.8', 'ifa', 42.0D, 'lmt', lmt, 'dnt', CAST('NaN' AS double)),
            'regs', named_struct('ext', map('us_privacy', letters))) AS request
        FROM VALUES (false, '1YNN'), (true, '1YNN'), (false, '1YYN') AS t(lmt, letters)""")
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    try:
        rows = screened(logs, keep=["slot.name"])
        patterned = screened(
            flat(spark, [{"ts": "10/1/2026 8:00 AM"}]),
            "logs.time_pattern=M/d/yyyy h:mm a",
            "logs.time_zone=America/New_York",
        )
    finally:
        spark.conf.set("spark.sql.session.timeZone", "UTC")
    assert [row["outcome"] for row in rows] == [Outcome.USED, Outcome.OPT_OUT_LMT, Outcome.OPT_OUT_US_PRIVACY]
    assert (rows[0]["ts"], rows[0]["ssp"], rows[0]["slot.name"]) == (NOON, "7", "ad")
    assert patterned[0]["ts"] == NOON


@pytest.mark.parametrize("name", ["ip", "CLIENT_IP", "device", "Device.IFA", "maid"])
def test_no_address_or_id_can_be_kept(spark, name):
    logs = spark.sql("SELECT 1 AS ts, '' AS client_ip, '' AS maid, named_struct('ifa', '') AS device")
    with pytest.raises(InputError, match="Leave it out"):
        read_logs(logs.sparkSession, logs, DAY, load_settings(), keep=[name])


def test_a_placeholder_id_is_not_in_the_plan(spark, whole_plans):
    rows = read_logs(spark, flat(spark, [{}]), DAY, load_settings(overrides=["logs.placeholder_ids=stand-in"]))
    assert "stand-in" not in rows._jdf.queryExecution().toString()


def test_a_bad_time_pattern_is_refused(spark):
    with pytest.raises(InputError, match="not a time pattern"):
        screened(flat(spark, [{}]), "logs.time_pattern=%Y-%m-%d")


def test_an_id_holds_only_within_the_scope_that_its_type_names(spark):
    senders = [("a", "chess"), ("a", "golf"), ("b", "chess")]
    kinds = ("idfa", "PPID", "sspid", "sessionid")
    rows = [("2026-10-01T08:00:00Z", "23.0.0.1", "7", kind, *sender) for kind in kinds for sender in senders]
    logs = spark.createDataFrame(rows, "ts string, ip string, ifa string, ifa_type string, ssp string, app string")
    scopes = [row.id_scope for row in read_logs(logs.sparkSession, logs, date(2026, 10, 1), Settings()).collect()]
    alike = [[scope == scopes[first] for scope in scopes[first + 1 : first + 3]] for first in range(0, 12, 3)]
    assert alike == [[True, True], [False, True], [True, False], [False, False]]


junk = st.one_of(st.none(), st.text("0123456789+-.,:/eET Zé", max_size=22), st.floats().map(str))


@settings(max_examples=4)
@given(st.lists(st.fixed_dictionaries(dict.fromkeys(FIELDS, junk)), min_size=10, max_size=10))
def test_junk_never_stops_the_run_or_loses_a_row(spark, changes):
    rows = screened(flat(spark, [*changes, *(change | {"ts": USUAL["ts"]} for change in changes)]))
    assert [row["request_id"] for row in rows] == list(map(str, range(20)))
    assert all(row["ssp"] and (row["lat"] is None) == (row["lon"] is None) for row in rows)
